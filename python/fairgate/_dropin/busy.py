"""What to do about "database is locked": say why, or try again."""

from __future__ import annotations

import sqlite3
from time import monotonic

from .. import _native
from .._backoff import back_off
from .._errors import add_note, is_busy
from .options import DEFAULT_TIMEOUT_MS, STOCK_TIMEOUT_MS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")


def explain(conn: Any, error: sqlite3.Error) -> int:
    """Adds a note to a busy error, whose text stays sqlite3's: programs compare it. Gives the cause."""
    state = getattr(conn, "_state", None)
    if state is None or not is_busy(error) or hasattr(error, "__notes__"):
        return _native.UNKNOWN
    library = _native.library if state.gated else None
    cause, why = library.refusal() if library else (_native.UNKNOWN, _direct_cause(state.file, error))
    if why:
        add_note(error, why)
    return cause


def _direct_cause(file: str, error: sqlite3.Error) -> str:
    if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY_SNAPSHOT":
        return (
            f"This connection began to read {file} before it wrote, and another writer came between. "
            "Fetch all rows before writing, or run BEGIN before reading."
        )
    advice = "End its transaction, or raise the timeout, as with FAIRGATE_TIMEOUT_MS."
    return file and f"Could not lock {file}: {_native.describe_holder(file)}. {advice}"


def recover(conn: Any, error: sqlite3.Error, again: Callable[..., T], *args: Any) -> T:
    """Raises the error, explained, unless a signal cut the wait short and its handler raised nothing.

    Python runs no handler while SQLite waits. So a signal brings back sqlite3's own 5 s timeout, and the rest
    of the longer one is spent here.
    """
    deadline = monotonic() + (DEFAULT_TIMEOUT_MS - STOCK_TIMEOUT_MS) / 1000
    try:
        while explain(conn, error) == _native.SIGNALLED and monotonic() < deadline:
            try:
                return again(*args)
            except sqlite3.OperationalError as next_error:
                error = next_error
        raise error
    finally:
        # The traceback refers to this frame. In a cycle with it, a dropped connection would keep its lock.
        del error


def forget_refusal() -> None:
    """Call this after ignoring a busy error, so that its cause is not given for a later one."""
    if _native.library:
        _native.library.refusal()


def despite_busy(attempt: Callable[[], T], limit_s: float) -> T:
    """A change of journal mode ignores the busy timeout when processes race."""
    began = monotonic()
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            waited_s = monotonic() - began
            if not is_busy(error) or waited_s >= limit_s:
                raise
        back_off(waited_s, min(limit_s - waited_s, 0.1))
