"""Direct mode, for when there is no extension: no queue, but a transaction still locks before it reads."""

from __future__ import annotations

import sqlite3
from _thread import _count, get_native_id

from .._errors import add_note, is_busy
from .intent import ATTACH, BEGIN, OTHER, READ, SAVEPOINT, WRITE, immediate
from .options import STOCK_TIMEOUT_MS
from .probes import always_open, ask, files, with_timeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .state import BaseConnection


def run_statement(conn: BaseConnection, call: Callable[[str], Any], sql: str, intent: str) -> Any:
    state = conn._state
    if intent is OTHER or (intent is READ and not always_open(conn)):
        return call(sql)
    state.thread = get_native_id()
    if intent is READ:
        _lock(conn)
        return call(sql)
    begins = not conn.in_transaction
    if begins:
        state.writing = False
    if intent is WRITE:
        result = _write(conn, lambda: call(sql))
        state.writing = conn.in_transaction and not always_open(conn) and ATTACH not in state.settings
    else:
        result = call(sql)
        if begins:
            state.writing = _lock(conn)
    return result


def run_script(conn: BaseConnection, call: Callable[[str], Any], pieces: list[tuple[str, str]]) -> Any:
    """There is no way into the middle of a script, so the text of its BEGIN is changed."""
    state = conn._state
    found = {intent for _, intent in pieces}
    # Only where a write follows, which would be as busy.
    rewrites = WRITE in found and BEGIN in found and ATTACH not in found and _may_lock(conn)
    script = "".join(immediate(piece) if rewrites and intent is BEGIN else piece for piece, intent in pieces)
    state.writing = False
    result = _write(conn, lambda: call(script)) if WRITE in found else call(script)
    if conn.in_transaction and found & {BEGIN, SAVEPOINT, WRITE}:
        state.writing = _lock(conn) and not always_open(conn)
    return result


def _may_lock(conn: BaseConnection) -> bool:
    """BEGIN IMMEDIATE locks attached files too, which the transaction may only want to read."""
    state = conn._state
    if not state.options.immediate or state.other_transactions():
        return False
    return ATTACH not in state.settings or not any(files(conn)[1:])


def _lock(conn: BaseConnection) -> bool:
    """Takes the write lock for the open transaction, if it can. If not, the transaction reads on without."""
    try:
        if conn.in_transaction and _may_lock(conn):
            # In a transaction, this takes the lock first, and only then fails for being in one.
            ask(conn, "BEGIN IMMEDIATE")
    except sqlite3.DatabaseError as error:
        return "within a transaction" in str(error)
    return False


def _write(conn: BaseConnection, call: Callable[[], Any]) -> Any:
    state = conn._state
    if state.writing or not any(other.writing for other in state.other_transactions()):
        return call()
    try:
        # Another thread may be about to commit that transaction.
        return with_timeout(conn, STOCK_TIMEOUT_MS if _count() else 0, call)
    except sqlite3.OperationalError as error:
        if is_busy(error):
            add_note(
                error,
                f"This thread is already writing to {state.file} on another connection, and would wait for "
                "itself. Commit that connection's transaction first, or use the one connection.",
            )
        raise
