"""Opening a connection with the extension loaded, and with the timeout that it is to have."""

from __future__ import annotations

import sqlite3
import sys

from .. import _native
from .._errors import warn_direct
from .._native import DEFERRED, EVENT_LOOP, FORCED_TIMEOUT, LENGTHENED_TIMEOUT, MOVABLE
from .intent import NOTHING
from .options import DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS, STOCK_TIMEOUT_MS
from .probes import ask, read_timeout
from .state import attach_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .options import Options
    from .state import BaseConnection, Path

_POSITIONAL = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_OUR_TIMEOUT = FORCED_TIMEOUT | LENGTHENED_TIMEOUT
_UNKNOWN = -1
_initialise = sqlite3.Connection.__init__


def named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(_POSITIONAL, args)), **kwargs}


def open_plainly(
    conn: BaseConnection, database: Path, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
) -> None:
    """With sqlite3's own constructor. Some programs connect for each statement, so this makes few calls."""
    timeout_ms, flags = _expectation(named(args, kwargs) if args else kwargs, options)
    if flags & _OUR_TIMEOUT:
        if args:
            args = (timeout_ms / 1000, *args[1:])
        else:
            kwargs["timeout"] = timeout_ms / 1000
    library = None if options.off else _native.library or _native.load()
    try:
        if library:
            library.expect(timeout_ms, flags, 0)
        _initialise(conn, database, *args, **kwargs)
    except BaseException:
        if library:
            library.cancel()
        raise
    attach_state(conn, database, options).movable = bool(flags & MOVABLE)
    if not (library and (library.automatic or library.load_into(conn, timeout_ms, flags))):
        _go_direct(conn)
    if "autocommit" in kwargs:
        conn._at_once = NOTHING
    if timeout_ms == _UNKNOWN:
        _settle_timeout(conn, timeout_ms, flags)


def open_by_factory(
    make: Callable[[Callable[[Any], None]], Any], database: Path, given: dict[str, Any], options: Options
) -> Any:
    """`make` is given a function to call with the connection, as early as it can."""
    timeout_ms, flags = _expectation(given, options)
    if not flags & _OUR_TIMEOUT:
        # The factory may not pass it on.
        timeout_ms = _UNKNOWN
    library = None if options.off else _native.load()
    adopted: list[BaseConnection] = []

    def adopt(conn: BaseConnection) -> None:
        adopted.append(conn)
        state = attach_state(conn, database, options)
        # The factory may lift the check by itself.
        state.opening = state.movable = True
        conn._at_once = NOTHING
        if not library:
            _go_direct(conn)

    try:
        if library:
            library.expect(timeout_ms, flags, 0)
        conn = make(adopt)
    finally:
        if library:
            library.cancel()
    gated = library and (library.automatic or library.load_into(conn, timeout_ms, flags))
    if adopted:
        conn._state.opening = False
        if not gated:
            _go_direct(conn)
    _settle_timeout(conn, timeout_ms, flags)
    return conn


def _expectation(given: dict[str, Any], options: Options) -> tuple[int, int]:
    """The timeout and the flags, for the extension."""
    flags = 0 if options.immediate else DEFERRED
    if not given.get("check_same_thread", True):
        flags |= MOVABLE
    if "asyncio" in sys.modules:
        flags |= EVENT_LOOP
    if options.forced_timeout_ms is not None:
        return options.forced_timeout_ms, flags | FORCED_TIMEOUT
    if "timeout" not in given:
        return DEFAULT_TIMEOUT_MS, flags | LENGTHENED_TIMEOUT
    timeout = given["timeout"]
    plain = isinstance(timeout, (int, float)) and 0 <= timeout * 1000 <= MAX_TIMEOUT_MS
    return int(timeout * 1000) if plain else _UNKNOWN, flags


def _settle_timeout(conn: sqlite3.Connection, timeout_ms: int, flags: int) -> None:
    """A factory may take no `timeout`, or set one of its own. The PRAGMA tells the extension too."""
    try:
        own_ms = read_timeout(conn)
        ours = flags & FORCED_TIMEOUT or (flags & LENGTHENED_TIMEOUT and own_ms == STOCK_TIMEOUT_MS)
        ask(conn, f"PRAGMA busy_timeout = {timeout_ms if ours else own_ms}")
    except (sqlite3.Error, TypeError):
        # The factory has opened nothing, or made something other than a connection.
        pass


def _go_direct(conn: BaseConnection) -> None:
    state = conn._state
    state.gated, state.direct = False, True
    conn._settled, conn._at_once = False, NOTHING
    if not state.options.off and state.file:
        warn_direct(state.file, _native.failure or _native.CANNOT_LOAD)
