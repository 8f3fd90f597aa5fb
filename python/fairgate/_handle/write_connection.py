"""A handle's own connection for writing: its settings, and closing it when its files lose their names."""

from __future__ import annotations

import sqlite3
import sys
from functools import partial

from .. import _native
from .._cleanup import always
from .._gate.runtime_dir import network_fault
from .failures import wal_lost
from .files import DATABASE_GONE, DATABASE_REPLACED, GONE, IN_PLACE, REPLACED, OpenFiles
from .reader import Reader
from .rescue import ask, keep_copy, rescue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .values import Row, Step


class WriteConnection(Reader):
    _wal = False
    # What the extension was last told to wait.
    _wait_ms: int | None = None
    _was_rescued = False
    # Its files, if another connection has kept a copy of their commits.
    _copied: OpenFiles | None = None

    def options(self) -> int:
        return _native.DEFERRED | (_native.EVENT_LOOP if "asyncio" in sys.modules else 0)

    def configure(self, db: sqlite3.Connection) -> None:
        self._wait_ms = None
        request = "PRAGMA journal_mode" if network_fault(self.settings.file) else "PRAGMA journal_mode = WAL"
        self._wal = ask(db, request) == [("wal",)]
        # Without a WAL, NORMAL risks the whole file in a power cut, not just the last commits.
        full = self.settings.full_sync or not self._wal
        db.executescript(
            f"PRAGMA synchronous = {1 + full}; PRAGMA fullfsync = {full:d}; PRAGMA checkpoint_fullfsync = 1"
        )

    def rows(self, step: Step, rows_flag: int) -> list[Row]:
        if not step[1].optimizes:
            return super().rows(step, rows_flag)
        db, rows = self.connection(), super().rows

        def without_writing() -> list[Row]:
            db.executescript("PRAGMA query_only = 1")
            return rows(step, rows_flag)

        return always(partial(db.executescript, "PRAGMA query_only = 0"), without_writing)

    def close(self) -> None:
        """If commits can be saved only in a copy, the handle's next write or close says so."""
        db, files = self._db, self.files
        file_state = files.locate() if files and self._ready else IN_PLACE
        try:
            # A database that has lost its name is left alone: it may be deleted, or in use under another.
            if db and files and file_state in (GONE, REPLACED) and not self._rescue(db, files):
                self.settings.pending_error = keep_copy(db, files.file)
                for other in self.siblings():
                    if (
                        isinstance(other, WriteConnection)
                        and other.files
                        and other.files.inodes == files.inodes
                    ):
                        other._copied = other.files
        finally:
            super().close()
        if files and file_state in (DATABASE_GONE, DATABASE_REPLACED):
            files.clear_away()

    def close_outdated(self) -> bool:
        db, files = self._db, self.files
        if db and files and files.locate() in (GONE, REPLACED):
            if not files.has_successor() and not self._rescue(db, files) and not files.has_successor():
                raise wal_lost(
                    files.file,
                    "A reader's transaction keeps its commits from being saved, and writes are refused until "
                    "that ends.",
                )
            self._was_rescued = True
        return super().close_outdated()

    def _rescue(self, db: sqlite3.Connection, files: OpenFiles) -> bool:
        self._wait_ms = None
        try:
            return self._copied is files or rescue(db, files)
        except sqlite3.Error:
            return False

    def find_files(self) -> None:
        """Closes a connection whose files have lost their names, and raises if the database has."""
        if self.files and self.files.locate() != IN_PLACE:
            self.close_outdated()
            self.check_unmoved()
