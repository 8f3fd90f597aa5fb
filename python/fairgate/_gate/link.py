"""One socket to a broker, with one request on it at a time. docs/protocol.md describes the frames.

A thread that waits has a link to itself and sleeps in the kernel, so nothing here needs a lock.
"""

from __future__ import annotations

import _socket  # `socket` takes longer to import than this whole package, and adds nothing that is used here.
import json
import os
import struct
import sys
from time import monotonic

from .._cleanup import pass_on_foreign
from .._errors import FairgateError, printable
from .forks import uninherited
from .inheritance import own_limits, time_zone

HELLO, ATTACH, DETACH, WRITE, CANCEL, PING = 1, 2, 3, 4, 10, 11
GREETING, DONE, FAILED, GOODBYE = 64, 65, 66, 67
FULL_SYNC, FOREIGN_KEYS, FIRST_ROW, ALL_ROWS, BLOCKING, RECEIPT = 1, 2, 4, 8, 16, 32
CHECKED_RECEIPTS = 8
MAX_FRAME_BYTES = 128 * 2**20
MAX_WAITING = 1_000_000

_HEADER = struct.Struct("<IBBIII")
_HEADER_BYTES = _HEADER.size
# macOS allows 104 bytes with the closing NUL, and Linux 108.
_MAX_PATH_BYTES = 103
# A program may have put SIGPIPE back to its default, which kills.
_NO_SIGNAL = getattr(_socket, "MSG_NOSIGNAL", 0)
# A broker that leaves this many probes unanswered, one a second past a request's deadline, is given up.
_MAX_SILENT_PROBES = 5


class Lost(Exception):
    """The link has ended, and is closed."""

    def __init__(self, *, may_have_run: bool, frozen: bool = False) -> None:
        self.may_have_run = may_have_run
        self.frozen = frozen


class Link:
    # It is open, and no answer is owed on it.
    is_idle = False
    # The identity of the file that the broker has open, if any.
    file_id: str | None = None
    # What the broker was told.
    time_zone: str | None = None
    _socket: _socket.socket

    def connect(self, folder: str, limit_s: float, max_waiting: int) -> None:
        """Connects, and waits to be greeted. Raises the system's error, or `Lost`."""
        self._unread = b""
        self._id = 0
        try:
            self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
            uninherited.add(self._socket)
            self._socket.settimeout(limit_s)
            _connect(self._socket, folder)
            kind, _, _, body = self._receive()
            if kind != GREETING:
                raise Lost(may_have_run=False)
            greeting = json.loads(body)
            if "refusal" in greeting:
                message = f"The broker in {folder} refused: {printable(greeting['refusal'])}."
                raise FairgateError(message, "FAIRGATE_QUEUE_FULL")
            self.file_id = greeting["fileId"]
            self.time_zone = time_zone()
            hello = {
                "protocol": 1,
                "pid": os.getpid(),
                "command": _command,
                "attach": True,
                "maxWaiting": max_waiting,
                "timeZone": self.time_zone,
                "limits": own_limits(),
            }
            if not self._send(HELLO, 0, json.dumps(hello).encode()):
                raise Lost(may_have_run=False)
            self.is_idle = True
        except BaseException:
            self.close()
            raise

    def ask(self, kind: int, flags: int, wait_ms: int, run_ms: int, body: bytes) -> tuple[int, int, bytes]:
        """Gives the answer's type, flags and body. Whatever it raises, the link is closed."""
        sock = self._socket
        self._id = asked = self._id % 2**30 + 1
        try:
            self.is_idle = False
            try:
                # A program that is closing need not wait out its timeout to learn that the broker is frozen.
                sock.settimeout(1 if kind == DETACH else wait_ms / 1000 + 1 if wait_ms else None)
                header = _HEADER.pack(_HEADER_BYTES + len(body), kind, flags, asked, wait_ms, run_ms)
                sock.sendall(header + body, _NO_SIGNAL)
            except OSError as error:
                pass_on_foreign(error)
                raise Lost(may_have_run=False, frozen=isinstance(error, _socket.timeout)) from None
            silent_probes = 0
            while True:
                try:
                    kind, flags, answered, body = self._receive()
                except OSError as error:
                    pass_on_foreign(error)
                    frozen = isinstance(error, _socket.timeout)
                    if not frozen or silent_probes == _MAX_SILENT_PROBES:
                        if frozen:
                            # Once it thaws, it may read the request before it sees the hang-up.
                            self._send(CANCEL, asked, b"")
                        raise Lost(may_have_run=True, frozen=frozen) from None
                    # The broker keeps the deadline, so the request is running, or the broker has frozen.
                    silent_probes += 1
                    sock.settimeout(1)
                    self._send(PING, 0, b"")
                    continue
                if kind == GOODBYE:
                    raise Lost(may_have_run=False)
                if answered == asked:
                    self.is_idle = True
                    return kind, flags, body
                silent_probes = 0
        except BaseException:
            # After Ctrl-C, say. Hanging up is what takes the request out of the queue.
            self.close()
            raise

    def close(self) -> None:
        self.is_idle = False
        if hasattr(self, "_socket"):
            self._socket.close()
            uninherited.discard(self._socket)

    def _send(self, kind: int, about: int, body: bytes) -> bool:
        try:
            frame = _HEADER.pack(_HEADER_BYTES + len(body), kind, 0, about, 0, 0) + body
            self._socket.sendall(frame, _NO_SIGNAL)
        except OSError as error:
            pass_on_foreign(error)
            return False
        return True

    def _receive(self) -> tuple[int, int, int, bytes]:
        if len(self._unread) < _HEADER_BYTES:
            self._fill(_HEADER_BYTES)
        length, kind, flags, about, _, _ = _HEADER.unpack_from(self._unread)
        if not _HEADER_BYTES <= length <= MAX_FRAME_BYTES:
            raise Lost(may_have_run=True)
        if len(self._unread) < length:
            self._fill(length)
        data = self._unread
        self._unread = data[length:]
        return kind, flags, about, data[_HEADER_BYTES:length]

    def _fill(self, wanted: int) -> None:
        pieces = [self._unread]
        size = len(self._unread)
        try:
            while size < wanted:
                # Python allocates the whole buffer first, and does that fastest below 512 bytes.
                piece = self._socket.recv(min(max(wanted - size, 448), 2**20))
                if not piece:
                    raise Lost(may_have_run=True)
                pieces.append(piece)
                size += len(piece)
        finally:
            self._unread = b"".join(pieces)


def ms_until(deadline: float) -> int:
    """At least 1, since 0 on the wire is no limit."""
    return max(round((deadline - monotonic()) * 1000), 1)


def blocking_flag() -> int:
    """An event loop that this thread blocks may owe a commit to another of this process's waiters."""
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return BLOCKING if running_loop and running_loop() else 0


def _connect(sock: _socket.socket, folder: str) -> None:
    path = f"{folder}/socket"
    if len(os.fsencode(path)) <= _MAX_PATH_BYTES:
        sock.connect(path)
    elif os.path.isdir("/proc/self/fd"):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            sock.connect(f"/proc/self/fd/{descriptor}/socket")
        finally:
            os.close(descriptor)
    else:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="fairgate-", dir="/tmp") as alias:
            os.symlink(folder, f"{alias}/to")
            sock.connect(f"{alias}/to/socket")


# The program's name and its script's. Its other arguments may hold secrets.
_command = " ".join(
    os.path.basename(path) for path in [sys.executable or "python", *getattr(sys, "argv", [])[:1]]
)[:100]
