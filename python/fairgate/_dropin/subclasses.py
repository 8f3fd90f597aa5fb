"""A program's own Connection and Cursor classes, joined with ours.

Ours goes beneath theirs, where `super()` finds it. But a method of theirs may call sqlite3's by name, as
Django's cursor does, and skip ours. So each method that they override is wrapped from above too.
"""

from __future__ import annotations

import sqlite3
import sys

from .cursor import Cursor, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


_RUNNERS = ("execute", "executemany", "executescript")
_MAX_CLASSES = 256
_classes: dict[type, Any] = {}


def make_cursor(conn: sqlite3.Connection, factory: Any) -> Any:
    if isinstance(factory, type) and issubclass(factory, sqlite3.Cursor):
        factory = Cursor if factory is sqlite3.Cursor else joined(factory, Cursor)
    return _adopt_cursor(sqlite3.Connection.cursor(conn, factory))


def _adopt_cursor(cursor: Any) -> Any:
    """For a cursor that a function made. The class of a plain sqlite3.Cursor cannot be changed."""
    if not isinstance(cursor, Cursor) and sqlite3.Cursor in type(cursor).__mro__[1:]:
        cursor.__class__ = joined(type(cursor), Cursor)
    return cursor


def joined(theirs: Any, ours: type) -> Any:
    """A subclass of both, named after the program's."""
    made = theirs if issubclass(theirs, ours) else _classes.get(theirs)
    if made is None:
        if len(_classes) >= _MAX_CLASSES:
            _classes.clear()
        members = _runners(theirs, sqlite3.Cursor) if ours is Cursor else _connection_members(theirs)
        # With no slots of its own, an instance of the program's class can be changed into it.
        body = {"__slots__": (), "__module__": theirs.__module__, **members}
        made = _classes[theirs] = type(theirs)(theirs.__name__, (theirs, ours), body)
    return made


def _connection_members(theirs: Any) -> dict[str, Any]:
    stock = sqlite3.Connection
    members = _runners(theirs, stock)
    if theirs.cursor is not stock.cursor:
        members["cursor"] = lambda self, *args, **kwargs: _adopt_cursor(theirs.cursor(self, *args, **kwargs))
        if sys.version_info < (3, 11):
            # These versions make the cursor of a shortcut with the `cursor` method.
            members = {**{name: getattr(stock, name) for name in _RUNNERS}, **members}
    return members


def _runners(theirs: type, stock: type) -> dict[str, Any]:
    def wrap(name: str) -> Callable[..., Any]:
        method = getattr(theirs, name)

        def runner(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not args:
                return method(self, **kwargs)
            conn = self.connection if stock is sqlite3.Cursor else self
            return run(conn, lambda sql: method(self, sql, *args[1:], **kwargs), args[0], name)

        return runner

    return {name: wrap(name) for name in _RUNNERS if getattr(theirs, name) is not getattr(stock, name)}
