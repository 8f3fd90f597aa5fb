"""What fairgate knows of one connection, and of the others that its thread has open."""

from __future__ import annotations

import os
import sqlite3
from _thread import get_native_id
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .connect import Path
    from .connection import Connection
    from .options import Options


class State(ref["Connection"]):
    """It is also a weak reference to its connection, which is thus closed as soon as it is dropped."""

    # A program's connection class need not be hashable.
    __hash__ = object.__hash__

    name: Path
    options: Options
    # The extension is loaded.
    gated = True
    # There is no queue: the extension is not loaded, or the file is on a network.
    direct = False
    # A factory's constructor is running, on behalf of `connect`.
    opening = False
    # There is no more to be done about the journal mode.
    wal_decided = False
    switch_was_tried = False
    # The intents of the settings that the program has made.
    settings: frozenset[str] = frozenset()
    # The thread that was last seen to begin a transaction. It is the system's, since gevent has its own.
    thread = 0
    # In direct mode: the transaction that is open, if one is, has the write lock.
    writing = False
    _file: str | None = None

    @property
    def wal_is_ours(self) -> bool:
        return self.options.wal and "journal_mode" not in self.settings

    @property
    def file(self) -> str:
        """Good enough to tell which connections share a file. SQLite's own name for it costs a statement."""
        if self._file is None:
            self._file = "" if self.name in ("", ":memory:") else file_of(self.name)
        return self._file

    def is_alone(self) -> bool:
        """Whether the process has no other connection to the file."""
        return not any(state is not self and state.file == self.file for state, _ in _open_connections())

    def other_transactions(self) -> list[State]:
        """Those of this thread on the file. To wait for one would be to wait for itself."""
        if len(_states) == 1:
            return []
        return [state for state in _transactions() if state is not self and state.file == self.file != ""]


_states: set[State] = set()
_forget = _states.discard


def attach_state(conn: Connection, name: Path, options: Options) -> State:
    conn._state = state = State(conn, _forget)
    state.name = name
    state.options = options
    _states.add(state)
    return state


def _open_connections() -> Iterator[tuple[State, bool]]:
    """Each with whether it is in a transaction."""
    for state in _states.copy():
        conn = state()
        try:
            if conn is not None:
                yield state, conn.in_transaction
        except sqlite3.ProgrammingError:
            # It is closed, or not yet open.
            pass


def _transactions() -> list[State]:
    thread = get_native_id()
    return [
        state for state, in_transaction in _open_connections() if in_transaction and state.thread == thread
    ]


def is_writing_directly(file: str) -> bool:
    """Whether a connection of this thread, in direct mode, has the file's write lock."""
    return bool(_states) and any(state.writing and state.file == file for state in _transactions())


def file_of(database: Path) -> str:
    name = os.fsdecode(database)
    if name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name = unquote(urlsplit(name).path)
    return os.path.realpath(name)
