"""`conn.exclusive()`: one turn across several transactions.

A signal handler may raise after `__enter__` has returned and before the block has begun, or as `__exit__`
begins. No `try` reaches there. But however a `with` statement ends, it drops the `__exit__` that it looked
up, and a weak reference to that ends the turn.
"""

from __future__ import annotations

import os
import sqlite3
from _thread import get_native_id
from _weakref import ref
from contextlib import ContextDecorator
from functools import partial
from time import monotonic

from .. import _native
from .._backoff import back_off
from .._cleanup import pass_on_foreign
from .._errors import busy_error, duration, is_busy
from .._gate.forks import Uninherited
from .busy import explain, recover
from .probes import ask, files, read_timeout
from .watch import prepare

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .state import BaseConnection

# In direct mode: the outermost block of each thread and file.
_inside: dict[tuple[int, str], _Block] = {}


class _Exit:
    """Gives an `__exit__` that nothing but the `with` statement refers to."""

    def __get__(self, manager: Exclusive | None, _: object = None) -> Any:
        if manager is None:
            return lambda manager, *_: manager._block.leave()
        block = manager._block
        method = partial(block.leave)
        # The block also ends with its manager, which the statement itself does not keep.
        vars(method)["manager"] = manager
        if not block.has_entered:
            block.end_with(method)
        return method


class Exclusive(ContextDecorator):
    def __init__(self, conn: BaseConnection) -> None:
        self._conn = conn
        self._block = _Block(conn)

    def __enter__(self) -> None:
        block = self._block
        try:
            block.end_with(self)
            block.enter()
        except BaseException:
            block.leave()
            raise

    if TYPE_CHECKING:

        def __exit__(self, *error: object) -> None: ...

    else:
        __exit__ = _Exit()

    def _recreate_cm(self) -> Exclusive:
        return Exclusive(self._conn)


class _Block:
    def __init__(self, conn: BaseConnection) -> None:
        self._conn = conn
        self._watches: list[object] = []
        self._lock = Uninherited()
        self._key = (0, "")
        self.has_entered = False

    def end_with(self, thing: object) -> None:
        self._watches.append(ref(thing, self.leave))

    def enter(self) -> None:
        conn = self._conn
        state = conn._state
        self.has_entered = True
        vars(state).setdefault("blocks", set()).add(self)
        if not state.wal_decided:
            prepare(conn, writes=False)
        if state.direct:
            self._enter_directly()
        elif not state.is_held or not _native.holding(state.file):
            # It is counted first, since a release too many does nothing.
            state.holds += 1
            try:
                ask(conn, "PRAGMA fairgate_hold")
            except sqlite3.OperationalError as error:
                recover(conn, error, ask, conn, "PRAGMA fairgate_hold")
            state.is_held = True

    def leave(self, *_: object) -> None:
        """It may be repeated, after it has been interrupted at any point."""
        if self.has_entered:
            state = self._conn._state
            blocks = vars(state).get("blocks", set())
            blocks.discard(self)
            if not blocks:
                self._release()
            if _inside.get(self._key) is self:
                del _inside[self._key]
            self._lock.close()
            self.has_entered = False
        self._watches.clear()

    def _release(self) -> None:
        state = self._conn._state
        state.is_held = False
        try:
            while state.holds:
                ask(self._conn, "PRAGMA fairgate_release")
                state.holds -= 1
        except sqlite3.ProgrammingError:
            # Closing the connection ended the turn.
            pass

    def _enter_directly(self) -> None:
        """With no queue, Python's `exclusive` blocks still keep one another out."""
        conn = self._conn
        file = files(conn)[0]
        self._key = key = (get_native_id(), file)
        if not file or key in _inside or (conn._state.writing and conn.in_transaction):
            return
        if not os.access(file, os.W_OK) or ask(conn, "PRAGMA query_only")[0][0]:
            return
        _lock_file(self._lock, file, read_timeout(conn) / 1000)
        _inside[key] = self
        if not conn.in_transaction and not conn._state.other_transactions():
            try:
                # A transaction that began before the block may be writing still.
                ask(conn, "BEGIN IMMEDIATE; ROLLBACK", discard=True)
            except sqlite3.DatabaseError as error:
                if is_busy(error):
                    explain(conn, error)
                    raise


def _lock_file(lock: Uninherited, file: str, limit_s: float) -> None:
    from .._gate.runtime_dir import RuntimeDir, Unavailable

    began = monotonic()
    try:
        runtime_dir = RuntimeDir(file)
        if not runtime_dir.mine:
            return
        descriptor = lock.open(runtime_dir.open_lock, "python-exclusive")
    except Unavailable:
        return
    except OSError as error:
        pass_on_foreign(error)
        return
    import fcntl

    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            waited_s = monotonic() - began
        if waited_s >= limit_s:
            raise busy_error(
                f"Waited {duration(waited_s)} for another exclusive() block on {file} to end. "
                "Shorten that block, or raise the timeout, as with FAIRGATE_TIMEOUT_MS."
            )
        back_off(waited_s, min(limit_s - waited_s, 0.1))
