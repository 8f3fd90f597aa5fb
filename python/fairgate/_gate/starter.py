"""Runs `fairgate broker FILE`, which returns once a broker answers.

That costs a start of Node, and a thousand processes may find no broker at once. The one that gets the
lock runs it, and leaves the reason in the lock's file if it fails. The others sleep on a pipe that the
command holds open: a crowd that polled would take the CPU that the start needs.
"""

from __future__ import annotations

import os
import select
import time

from .._cleanup import always, locked, pass_on_foreign
from .._errors import printable
from .forks import Uninherited, no_fork
from .runtime_dir import RuntimeDir, Unavailable

if os.name == "posix":
    import fcntl

# For this long, one process's failure to start a broker stands for all.
_FAILURE_LASTS_S = 2
# Somebody else may start a broker meanwhile.
_MAX_SLEEP_S = 2
# The broker is to get none of the variables whose names begin so.
_APPS_OWN = ("NODE_", "FAIRGATE_RUN", "FAIRGATE_SUMMARY")


class Starter:
    def __init__(self, runtime_dir: RuntimeDir) -> None:
        self._runtime_dir = runtime_dir
        self._pipe = f"{runtime_dir.folder}/python-started"
        # With no program to run, no folder is made.
        if not runtime_dir.exists():
            _program()

    def start_if_needed(self, limit_s: float) -> bool:
        """Call this each time that nothing answers. True if it is time to look again."""
        if limit_s <= 0:
            return False
        # A child that another thread forks meanwhile would keep the lock, and nobody could start a broker.
        lock = Uninherited()
        return always(lock.close, self._start_or_wait, lock, limit_s)

    def _start_or_wait(self, opened: Uninherited, limit_s: float) -> bool:
        runtime_dir = self._runtime_dir
        lock = opened.open(runtime_dir.open_lock, "python-start")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return self._await_other(limit_s)
        found = os.fstat(lock)
        if runtime_dir.mine and found.st_size and abs(time.time() - found.st_mtime) < _FAILURE_LASTS_S:
            raise Unavailable(printable(os.read(lock, 4096).decode(errors="replace"), 500))
        try:
            return always(self._remove_pipe, self._run, lock, limit_s)
        except Unavailable as failure:
            if runtime_dir.mine:
                os.ftruncate(lock, 0)
                os.write(lock, str(failure).encode(errors="replace"))
            raise

    def _await_other(self, limit_s: float) -> bool:
        try:
            pipe = os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            pass_on_foreign(error)
            return False
        try:
            os.read(pipe, 1)
        except BlockingIOError:
            poll = select.poll()
            poll.register(pipe, select.POLLIN)
            return bool(poll.poll(min(limit_s, _MAX_SLEEP_S) * 1000))
        finally:
            os.close(pipe)
        return False

    def _open_pipe(self) -> int:
        if self._runtime_dir.mine:
            try:
                if not os.path.lexists(self._pipe):
                    os.mkfifo(self._pipe, 0o600)
                return os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
            except OSError as error:
                pass_on_foreign(error)
        return os.open(os.devnull, os.O_WRONLY)

    def _remove_pipe(self) -> None:
        """Programs that copy a folder fail on a named pipe. Those who have it open can still wait on it."""
        try:
            if self._runtime_dir.mine:
                os.unlink(self._pipe)
        except OSError as error:
            pass_on_foreign(error)

    def _run(self, lock: int, limit_s: float) -> bool:
        command = [*_program(), "broker", self._runtime_dir.file]
        import subprocess
        import threading

        def spawn() -> subprocess.Popen[bytes]:
            pipe = self._open_pipe()
            try:
                return subprocess.Popen(
                    command,
                    # The lock and the pipe last as long as the command, even if this process stops waiting.
                    stdin=lock if self._runtime_dir.mine else subprocess.DEVNULL,
                    stdout=pipe,
                    stderr=subprocess.PIPE,
                    cwd="/",
                    # The program's Node settings are for the program: a preload would run again.
                    env={name: value for name, value in os.environ.items() if not name.startswith(_APPS_OWN)},
                    start_new_session=True,
                )
            finally:
                os.close(pipe)

        # A forked child would keep the pipes open, and Popen waits without limit for one of them to close.
        child = locked(no_fork, spawn)
        try:
            words = child.communicate(timeout=limit_s)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return False
        finally:
            if child.returncode is None:
                threading.Thread(target=child.communicate, name="fairgate-start", daemon=True).start()
        if child.returncode > 0:
            status = f"{command[0]} exited with status {child.returncode}"
            raise Unavailable(printable(words, 500).rstrip(".") or status)
        return child.returncode == 0


def _program() -> list[str]:
    program = os.environ.get("FAIRGATE_BIN")
    if not program:
        advice = "install Node and the npm package fairgate, and put its command on PATH or in FAIRGATE_BIN"
        return [_find("fairgate", f"the fairgate command is not on PATH; {advice}")]
    node = os.environ.get("FAIRGATE_NODE") or ("node" if program.endswith(".js") else None)
    if not node:
        return [_find(program, f"FAIRGATE_BIN names {program}, which is not a program")]
    if not os.path.isfile(program):
        raise Unavailable(f"FAIRGATE_BIN names {program}, which is not a file")
    return [_find(node, f"Node ({node}) was not found"), os.path.abspath(program)]


def _find(name: str, otherwise: str) -> str:
    # Not shutil.which: shutil loads three compression libraries.
    for folder in [""] if os.sep in name else os.get_exec_path():
        path = os.path.abspath(os.path.join(folder, name))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise Unavailable(otherwise)
