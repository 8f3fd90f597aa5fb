"""A handle's own connection to its file, which reads. `Direct` adds writing."""

from __future__ import annotations

import sqlite3
from operator import methodcaller
from time import monotonic

from .. import _native
from .._backoff import back_off
from .._cleanup import always, if_free, locked
from .._errors import FairgateError, duration, is_busy
from .._gate.forks import no_fork
from .._gate.link import ALL_ROWS, FIRST_ROW
from .._gate.runtime_dir import file_id, gate_is_off
from .bind import bind
from .failures import code_of, file_moved, from_driver, wal_lost
from .files import DATABASE_REPLACED, GONE, REPLACED, OpenFiles
from .settings import IN_MEMORY, Settings
from .statements import TOUCH
from .values import Result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from .values import Row, Step

    T = TypeVar("T")

# How long SQLite itself may wait for a lock. Python handles no signal meanwhile.
BUSY_MS = 20
# To look for the three files costs more than a small read.
_LOOK_EVERY_S = 0.001
_decode_text = methodcaller("decode", "utf-8", "replace")


# The connections that this process's handles have open, for each file.
open_readers: dict[str, set[Reader]] = {}


class Outdated(Exception):
    """Another thread's connection has a WAL or an index that has lost its name, and must close first."""


class Reader:
    def __init__(self, settings: Settings, in_use: Any) -> None:
        self.settings = settings
        # The lock of its channel.
        self._in_use = in_use
        self._db: sqlite3.Connection | None = None
        self._ready = False
        self._next_look = 0.0
        self.files: OpenFiles | None = None
        # The extension, if the connection has it.
        self.library: _native.Library | None = None

    def connection(self) -> sqlite3.Connection:
        if self._db and self._ready:
            return self._db
        self.close()
        self.check_unmoved()
        # The connections of a process share an index, so this one would be given one that has been deleted.
        for other in self.siblings():
            if other.files and other.files.locate() in (GONE, REPLACED) and not self.have_close(other):
                raise Outdated
        settings = self.settings
        name = file = settings.file
        if file != IN_MEMORY and (settings.readonly or settings.file_id):
            name = "file:" + file.replace("%", "%25").replace("?", "%3F").replace("#", "%23")
            name += "?mode=ro" if settings.readonly else "?mode=rw"
        wanted = not gate_is_off() and file != IN_MEMORY
        library = _native.load() if wanted else None
        self.library = library if library and library.reaches_sqlite3() else None
        self._db = db = _open(name, self.library, self.options() | _native.OWNED)
        db.text_factory = _decode_text
        db.executescript(f"PRAGMA foreign_keys = {settings.foreign_keys:d}")
        self.configure(db)
        db.executescript(TOUCH[0])
        if file != IN_MEMORY:
            self.files = OpenFiles(file, self.library)
            self.check_unmoved()
            locked(no_fork, lambda: open_readers.setdefault(file, set()).add(self))
        self._ready = True
        return db

    def options(self) -> int:
        """The extension gives it no turns, but keeps it from reading a commit that is not yet durable."""
        return _native.NO_TURNS

    def configure(self, db: sqlite3.Connection) -> None:
        # The second only makes a PRAGMA that asks for it give the handle's own setting.
        db.executescript(f"PRAGMA query_only = 1; PRAGMA synchronous = {1 + self.settings.full_sync}")

    def check_unmoved(self) -> None:
        file, known = self.settings.file, self.settings.file_id
        if known and file != IN_MEMORY and file_id(file) != known:
            raise file_moved(file)

    def siblings(self) -> set[Reader]:
        return open_readers.get(self.settings.file, set()) - {self}

    def have_close(self, other: Reader) -> bool:
        """False if a call is using it."""
        if other._in_use is self._in_use:
            return other.close_outdated()
        return bool(if_free(other._in_use, 0, other.close_outdated))

    def close_outdated(self) -> bool:
        self.close()
        return True

    def read(self, step: Step, rows_flag: int, wait_ms: int) -> Result:
        """Readers are kept out only briefly in WAL mode: during recovery, or another's last checkpoint."""
        if self.files and monotonic() >= self._next_look:
            self._follow_files(self.files)
        try:
            return Result(0, None, self.retry_while_busy(wait_ms, "read", self.rows, step, rows_flag))
        except sqlite3.OperationalError as error:
            # The extension may have noticed first.
            if not code_of(error).startswith("SQLITE_IOERR") or not self.files:
                raise
        self.close_outdated()
        return Result(0, None, self.retry_while_busy(wait_ms, "read", self.rows, step, rows_flag))

    def _follow_files(self, files: OpenFiles) -> None:
        """A WAL that has been deleted still has the newest commits, until another has its name."""
        file_state = files.locate()
        # A read-only handle keeps the file that it has, since renaming a new one in is a way to publish data.
        if file_state == DATABASE_REPLACED and not self.settings.readonly:
            raise file_moved(files.file)
        if file_state == REPLACED:
            self.close_outdated()
        self._next_look = monotonic() + _LOOK_EVERY_S

    def rows(self, step: Step, rows_flag: int) -> list[Row]:
        # A traceback would keep an unfinished cursor, and that its lock.
        cursor = self.connection().cursor()
        return always(cursor.close, fetch, cursor, step, rows_flag)

    def retry_while_busy(self, wait_ms: int, purpose: str, attempt: Callable[..., T], *args: Any) -> T:
        """Repeats `attempt`, which must store nothing if it fails, while the file is locked."""
        began = monotonic()
        while True:
            try:
                return attempt(*args)
            except Outdated:
                if wait_ms and (monotonic() - began) * 1000 >= wait_ms:
                    raise wal_lost(self.settings.file, "Another call has yet to let go of it.") from None
            except sqlite3.Error as error:
                if not is_busy(error) and str(error) not in ("locking protocol", "interrupted"):
                    raise from_driver(error, "not-started", self.settings.file) from None
                if wait_ms and (monotonic() - began) * 1000 >= wait_ms:
                    raise self.timeout(monotonic() - began, purpose) from None
            back_off(monotonic() - began, 0.02)

    def timeout(self, waited_s: float, purpose: str) -> FairgateError:
        file = self.settings.file
        holder = _native.describe_holder(file)
        advice = "Shorten that work" if "has held it" in holder else "End its transaction"
        return FairgateError(
            f"Waited {duration(waited_s)} to {purpose} {file}: {holder}. "
            f"{advice}, or raise acquire_timeout_ms.",
            "FAIRGATE_ACQUIRE_TIMEOUT",
        )

    def close(self) -> None:
        self._ready = False
        if self._db:
            self._db.close()
        self._db = None
        if self.files:
            locked(no_fork, self._unlist)
        self.files = None

    def _unlist(self) -> None:
        readers = open_readers.get(self.settings.file, set())
        readers.discard(self)
        if not readers:
            open_readers.pop(self.settings.file, None)


def fetch(cursor: sqlite3.Cursor, step: Step, rows_flag: int) -> list[Row]:
    _, statement, params, _ = step
    sql = statement.sql
    if statement.introspects:
        # SQLite notices that the schema has changed only when a statement reads the file,
        # and sqlite3 would give a statement that it prepared before the change.
        cursor.execute(TOUCH[0]).fetchall()
        sql = f"/* {cursor.execute('PRAGMA schema_version').fetchall()} */ {sql}"
    try:
        values = bind(statement, params)
    except TypeError:
        # An error in the statement itself comes first, as it does through the broker.
        if not statement.introspects:
            try:
                cursor.execute(f"EXPLAIN {sql}")
            except sqlite3.ProgrammingError:
                pass
        raise
    cursor.execute(sql, values)
    if not cursor.description:
        return []
    # A write's constraints are checked at its end, and stopping early would hide their errors.
    stops_early = rows_flag != ALL_ROWS and statement.kind == "read"
    rows = cursor.fetchmany(1) if stops_early else cursor.fetchall()
    if not rows or not rows_flag:
        return []
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row)) for row in (rows[:1] if rows_flag == FIRST_ROW else rows)]


def _open(name: str, library: _native.Library | None, options: int) -> sqlite3.Connection:
    def connect() -> sqlite3.Connection:
        if library:
            library.expect(BUSY_MS, options, 0)
        # Not sqlite3.connect, which `install` may have replaced.
        return sqlite3.Connection(
            name, timeout=BUSY_MS / 1000, isolation_level=None, check_same_thread=False, uri=True
        )

    if not library:
        return connect()
    db = always(library.cancel, connect)
    if not library.automatic:
        library.load_into(db, BUSY_MS, options)
    return db
