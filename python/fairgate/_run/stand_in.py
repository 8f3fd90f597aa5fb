"""Stays as the command's parent, and keeps out of the way."""

from __future__ import annotations

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

_PASSED_ON = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH"]
# A terminal sends these to the command as well, and many programs take a second Ctrl-C for "quit now".
_FROM_TERMINAL = ["SIGINT", "SIGQUIT", "SIGWINCH"]


def warn(message: str) -> None:
    print("fairgate:", "".join(each if each.isprintable() else "?" for each in message), file=sys.stderr)


def _keep_looking(look: Callable[[], object], ended: threading.Event) -> None:
    """Often at first, since many commands are short, and then once a second."""
    pause_s = 0.02
    while not ended.wait(pause_s):
        look()
        pause_s = min(pause_s * 1.3, 1)


def _start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no #! line is for the shell.
    return _start(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]], environment)


def stand_in_for(command: list[str], environment: dict[str, str], look: Callable[[], object] | None) -> int:
    """Gives the command's status, or its signal as a negative number."""
    at_terminal = any(map(os.isatty, range(3)))
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not child:
            early.append(number)
        elif not (at_terminal and signal.Signals(number).name in _FROM_TERMINAL):
            child.send_signal(number)

    for name in _PASSED_ON:
        # One that is ignored, as under nohup, stays so for the command.
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], pass_on)
    try:
        child = _start([command[0] or " ", *command[1:]], environment)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        warn(f"Cannot run {command[0]}: {'not found' if missing else error.strerror}.")
        return 127 if missing else 126
    for number in early:
        child.send_signal(number)
    ended = threading.Event()
    watcher = threading.Thread(target=look and _keep_looking, args=(look, ended))
    watcher.start()
    try:
        return child.wait()
    finally:
        ended.set()
        watcher.join()


def end_as(status: int) -> int:
    if status >= 0:
        return status
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    # This process's core would replace the command's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), -status)
    return 128 - status
