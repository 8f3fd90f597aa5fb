"""The statements that fairgate runs on a program's connection, unseen by the program."""

from __future__ import annotations

import sqlite3
from _thread import RLock, get_ident

from .._cleanup import always, locked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from .state import BaseConnection

    T = TypeVar("T")

# Not sqlite3.Cursor(conn), which crashes if a factory has left the connection uninitialised.
_cursor = sqlite3.Connection.cursor
# The threads that are in a probe. Other threads that share the connection still get their callbacks.
_probing: set[int] = set()
_ENCODINGS = {b"a": "utf-8", b"a\0": "utf-16-le", b"\0a": "utf-16-be"}


def hidden_from(callback: Any, otherwise: object) -> Any:
    """The callback, but skipped during a probe."""
    if callback is None:
        return None
    from functools import wraps

    return wraps(callback, updated=())(
        lambda *args: otherwise if get_ident() in _probing else callback(*args)
    )


def ask(conn: sqlite3.Connection, sql: str, *, discard: bool = False) -> list[Any]:
    """`discard` keeps text from the program's `text_factory`. It is for use between transactions."""
    cursor = _cursor(conn)
    cursor.row_factory = None
    thread = get_ident()

    def run() -> list[Any]:
        _probing.add(thread)
        # The comment keeps it apart from the program's own in the cache of authorized statements.
        return (cursor.executescript if discard else cursor.execute)(f"{sql} -- fairgate").fetchall()

    return always(cursor.close, always, lambda: _probing.discard(thread), run)


def journal_mode(conn: sqlite3.Connection) -> str:
    if conn.text_factory is str:
        return ask(conn, "PRAGMA main.journal_mode")[0][0]  # type: ignore[no-any-return]
    return _texts(conn, "journal_mode", "pragma_journal_mode")[0]


def files(conn: sqlite3.Connection) -> list[str]:
    """The main file and then those attached. One in memory, or a temporary one, has an empty name."""
    if conn.text_factory is str:
        try:
            return [file for _, _, file in ask(conn, "PRAGMA database_list")]
        except sqlite3.OperationalError:
            # A name is not UTF-8.
            pass
    return _texts(conn, "file", "pragma_database_list")


def _texts(conn: sqlite3.Connection, column: str, table: str) -> list[str]:
    """Slower than a PRAGMA, but needs no change to `text_factory`, which other threads may be using."""
    rows = ask(conn, f"SELECT CAST({column} AS BLOB), CAST('a' AS BLOB) FROM {table}")
    return [(text or b"").decode(_ENCODINGS[sample], "surrogateescape") for text, sample in rows]


def read_timeout(conn: sqlite3.Connection) -> int:
    return ask(conn, "PRAGMA busy_timeout")[0][0]  # type: ignore[no-any-return]


def with_timeout(conn: BaseConnection, most_ms: int, call: Callable[[], T]) -> T:
    """Gives `call()`, during which SQLite waits for no longer than this."""
    state = conn._state
    # The extension undoes a plain change to a forced timeout.
    name = "fairgate_timeout" if state.gated and state.options.forced_timeout_ms else "busy_timeout"

    def shortened(usual_ms: int) -> T:
        ask(conn, f"PRAGMA {name} = {min(most_ms, usual_ms)}")
        return call()

    def run() -> T:
        usual_ms = read_timeout(conn)
        return always(lambda: ask(conn, f"PRAGMA {name} = {usual_ms}"), shortened, usual_ms)

    # Threads may share the connection.
    return locked(vars(state).setdefault("timeout_lock", RLock()), run)


def always_open(conn: sqlite3.Connection) -> bool:
    """With `autocommit=False`, sqlite3 begins a deferred transaction as soon as the last has ended."""
    return getattr(conn, "autocommit", None) is False
