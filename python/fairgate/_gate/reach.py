"""Connecting to a file's broker, and starting one if there is none."""

from __future__ import annotations

import errno
from time import monotonic

from .._backoff import back_off
from .._cleanup import pass_on_foreign
from .._errors import FairgateError, duration
from .link import Link, Lost
from .runtime_dir import RuntimeDir, Unavailable
from .starter import Starter

_ABSENT = (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTSOCK)
# A full backlog, a broker that is just leaving, or one that is slow to greet, whose error has no number.
_BUSY = (errno.EAGAIN, errno.ECONNRESET, errno.EPIPE, errno.ETIMEDOUT, None)
FIRST_RETRY_S = 2.0
MAX_RETRY_S = 60.0


def reach(link: Link, file: str, limit_s: float, max_waiting: int) -> None:
    """Raises `Unavailable` if no broker can be had."""
    began = monotonic()
    starter = None
    hurry = False
    try:
        runtime_dir = RuntimeDir(file)
        while True:
            absent = True
            try:
                if runtime_dir.exists():
                    link.connect(runtime_dir.folder, max(began + limit_s - monotonic(), 1), max_waiting)
                    return
            except Lost:
                absent = False
            except OSError as error:
                pass_on_foreign(error)
                absent = error.errno in _ABSENT
                if not absent and error.errno not in _BUSY:
                    raise
            if absent:
                starter = starter or Starter(runtime_dir)
                # A command that succeeds and starts nothing must not be run again with no pause.
                hurry = starter.start_if_needed(began + limit_s - monotonic()) and not hurry
                if hurry:
                    continue
            waited_s = monotonic() - began
            if waited_s >= limit_s:
                raise Unavailable(f"nothing answered in {runtime_dir.folder} for {duration(waited_s)}")
            back_off(waited_s, limit_s - waited_s)
    except OSError as error:
        if error.errno is None:
            raise
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise FairgateError(
                f"Cannot connect to {file}-gate: no file descriptor is left "
                f"({errno.errorcode[error.errno]}). Raise the limit with ulimit -n."
            ) from error
        raise Unavailable(str(error)) from error
