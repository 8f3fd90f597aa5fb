"""`connect` and `install`."""

from __future__ import annotations

import os
import sqlite3
import sqlite3.dbapi2

from .. import _native
from .connection import Connection
from .opening import named, open_plainly
from .options import Options, options_for
from .state import file_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, Literal

    from .state import Path

    Begin = Literal["immediate", "deferred"]

_Stock: Any = sqlite3.Connection


def connect(
    database: Path, *args: Any, wal: bool | None = None, begin: Begin | None = None, **kwargs: Any
) -> Connection:
    """`sqlite3.connect`, for a connection that takes turns to write. The default `timeout` is 60 s.

    `wal=False` keeps the file's journal mode, and with `begin="deferred"` a transaction takes its turn only
    when it writes.
    """
    factory = (named(args, kwargs) if args else kwargs).get("factory", _Stock)
    if factory is not _Stock:
        from .factories import connect_with

        return connect_with(factory, database, args, kwargs, options_for(wal, begin))
    conn: Connection = _Stock.__new__(Connection)
    open_plainly(conn, database, args, kwargs, options_for(wal, begin))
    return conn


_stock_connect = sqlite3.connect
_HAS_GLOBS = bool(os.environ.get("FAIRGATE_ONLY") or os.environ.get("FAIRGATE_EXCEPT"))
# The options of each file that `install` was given, and under None those of every other.
_installed: dict[str | None, dict[str, Any]] = {}


def install(
    paths: Path | Iterable[Path] | None = None, *, wal: bool | None = None, begin: Begin | None = None
) -> None:
    """Makes `sqlite3.connect` give connections that take turns: all of them, or those to `paths`."""
    if wal is not None or begin is not None:
        Options(wal, begin)
    listed = [paths] if isinstance(paths, (str, bytes, os.PathLike)) else paths
    for file in [None] if listed is None else [file_of(path) for path in listed]:
        _installed[file] = {
            name: value for name, value in [("wal", wal), ("begin", begin)] if value is not None
        }
    # Django and SQLAlchemy use the second.
    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["connect"] = _installed_connect


def _is_left_out(database: Path) -> bool:
    library = _native.load()
    return bool(library and not library.covers(os.fsencode(file_of(database))))


def _installed_connect(database: Path, *args: Any, **kwargs: Any) -> Any:
    options = _installed.get(None)
    if len(_installed) > (options is not None):
        options = _installed.get(file_of(database), options)
    if options is None or database == ":memory:" or (_HAS_GLOBS and _is_left_out(database)):
        return _stock_connect(database, *args, **kwargs)
    return connect(database, *args, **({**options, **kwargs} if options else kwargs))
