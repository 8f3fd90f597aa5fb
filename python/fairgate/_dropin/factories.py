"""`connect` with a `factory` of the program's own."""

from __future__ import annotations

import sqlite3

from .connection import Connection
from .opening import named, open_by_factory
from .subclasses import joined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .options import Options
    from .state import Path


def connect_with(
    factory: Any, database: Path, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
) -> Connection:
    def make(adopt: Callable[[Any], None]) -> Any:
        if isinstance(factory, type) and issubclass(factory, sqlite3.Connection):
            cls = joined(factory, Connection)
            conn = cls.__new__(cls, database, *args, **kwargs)
            # First, since a program's own __init__ may run statements.
            adopt(conn)
            cls.__init__(conn, database, *args, **kwargs)
            return conn
        conn = factory(database, *args, **kwargs)
        # The class of a plain sqlite3.Connection cannot be changed.
        if sqlite3.Connection in type(conn).__mro__[1:] and not isinstance(conn, Connection):
            conn.__class__ = joined(type(conn), Connection)
            adopt(conn)
        return conn

    conn: Connection = open_by_factory(make, database, named(args, kwargs), options)
    return conn
