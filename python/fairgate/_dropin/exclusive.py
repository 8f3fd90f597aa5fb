"""`conn.exclusive()`: one turn across several transactions."""

from __future__ import annotations

import os
import sqlite3
from _thread import get_native_id
from contextlib import ExitStack, contextmanager
from time import monotonic

from .. import _native
from .._errors import busy_error, duration, is_busy
from .._pause import pause
from .busy import explain, recover
from .probes import ask, files, read_timeout
from .watch import prepare

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .connection import Connection

# In direct mode: each thread that is in a block, with the block's file.
_inside: set[tuple[int, str]] = set()


@contextmanager
def exclusive(conn: Connection) -> Iterator[None]:
    with ExitStack() as undo:
        if not conn._state.wal_decided:
            prepare(conn, writes=False)
        if conn._state.direct:
            _enter_directly(conn, undo)
        else:
            _hold(conn, undo)
        yield


def _hold(conn: Connection, undo: ExitStack) -> None:
    # A signal that came during the wait raises as soon as the turn is taken, so the release is arranged
    # first. With no turn it does nothing. Inside another block, it would end that one's.
    is_first = not _native.holding(conn._state.file)
    if is_first:
        undo.callback(_release, conn)
    try:
        ask(conn, "PRAGMA fairgate_hold")
    except sqlite3.OperationalError as error:
        recover(conn, error, ask, conn, "PRAGMA fairgate_hold")
    if not is_first:
        undo.callback(_release, conn)


def _release(conn: Connection) -> None:
    try:
        ask(conn, "PRAGMA fairgate_release")
    except sqlite3.ProgrammingError:
        # Closing the connection ended the turn.
        pass


def _enter_directly(conn: Connection, undo: ExitStack) -> None:
    """With no queue, Python's `exclusive` blocks still keep one another out."""
    file = files(conn)[0]
    key = (get_native_id(), file)
    if not file or key in _inside or (conn._state.writing and conn.in_transaction):
        return
    if not os.access(file, os.W_OK) or ask(conn, "PRAGMA query_only")[0][0]:
        return
    _lock_file(file, read_timeout(conn) / 1000, undo)
    _inside.add(key)
    undo.callback(_inside.discard, key)
    if not conn.in_transaction and not conn._state.other_transactions():
        try:
            # A transaction that began before the block may be writing still.
            ask(conn, "BEGIN IMMEDIATE; ROLLBACK", discard=True)
        except sqlite3.DatabaseError as error:
            if is_busy(error):
                explain(conn, error)
                raise


def _lock_file(file: str, limit_s: float, undo: ExitStack) -> None:
    from .._gate.forks import Uninherited
    from .._gate.home import Home, Unavailable

    began = monotonic()
    try:
        home = Home(os.path.realpath(file))
        if not home.mine:
            return
        lock = Uninherited(home.open_lock, "python-exclusive")
    except (Unavailable, OSError):
        return
    import fcntl

    undo.callback(lock.close)
    while True:
        try:
            fcntl.flock(lock.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            waited_s = monotonic() - began
        if waited_s >= limit_s:
            raise busy_error(
                f"Waited {duration(waited_s)} for another exclusive() block on {file} to end. "
                "Shorten that block, or raise the timeout, as with FAIRGATE_TIMEOUT_MS."
            )
        pause(waited_s, min(limit_s - waited_s, 0.1))
