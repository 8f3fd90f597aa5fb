"""A handle's own connection to its file: for reads, and in direct mode for writes."""

from __future__ import annotations

import sqlite3
from time import monotonic

from .. import _native
from .._errors import FairgateError, duration, is_busy
from .._gate.home import file_id, gate_is_off
from .._gate.link import ALL_ROWS, FIRST_ROW
from .._pause import pause
from .bind import bind
from .failures import file_moved, from_driver
from .settings import IN_MEMORY, Settings
from .statements import classify
from .values import Result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from .statements import Step
    from .values import Row

    T = TypeVar("T")

# How long SQLite itself may wait for a lock. Python handles no signal meanwhile.
BUSY_MS = 20
TOUCH = "SELECT 1 FROM sqlite_master LIMIT 1"


class Local:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._db: sqlite3.Connection | None = None

    def connection(self) -> sqlite3.Connection:
        if self._db:
            return self._db
        self.check_unmoved()
        name = file = self.settings.file
        if self.settings.readonly:
            name = "file:" + file.replace("%", "%25").replace("?", "%3F").replace("#", "%23") + "?mode=ro"
        db = _open(name)
        try:
            db.text_factory = lambda text: text.decode(errors="replace")
            db.execute(f"PRAGMA foreign_keys = {self.settings.foreign_keys:d}")
            self.configure(db)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def configure(self, db: sqlite3.Connection) -> None:
        # The second only makes a PRAGMA that asks for it give the handle's own setting.
        db.executescript(f"PRAGMA query_only = 1; PRAGMA synchronous = {1 + self.settings.full_sync}")

    def check_unmoved(self) -> None:
        file, known = self.settings.file, self.settings.file_id
        if known and file != IN_MEMORY and file_id(file) != known:
            raise file_moved(file)

    def read(self, step: Step, rows_flag: int, wait_ms: int) -> Result:
        """Readers are kept out only briefly in WAL mode: during recovery, or another's last checkpoint."""
        return self.patiently(lambda: Result(0, None, self.rows(step, rows_flag)), wait_ms, "read")

    def rows(self, step: Step, rows_flag: int) -> list[Row]:
        statement = classify(step[0])
        sql = step[0][statement.start : statement.end]
        if statement.introspects:
            # SQLite notices that the schema has changed only when a statement reads the file,
            # and sqlite3 would give a statement that it prepared before the change.
            self.connection().execute(TOUCH).fetchall()
            sql = f"/* {self.connection().execute('PRAGMA schema_version').fetchall()} */ {sql}"
        cursor = self.connection().execute(sql, bind(statement.parameters, step[1]))
        try:
            # A write's constraints are checked at its end, and stopping early would hide their errors.
            rows = (
                cursor.fetchall()
                if rows_flag == ALL_ROWS or statement.kind != "read"
                else cursor.fetchmany(1)
            )
            if not rows or not rows_flag:
                return []
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row)) for row in (rows[:1] if rows_flag == FIRST_ROW else rows)]
        finally:
            cursor.close()

    def patiently(self, attempt: Callable[[], T], wait_ms: int, purpose: str) -> T:
        """Repeats `attempt`, which must store nothing if it fails, while the file is locked."""
        file = self.settings.file
        began = monotonic()
        while True:
            try:
                return attempt()
            except sqlite3.Error as error:
                if not is_busy(error) and str(error) != "locking protocol":
                    raise from_driver(error, "not-started", file) from None
            waited_s = monotonic() - began
            if wait_ms and waited_s * 1000 >= wait_ms:
                raise FairgateError(
                    f"Waited {duration(waited_s)} to {purpose} {file}: {_native.describe_holder(file)}. "
                    "End its transaction, or raise acquire_timeout_ms.",
                    "FAIRGATE_ACQUIRE_TIMEOUT",
                )
            pause(waited_s, 0.02)

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()


def _open(name: str) -> sqlite3.Connection:
    """The extension gives it no turns, but keeps it from reading a commit that is not yet durable."""
    library = None if name == IN_MEMORY or gate_is_off() else _native.load()
    try:
        if library:
            library.expect(BUSY_MS, _native.NO_TURNS, 0)
        # Not sqlite3.connect, which `install` may have replaced.
        db = sqlite3.Connection(
            name, timeout=BUSY_MS / 1000, isolation_level=None, check_same_thread=False, uri=True
        )
    finally:
        if library:
            library.cancel()
    if library and not library.automatic:
        library.load_into(db, BUSY_MS, _native.NO_TURNS)
    return db
