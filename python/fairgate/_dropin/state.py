"""What fairgate knows of one connection, and of the others that its thread has open."""

from __future__ import annotations

import os
import sqlite3
from _thread import get_native_id
from _weakref import ref

from .intent import reads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Set
    from typing import Union

    from .options import Options

    Path = Union[str, bytes, os.PathLike[str], os.PathLike[bytes]]


class BaseConnection(sqlite3.Connection):
    """What fairgate keeps on each of its connections."""

    _state: State
    # Every statement can go straight to sqlite3. Until then, those in `_at_once` can.
    _settled = False
    _at_once: Set[str] = reads


class State(ref[BaseConnection]):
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
    # Any thread may use it.
    movable = False
    # In direct mode: the transaction that is open, if one is, has the write lock.
    writing = False
    # The `exclusive` blocks that are open, how many holds they may have taken, and whether one surely was.
    blocks: set[object]
    holds = 0
    is_held = False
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
        others = (state for state in _states.copy() if state is not self and state.file == self.file)
        return all(_read(state, "isolation_level") is _GONE for state in others)

    def other_transactions(self) -> list[State]:
        """Those of this thread on the file. To wait for one would be to wait for itself."""
        if len(_states) == 1:
            return []
        return [state for state in _transactions() if state is not self and state.file == self.file != ""]


_states: set[State] = set()
_forget = _states.discard
_GONE = False


def attach_state(conn: BaseConnection, name: Path, options: Options) -> State:
    conn._state = state = State(conn, _forget)
    state.name = name
    state.options = options
    _states.add(state)
    return state


def _read(state: State, attribute: str) -> object:
    """`_GONE` if the connection is gone, closed, or not yet open."""
    try:
        return getattr(state(), attribute, _GONE)
    except sqlite3.ProgrammingError:
        return _GONE


def _transactions() -> list[State]:
    """Asking a connection that is busy in another thread would stop every thread until it had finished."""
    thread = get_native_id()
    return [state for state in _states.copy() if state.thread == thread and _read(state, "in_transaction")]


has_connections = _states.__len__


def is_writing_directly(file: str) -> bool:
    """Whether a connection of this thread, in direct mode, has the file's write lock."""
    return bool(_states) and any(state.writing and state.file == file for state in _transactions())


def file_of(database: Path) -> str:
    name = os.fsdecode(database)
    if name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name = unquote(urlsplit(name).path)
    return os.path.realpath(name)
