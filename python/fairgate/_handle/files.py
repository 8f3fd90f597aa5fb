"""SQLite finds a database's WAL and index by name, and never looks again. This does, for a handle."""

from __future__ import annotations

import os
from time import time

from .. import _native
from .._cleanup import pass_on_foreign

# The last two are of the WAL or its index, while the database itself is in place.
IN_PLACE, DATABASE_GONE, DATABASE_REPLACED, GONE, REPLACED = range(5)
_DATABASE, _WAL, _INDEX = range(3)


class OpenFiles:
    """The three files that one connection has open. Make it after the connection's first read."""

    def __init__(self, file: str, library: _native.Library | None) -> None:
        self.file = file
        self._library = library
        self._paths = [os.fsencode(file + suffix) for suffix in ("", "-wal", "-shm")]
        # After a whole `stat` of the WAL, its next fsync takes twice as long on Linux.
        self._inode = library.inode if library else _inode
        self.inodes = [*map(self._inode, self._paths)]

    def locate(self) -> int:
        found = [*map(self._inode, self._paths)]
        if found == self.inodes:
            return IN_PLACE
        database, wal, index = self.inodes
        if found[0] != database:
            return DATABASE_REPLACED if found[0] else DATABASE_GONE
        if not wal:
            return IN_PLACE
        return GONE if found[1] in (0, wal) and found[2] in (0, index) else REPLACED

    def wal_is_in_place(self) -> bool:
        return self._is_in_place(_WAL)

    def index_is_in_place(self) -> bool:
        return self._is_in_place(_INDEX)

    def _is_in_place(self, which: int) -> bool:
        return bool(0 != self.inodes[which] == self._inode(self._paths[which]))

    def has_successor(self) -> bool:
        """Somebody has committed to a new WAL, without the old one's commits. The two cannot be merged."""
        if self.wal_is_in_place():
            return False
        # An index that is still shared would have forgotten our commits, had that WAL been used and emptied.
        if self.index_is_in_place():
            return wal_bytes(self.file) > 0
        if self._library:
            return bool(self._library.wal_was_used(self._paths[_DATABASE]))
        return bool(self._inode(self._paths[_WAL]))

    def clear_away(self) -> None:
        """Call this after closing a database that has lost its name.

        SQLite leaves the WAL, and the next file of that name would take it for its own. But it has commits
        that the database lacks, which may yet come back.
        """
        # If it is back already, others may have committed to its WAL.
        if not self.wal_is_in_place() or self._is_in_place(_DATABASE):
            return
        database, wal, index = self._paths
        try:
            is_empty = wal_bytes(self.file) == 0
            # It may come back while others have these open. The extension sees to a new one at its opening.
            if not self._inode(database) and (self._library or not is_empty):
                return
            if is_empty:
                os.unlink(wal)
            else:
                os.rename(wal, kept_name(f"{self.file}-wal"))
            if self.index_is_in_place():
                os.unlink(index)
        except OSError as error:
            # Another process has been quicker.
            pass_on_foreign(error)


def _inode(path: bytes) -> int:
    try:
        return os.stat(path).st_ino
    except OSError as error:
        pass_on_foreign(error)
        return 0


def wal_bytes(file: str) -> int:
    try:
        return os.stat(f"{file}-wal").st_size
    except OSError as error:
        pass_on_foreign(error)
        return 0


def kept_name(path: str) -> str:
    return f"{path}.kept-{time() * 1000:.0f}"
