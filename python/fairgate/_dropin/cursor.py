"""A cursor that prepares its connection for writing, and explains a busy error. Fetching is sqlite3's own."""

from __future__ import annotations

import sqlite3

from .._errors import is_busy
from .busy import explain, recover
from .watch import run_script, run_statement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_execute = sqlite3.Cursor.execute
_executemany = sqlite3.Cursor.executemany
_executescript = sqlite3.Cursor.executescript


class Cursor(sqlite3.Cursor):
    __slots__ = ()

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        conn: Any = self.connection
        try:
            at_once = conn._settled or sql in conn._at_once
        except (AttributeError, TypeError):
            # A cursor of our class on a stock connection, or SQL that is no string.
            at_once = True
        try:
            if at_once:
                return _execute(self, sql, parameters)
            return _execute_watched(conn, self, sql, parameters)
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            return recover(conn, error, _execute, self, sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Any:
        return run(self.connection, lambda text: _executemany(self, text, parameters), sql, "executemany")

    def executescript(self, script: str, /) -> Any:
        return run(self.connection, lambda text: _executescript(self, text), script, "executescript")


def _execute_watched(conn: Any, cursor: sqlite3.Cursor, sql: str, parameters: Any) -> Any:
    # Apart, because a closure would slow every call of `execute`.
    return run_statement(conn, lambda text: _execute(cursor, text, parameters), sql)


def run(conn: Any, call: Callable[[Any], Any], sql: object, method: str) -> Any:
    """Gives `call(sql)`, just once: it may have used up an iterator, or stored part of its work."""
    try:
        # A cursor of our class may be on a stock connection.
        if getattr(conn, "_settled", True):
            return call(sql)
        return (run_script if method == "executescript" else run_statement)(conn, call, sql)
    except sqlite3.OperationalError as error:
        explain(conn, error)
        raise
