"""Writes on a connection of the handle's own, with the results that the broker would give.

This is both local and direct mode. Where the extension loads, it takes turns and shares fsyncs.
"""

from __future__ import annotations

import sqlite3
import sys
from functools import partial
from time import monotonic

from .. import _native
from .._cleanup import always
from .._errors import FairgateError, duration, printable
from .._gate.home import network_fault
from .counters import MARK, read_counters, schema_reads_counters, set_counters, sets_rowid
from .failures import code_of, from_driver
from .reader import BUSY_MS, Reader
from .settings import MAX_MS
from .values import Result, check_result_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sqlite3 import Cursor

    from .._errors import Outcome
    from .statements import Step
    from .values import Row

_COMMIT_WAIT_MS = 60_000
# How many of SQLite's instructions run between two looks at the clock. Each look needs the GIL.
_CLOCK_EVERY = 10_000


class Direct(Reader):
    _wal = False
    # What the extension was last told to wait.
    _wait_ms: int | None = None
    # `last_insert_rowid()`, where it is known without asking.
    _rowid: int | None = None
    # The version of the schema, and whether that schema reads the counters.
    _schema: tuple[object, bool] = (None, False)
    _outcome: Outcome = "not-started"

    def options(self) -> int:
        return _native.DEFERRED | (_native.EVENT_LOOP if "asyncio" in sys.modules else 0)

    def configure(self, db: sqlite3.Connection) -> None:
        self._wait_ms, self._rowid, self._schema = None, None, (None, False)
        request = "PRAGMA journal_mode" if network_fault(self.settings.file) else "PRAGMA journal_mode = WAL"
        cursor = db.cursor()
        self._wal = always(cursor.close, lambda: cursor.execute(request).fetchall()) == [("wal",)]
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

    def write(self, steps: list[Step], rows_flag: int, wait_ms: int, run_ms: int) -> list[Result]:
        self._outcome = "not-started"
        try:
            self.check_unmoved()
            began = monotonic()
            db = self._db if self._db and self._ready else self.patiently(wait_ms, "open", self.connection)
            alone = steps and steps[0][1].kind == "maintenance"
            work = self._maintain if alone else self._transact
            end = partial(db.executescript, "PRAGMA fairgate_release") if alone else db.rollback
            cursor = db.cursor()
            return always(end, always, cursor.close, work, cursor, steps, rows_flag, began, wait_ms, run_ms)
        except BaseException as error:
            self._rowid, self._schema = None, (None, False)
            if not isinstance(error, sqlite3.Error):
                vars(error)["outcome"] = self._outcome
            if hasattr(error, "outcome"):
                raise
            raise from_driver(error, self._outcome_of(error), self.settings.file) from None

    def _outcome_of(self, error: BaseException) -> Outcome:
        """A COMMIT stored nothing if it failed before its last frame was in the WAL."""
        code = code_of(error)
        in_doubt = code.startswith("SQLITE_IOERR") and code != "SQLITE_IOERR_WRITE"
        return "rolled-back" if self._outcome == "unknown" and not in_doubt else self._outcome

    def _transact(
        self, cursor: Cursor, steps: list[Step], rows_flag: int, began: float, wait_ms: int, run_ms: int
    ) -> list[Result]:
        self._wait(cursor, "BEGIN IMMEDIATE", began, wait_ms)
        self._outcome = "rolled-back"
        version = cursor.execute("PRAGMA schema_version").fetchall()
        if version != self._schema[0]:
            self._schema = (version, schema_reads_counters(cursor))
        if self._schema[1] or any(step[1].recalls or step[1].kind == "schema" for step in steps):
            set_counters(cursor, 0, 0)
            self._rowid = 0
        results = []
        for step in steps:
            result = self._run_step(cursor, step, rows_flag, run_ms)
            results.append(result)
            if step[3] is not None and step[3] != result.changes:
                raise FairgateError(
                    f"Statement {len(results)} of the batch changed {result.changes} row(s), not the "
                    f"expected {step[3]}, so the batch was undone: {printable(step[0])}",
                    "FAIRGATE_UNEXPECTED_CHANGES",
                )
        if rows_flag:
            check_result_size(results)
        self._outcome = "unknown"
        if self._wal:
            cursor.execute("COMMIT")
        else:
            self._commit_past_readers(cursor)
        return results

    def _commit_past_readers(self, cursor: Cursor) -> None:
        def commit() -> None:
            cursor.execute(f"PRAGMA busy_timeout = {_COMMIT_WAIT_MS}").fetchall()
            cursor.execute("COMMIT")

        self._wait_ms = None
        always(lambda: cursor.execute(f"PRAGMA busy_timeout = {BUSY_MS}").fetchall(), commit)

    def _maintain(
        self, cursor: Cursor, steps: list[Step], rows_flag: int, began: float, wait_ms: int, run_ms: int
    ) -> list[Result]:
        """VACUUM and checkpoints cannot run in a transaction."""
        self._wait(cursor, "PRAGMA fairgate_hold", began, wait_ms)
        self._outcome, self._rowid = "rolled-back", None
        rows = self.patiently(wait_ms, "write to", self._in_time, cursor, steps[0], rows_flag, run_ms)
        return [Result(0, None, rows)]

    def _wait(self, cursor: Cursor, sql: str, began: float, wait_ms: int) -> None:
        """Runs a statement that takes the turn."""
        settings = self.settings
        waiting = settings.waiting
        if len(waiting) >= settings.max_waiting:
            raise FairgateError(
                f"This handle has {len(waiting)} calls waiting for {settings.file}, and max_waiting is "
                f"{settings.max_waiting}. Try again later.",
                "FAIRGATE_QUEUE_FULL",
            )
        leave = partial(waiting.discard, self)
        always(leave, self.patiently, wait_ms, "write to", self._queue, cursor, sql, began, wait_ms)

    def _queue(self, cursor: Cursor, sql: str, began: float, wait_ms: int) -> None:
        self.settings.waiting.add(self)
        left_ms = max(wait_ms - int((monotonic() - began) * 1000), 1) if wait_ms else MAX_MS
        if left_ms != self._wait_ms:
            self._wait_ms = None
            cursor.execute(f"PRAGMA fairgate_wait = {left_ms}")
            self._wait_ms = left_ms
        while True:
            try:
                cursor.execute(sql)
                return
            except sqlite3.OperationalError as error:
                if str(error) != "interrupted":
                    raise
            # The wait ended so that signal handlers could run, and none has raised.
            cursor.execute("PRAGMA fairgate_resume")

    def _run_step(self, cursor: Cursor, step: Step, rows_flag: int, run_ms: int) -> Result:
        statement = step[1]
        earlier, self._rowid = self._rowid, None
        if statement.kind != "write":
            rows = self._in_time(cursor, step, rows_flag, run_ms)
            if statement.kind == "schema":
                self._schema = (None, schema_reads_counters(cursor))
            return Result(0, None, rows)
        if earlier is None:
            earlier = read_counters(cursor)[1]
        # An upsert may insert a row whose id equals the last one, or only update. A mark tells them apart.
        marked = statement.upsert and not statement.recalls and not self._schema[1]
        if marked:
            set_counters(cursor, 1, MARK)
        rows = self._in_time(cursor, step, rows_flag, run_ms)
        changes, rowid = cursor.rowcount, cursor.lastrowid
        # sqlite3 does not count for a statement that begins with WITH, and miscounts one with RETURNING.
        if changes < 0 or rowid is None or cursor.description:
            changes, rowid = read_counters(cursor)
        # FTS4 sets it to 0, unseen.
        moved = rowid != MARK if marked else rowid not in (earlier, 0)
        if marked and not moved:
            set_counters(cursor, changes, earlier)
        self._rowid = earlier if marked and not moved else rowid
        inserts = changes and statement.verb in ("insert", "replace")
        inserted = inserts and (moved or (not statement.upsert and sets_rowid(cursor, step)))
        return Result(changes, rowid if inserted else None, rows)

    def _in_time(self, cursor: Cursor, step: Step, rows_flag: int, run_ms: int) -> list[Row]:
        if not run_ms:
            return self.fetch(cursor, step, rows_flag)
        watch = cursor.connection.set_progress_handler
        try:
            return always(partial(watch, None, 0), self._watched, cursor, step, rows_flag, run_ms)
        except sqlite3.OperationalError as error:
            if str(error) != "interrupted":
                raise
        raise FairgateError(
            f"The statement was stopped after {duration(run_ms / 1000)}, since all other writers wait for "
            "it. Make it smaller, or raise statement_timeout_ms for this call.",
            "FAIRGATE_STATEMENT_TIMEOUT",
        )

    def _watched(self, cursor: Cursor, step: Step, rows_flag: int, run_ms: int) -> list[Row]:
        # It runs no Python, since sqlite3 would swallow what a signal handler raised in there.
        is_late = map((monotonic() + run_ms / 1000).__lt__, iter(monotonic, None)).__next__
        cursor.connection.set_progress_handler(is_late, _CLOCK_EVERY)
        return self.fetch(cursor, step, rows_flag)
