"""The connection that `connect` gives. Committing and closing are sqlite3's own, and cost nothing more."""

from __future__ import annotations

import sqlite3
import sys

from .._errors import is_busy
from .busy import recover
from .cursor import Cursor
from .intent import NOTHING
from .opening import open_plainly
from .options import options_for
from .probes import hidden_from
from .state import BaseConnection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from typing import Any

    from .state import Path

_Stock: Any = sqlite3.Connection
_cursor = _Stock.cursor
_execute = sqlite3.Cursor.execute


def _execute_watched(conn: Connection, sql: str, parameters: Any) -> Any:
    """If a signal handler raises, its traceback must not keep an unfinished cursor, and that its lock."""
    cursors = [_cursor(conn, Cursor)]
    try:
        cursors[0].execute(sql, parameters)
        return cursors.pop()
    except BaseException:
        try:
            for cursor in cursors:
                cursor.close()
        except sqlite3.ProgrammingError:
            # A callback has closed the connection.
            pass
        raise


class Connection(BaseConnection):
    """What `fairgate.connect` gives."""

    def __init__(self, /, database: Path, *args: Any, **kwargs: Any) -> None:
        state = getattr(self, "_state", None)
        if state and state.opening:
            super().__init__(database, *args, **kwargs)
            # A second call clears the attributes.
            self._state = state
        else:
            # The program is making it without `connect`, or giving it another database.
            self._settled = False
            open_plainly(self, database, args, kwargs, options_for(None, None))

    def exclusive(self) -> AbstractContextManager[None]:
        """`with conn.exclusive():` holds one turn across several transactions. It commits nothing itself."""
        from .exclusive import Exclusive

        return Exclusive(self)

    if not TYPE_CHECKING:
        # These keep the signatures of sqlite3's own, which is all that a type checker should see.

        def cursor(self, factory=Cursor):
            if factory is Cursor:
                return _cursor(self, Cursor)
            from .subclasses import make_cursor

            return make_cursor(self, factory)

        def execute(self, sql, parameters=(), /):
            if self._settled or (type(sql) is str and sql in self._at_once):
                try:
                    # A cursor of our own class would add a twentieth to a short read.
                    return _execute(_cursor(self), sql, parameters)
                except sqlite3.OperationalError as error:
                    if not is_busy(error):
                        raise
                    return recover(self, error, _execute, _cursor(self), sql, parameters)
            return _execute_watched(self, sql, parameters)

        def executemany(self, sql, parameters, /):
            return _cursor(self, Cursor).executemany(sql, parameters)

        def executescript(self, script, /):
            return _cursor(self, Cursor).executescript(script)

        def set_trace_callback(self, trace_callback):
            return _Stock.set_trace_callback(self, hidden_from(trace_callback, None))

        def set_authorizer(self, authorizer_callback):
            return _Stock.set_authorizer(self, hidden_from(authorizer_callback, sqlite3.SQLITE_OK))

        def set_progress_handler(self, progress_handler, n):
            return _Stock.set_progress_handler(self, hidden_from(progress_handler, 0), n)

        if sys.version_info >= (3, 12):

            def _set_autocommit(self, value):
                # A read may now be the first statement of a transaction.
                self._at_once = NOTHING
                _Stock.autocommit.__set__(self, value)

            autocommit = property(_Stock.autocommit.__get__, _set_autocommit, _Stock.autocommit.__delete__)

        if hasattr(_Stock, "serialize"):

            def serialize(self, *, name="main"):
                image = _Stock.serialize(self, name=name)
                # `deserialize` cannot read an image that is marked as WAL, which the program never asked for.
                if image[18:20] == b"\2\2" and self._state.wal_is_ours:
                    return b"".join([image[:18], b"\1\1", memoryview(image)[20:]])
                return image
