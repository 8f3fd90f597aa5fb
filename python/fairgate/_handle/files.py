"""SQLite finds a database's WAL and index by name, and never looks again. This does, for a handle."""

from __future__ import annotations

import os
from time import time

from .._cleanup import pass_on_foreign
from .._gate.home import file_id

# The last two are of the WAL or its index, while the database itself is in place.
IN_PLACE, DATABASE_GONE, DATABASE_REPLACED, GONE, REPLACED = range(5)


class OpenFiles:
    """The three files that one connection has open. Make it after the connection's first read."""

    def __init__(self, file: str, database_id: str | None) -> None:
        self.file = file
        self._wal, self._index = f"{file}-wal", f"{file}-shm"
        self.ids = (database_id, file_id(self._wal), file_id(self._index))

    def locate(self) -> int:
        database, wal, index = self.ids
        found = file_id(self.file)
        if found != database:
            return DATABASE_REPLACED if found else DATABASE_GONE
        if wal is None:
            return IN_PLACE
        found_wal, found_index = file_id(self._wal), file_id(self._index)
        if found_wal == wal and found_index == index:
            return IN_PLACE
        return GONE if (found_wal or wal, found_index or index) == (wal, index) else REPLACED

    def wal_is_in_place(self) -> bool:
        return self.ids[1] is not None and file_id(self._wal) == self.ids[1]

    def index_is_in_place(self) -> bool:
        return self.ids[2] is not None and file_id(self._index) == self.ids[2]

    def has_successor(self) -> bool:
        """Somebody has committed to a new WAL, without the old one's commits. The two cannot be merged."""
        return not self.wal_is_in_place() and wal_bytes(self.file) > 0

    def clear_away(self) -> None:
        """Call this after closing a database that has lost its name.

        SQLite leaves the WAL, and the next file of that name would take it for its own. But a reader may have
        kept its commits out of the database, which may yet come back.
        """
        if not self.wal_is_in_place():
            return
        try:
            if wal_bytes(self.file) == 0:
                os.unlink(self._wal)
            elif file_id(self.file) is None:
                return
            else:
                os.rename(self._wal, kept_name(self._wal))
            if self.index_is_in_place():
                os.unlink(self._index)
        except OSError as error:
            # Another process has been quicker.
            pass_on_foreign(error)


def wal_bytes(file: str) -> int:
    try:
        return os.stat(f"{file}-wal").st_size
    except OSError as error:
        pass_on_foreign(error)
        return 0


def kept_name(path: str) -> str:
    return f"{path}.kept-{time() * 1000:.0f}"
