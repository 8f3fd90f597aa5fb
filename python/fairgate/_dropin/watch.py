"""Runs the statements of a connection that is not `_settled`, and so has to know what they are for."""

from __future__ import annotations

import sqlite3
from _thread import get_native_id

from .. import _native
from . import wal
from .busy import despite_busy
from .intent import (
    ATTACH,
    BEGIN,
    NOTHING,
    READ,
    SAVEPOINT,
    SETTINGS,
    WRITE,
    intent_of,
    judge,
    pieces_of,
    reads,
)
from .probes import always_open, ask, read_timeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .state import BaseConnection

_LOCKING = frozenset([WRITE, BEGIN, SAVEPOINT])


def run_statement(conn: BaseConnection, call: Callable[[Any], Any], sql: object) -> Any:
    """Gives `call(sql)`."""
    if not isinstance(sql, str):
        return call(sql)
    intent = intent_of(sql if type(sql) is str else str.__str__(sql))
    if intent in SETTINGS:
        return _set(conn, call, sql, intent)
    state = conn._state
    if not state.wal_decided and (intent in _LOCKING or always_open(conn)):
        prepare(conn, writes=intent is WRITE)
    if state.direct:
        from . import direct

        return direct.run_statement(conn, call, sql, intent)
    if intent is READ:
        conn._at_once = reads
    return call(sql)


def run_script(conn: BaseConnection, call: Callable[[Any], Any], script: object) -> Any:
    # sqlite3 refuses a script with a NUL before it runs any of it.
    if not isinstance(script, str) or "\0" in script:
        return call(script)
    state = conn._state
    pieces: list[tuple[str, str]] = []
    for piece in pieces_of(script):
        intent = judge(piece)
        if intent in SETTINGS and not pieces:
            # The PRAGMAs at its head, page_size or journal_mode perhaps, come before the switch to WAL.
            _set(conn, call, piece, intent)
        else:
            pieces.append((piece, intent))
    found = {intent for _, intent in pieces}
    state.settings |= found & SETTINGS
    if ATTACH in found:
        state.wal_decided = True
    if not state.wal_decided and (found & _LOCKING or (found and always_open(conn))):
        prepare(conn, writes=WRITE in found)
    if not state.direct:
        return call("".join(piece for piece, _ in pieces))
    from . import direct

    try:
        return direct.run_script(conn, call, pieces)
    finally:
        if "busy_timeout" in found:
            _enforce_timeout(conn)


def prepare(conn: BaseConnection, *, writes: bool) -> None:
    state = conn._state
    state.thread = get_native_id()
    try:
        wal.prepare(conn)
    except sqlite3.OperationalError:
        # A write would only wait as long again. A plain BEGIN never fails as busy.
        if writes:
            raise
    _settle(conn)
    if state.direct:
        conn._at_once = NOTHING


def _settle(conn: BaseConnection) -> None:
    state = conn._state
    conn._settled = state.wal_decided and not state.direct
    if conn._settled and state.movable:
        # From now on, nothing tells which thread has it.
        state.thread = 0


def _set(conn: BaseConnection, call: Callable[[str], Any], sql: str, intent: str) -> Any:
    state = conn._state
    if intent == "defer_foreign_keys" and not state.wal_decided:
        # It lasts until the next commit, and a later probe would be one.
        prepare(conn, writes=False)
        state.wal_decided = True
        _settle(conn)
    state.settings |= {intent}
    if intent == "journal_mode" and not state.other_transactions() and not _native.holding(state.file):
        return despite_busy(lambda: call(sql), read_timeout(conn) / 1000)
    result = call(sql)
    if intent == "busy_timeout" and state.direct:
        _enforce_timeout(conn)
    return result


def _enforce_timeout(conn: BaseConnection) -> None:
    forced_ms = conn._state.options.forced_timeout_ms
    if forced_ms is not None:
        ask(conn, f"PRAGMA busy_timeout = {forced_ms}")
