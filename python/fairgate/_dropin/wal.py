"""The switch to WAL.

It comes at the first write, not in `connect`: a program that only reads changes nothing, and PRAGMAs such
as page_size must come first.
"""

from __future__ import annotations

import os
import sqlite3

from .._cleanup import always
from .._errors import is_busy, warn_direct
from .busy import despite_busy, forget_refusal
from .probes import always_open, ask, files, journal_mode, read_timeout, with_timeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .state import BaseConnection

# How long the first write waits to switch. Then it goes on without, and later writes try with no wait.
_FIRST_SWITCH_MS = 1000
# While it waits for readers to leave, no new one can begin.
_STEP_MS = 50

_lowers_synchronous: bool | None = None


def prepare(conn: BaseConnection) -> None:
    """Call this before a write or a transaction, until `wal_decided`. Raises only if the file is locked."""
    state = conn._state
    if not state.wal_is_ours:
        state.wal_decided = True
    elif not conn.in_transaction:
        state.wal_decided = _decide(conn)
    elif always_open(conn):
        # There will be no other moment at which nothing has run in sqlite3's transaction.
        state.wal_decided = True
        if conn.total_changes == 0:
            always(lambda: conn.in_transaction or ask(conn, "BEGIN"), _decide_after_commit, conn)


def _decide_after_commit(conn: BaseConnection) -> None:
    ask(conn, "COMMIT")
    _decide(conn)


def _decide(conn: BaseConnection) -> bool:
    """False if a later write should try again."""
    state = conn._state
    # Without a WAL, even a read could wait for the thread's other transaction, and a switch always would.
    if state.other_transactions() and not os.path.exists(f"{state.file}-wal"):
        return False
    try:
        mode = journal_mode(conn)
        if _wal_lowers_synchronous() and "synchronous" not in state.settings:
            ask(conn, "PRAGMA main.synchronous = FULL")
        return mode == "wal" or _switch(conn)
    except sqlite3.DatabaseError as error:
        if is_busy(error):
            raise
        # Other trouble is for the program's own statement to report. It may pass, as an open cursor does.
        return "readonly" in str(error)


def _switch(conn: BaseConnection) -> bool:
    state = conn._state
    main, *attached = files(conn)
    # A commit across files is atomic only if none of them is in WAL.
    if not main or any(attached):
        return True
    if ask(conn, "PRAGMA query_only")[0][0]:
        return False
    from .._gate.runtime_dir import network_fault

    fault = network_fault(main)
    if fault:
        if not state.options.off:
            warn_direct(main, f"{fault[0].upper()}{fault[1:]}")
        state.direct = True
        return True
    # Another connection may have a cursor open that this very thread is reading, and nothing tells.
    limit_ms = (
        0 if state.switch_was_tried or not state.is_alone() else min(_FIRST_SWITCH_MS, read_timeout(conn))
    )
    state.switch_was_tried = True

    def attempt() -> None:
        # Under `fairgate run`, the first has the extension tell the user.
        ask(conn, "PRAGMA fairgate_switch; PRAGMA main.journal_mode = WAL", discard=True)

    try:
        despite_busy(lambda: with_timeout(conn, min(_STEP_MS, limit_ms), attempt), limit_ms / 1000)
    except sqlite3.OperationalError as error:
        if not is_busy(error):
            raise
        return False
    finally:
        forget_refusal()
    return True


def _wal_lowers_synchronous() -> bool:
    """Some builds of SQLite do, unless it has been set."""
    global _lowers_synchronous
    if _lowers_synchronous is None:
        conn = sqlite3.Connection(":memory:")
        try:
            options = conn.execute("PRAGMA compile_options").fetchall()
        finally:
            conn.close()
        lower = [(f"DEFAULT_WAL_SYNCHRONOUS={level}",) for level in (0, 1)]
        _lowers_synchronous = not options or any(option in options for option in lower)
    return _lowers_synchronous
