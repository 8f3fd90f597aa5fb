"""Saves the commits of a writer whose files have lost their names, as src/sqlite/engine/wal.ts does."""

from __future__ import annotations

import sqlite3
from time import monotonic

from .._backoff import back_off
from .._cleanup import always
from .._errors import is_busy
from .failures import wal_lost
from .files import OpenFiles, kept_name
from .reader import BUSY_MS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._errors import FairgateError

# How long readers, and other checkpoints, are waited for.
_RESCUE_S = 0.25


def ask(db: sqlite3.Connection, sql: str, *params: object) -> list[Any]:
    cursor = db.cursor()
    return always(cursor.close, lambda: cursor.execute(sql, params).fetchall())


def checkpoint(db: sqlite3.Connection, mode: str = "TRUNCATE") -> bool:
    """False if another connection is in the way. It changes how long the connection waits for a turn."""
    db.executescript(f"PRAGMA fairgate_wait = {BUSY_MS}")
    try:
        return not ask(db, f"PRAGMA main.wal_checkpoint({mode})")[0][0]
    except sqlite3.OperationalError as error:
        if is_busy(error) or str(error) in ("interrupted", "locking protocol"):
            return False
        raise


def rescue(db: sqlite3.Connection, files: OpenFiles) -> bool:
    """For when the WAL or its index has lost its name, and the database has not.

    False if commits that only this connection can still reach could not be moved into the database.
    """
    # With only the index lost, the next connection makes another from the WAL. Ours may be out of date.
    began = monotonic()
    # Another connection may be saving them at this moment.
    while not files.wal_is_in_place() and ask(db, "PRAGMA fairgate_unsaved") != [("0",)]:
        if files.has_successor() or monotonic() - began > _RESCUE_S:
            return False
        if checkpoint(db):
            break
        back_off(0, 0.01)
    return True


def keep_copy(db: sqlite3.Connection, file: str) -> FairgateError:
    """Copies the database as this connection sees it, and gives the error that tells of that."""
    copy = kept_name(file)
    lacks = "The database lacks the commits that were only in that WAL"
    try:
        ask(db, "VACUUM INTO ?", copy)
    except sqlite3.Error as error:
        return wal_lost(file, f"{lacks}, and they could not be copied ({error}).")
    advice = "Check it, since it may hold pages of the newer commits too"
    return wal_lost(file, f"{lacks}. {copy} is a copy of it that has them. {advice}.")
