"""Writes on a connection of the handle's own, with the results that the broker would give.

This is both local and direct mode. Where the extension loads, it takes turns and shares fsyncs.
"""

from __future__ import annotations

import sqlite3
from functools import partial
from time import monotonic

from .._cleanup import always
from .._errors import FairgateError, is_busy
from .failures import code_of, from_driver, refuse_self_deadlock, wal_lost
from .files import IN_PLACE
from .reader import BUSY_MS
from .rescue import checkpoint
from .runner import Runner
from .settings import MAX_MS
from .values import Result, check_request_size
from .write_connection import WriteConnection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sqlite3 import Cursor

    from .._errors import Outcome
    from .values import Step

# VACUUM with no queue may end so after it has begun, and has then done nothing.
_TIMED_OUT = "FAIRGATE_ACQUIRE_TIMEOUT"
_MAY_BE_MISPLACED = ("FAIRGATE_CLOSED", "FAIRGATE_CONNECTION_LOST", "FAIRGATE_UNEXPECTED_CHANGES")
_COMMIT_WAIT_MS = 60_000
# How many of SQLite's instructions run between two looks at the clock, where each look needs the GIL.
_CLOCK_EVERY = 10_000


class Direct(WriteConnection):
    _runner: Runner | None = None
    # The runner's. It is kept apart, so that a runner can be dropped before its cursor is closed.
    _cursor: Cursor | None = None
    _outcome: Outcome = "not-started"

    def write(self, steps: list[Step], rows_flag: int, wait_ms: int, run_ms: int) -> list[Result]:
        self._outcome = "not-started"
        try:
            check_request_size(steps)
            try:
                return self._write(steps, rows_flag, wait_ms, run_ms)
            except BaseException as error:
                # First, since a signal handler may raise before any function of ours begins.
                self._runner = None
                if self._db:
                    self._db.rollback()
                self._abandon()
                if not self._was_misplaced(error):
                    raise
            return self._write_again(steps, rows_flag, wait_ms, run_ms)
        except BaseException as error:
            self._abandon()
            if not isinstance(error, sqlite3.Error) and getattr(error, "code", "") != _TIMED_OUT:
                vars(error)["outcome"] = self._outcome
            if hasattr(error, "outcome"):
                raise
            raise from_driver(error, self._outcome_of(error), self.settings.file) from None

    def close(self) -> None:
        self._drop_runner()
        super().close()

    def _write_again(self, steps: list[Step], rows_flag: int, wait_ms: int, run_ms: int) -> list[Result]:
        self._outcome = "not-started"
        self.close_outdated()
        was_rescued = self._was_rescued
        try:
            return self._write(steps, rows_flag, wait_ms, run_ms)
        except sqlite3.Error as error:
            # Before Python 3.11, nothing but what has gone before tells this cause from others.
            if code_of(error) not in ("SQLITE_READONLY_DBMOVED", was_rescued and "SQLITE_READONLY"):
                raise
        self._outcome = "rolled-back"
        self._abandon()
        self.close()
        raise wal_lost(self.settings.file, "Close this process's other connections to the database.")

    def _was_misplaced(self, error: BaseException) -> bool:
        """Whether a write stored nothing, and may have failed only because its files lost their names."""
        if isinstance(error, sqlite3.Error):
            if self._outcome_of(error) == "unknown":
                return False
            if code_of(error).startswith("SQLITE_READONLY") and self.files:
                # The extension may know of an index that another connection of this process has kept.
                return True
        elif not isinstance(error, FairgateError) or error.code not in _MAY_BE_MISPLACED:
            return False
        return bool(self.files and self.files.locate() != IN_PLACE)

    def _write(self, steps: list[Step], rows_flag: int, wait_ms: int, run_ms: int) -> list[Result]:
        settings = self.settings
        maintains = steps and steps[0][1].kind == "maintenance"
        # The extension looks by itself before it writes to a WAL.
        is_guarded = self.library and self._wal
        if maintains or not is_guarded:
            self.find_files()
        runner = self._runner or self._new_runner(wait_ms)
        if settings.pending_error:
            self._tell()
        cursor = runner.cursor
        if maintains:
            return [self._maintain(runner, steps[0], rows_flag, wait_ms, run_ms)]
        self._take_turn(cursor, "BEGIN IMMEDIATE", wait_ms)
        self._outcome = "rolled-back"
        results = runner.run(steps, rows_flag, run_ms)
        if not (is_guarded and results and results[0].changes):
            if self.files and self.files.locate() != IN_PLACE:
                self.check_unmoved()
                raise wal_lost(settings.file, "Never delete them: they are part of the database.")
        self._outcome = "unknown"
        if self._wal:
            cursor.execute("COMMIT")
        else:
            self._commit_past_readers(cursor)
        return results

    def _tell(self) -> None:
        error, self.settings.pending_error = self.settings.pending_error, None
        if error:
            raise error

    def _new_runner(self, wait_ms: int) -> Runner:
        db = self.retry_while_busy(wait_ms, "open", self.connection)
        if self._was_rescued:
            # Whoever opened the database before the rescue has pages in its cache. This makes it drop them.
            self._was_rescued, self._wait_ms = False, None
            checkpoint(db)
        # A second signal may have cut the last clean-up short.
        self._abandon()
        self._cursor = db.cursor()
        self._runner = Runner(self._cursor, self.library.deadline if self.library else partial(_watch, db))
        return self._runner

    def _drop_runner(self) -> None:
        self._runner = None
        if self._cursor:
            self._cursor.close()
        self._cursor = None

    def _abandon(self) -> None:
        """Gives up whatever a call may hold, from any point of it. It may be repeated."""
        self.settings.waiting.discard(self)
        self._drop_runner()
        if self._db:
            self._db.rollback()
            if self.library:
                self.library.deadline(0)
                self._db.executescript("PRAGMA fairgate_release")
            else:
                _watch(self._db, 0)

    def _outcome_of(self, error: BaseException) -> Outcome:
        """A COMMIT stored nothing if it failed before its last frame was in the WAL."""
        code = code_of(error)
        in_doubt = code.startswith("SQLITE_IOERR") and code != "SQLITE_IOERR_WRITE"
        return "rolled-back" if self._outcome == "unknown" and not in_doubt else self._outcome

    def _commit_past_readers(self, cursor: Cursor) -> None:
        def commit() -> None:
            cursor.execute(f"PRAGMA busy_timeout = {_COMMIT_WAIT_MS}").fetchall()
            cursor.execute("COMMIT")

        self._wait_ms = None
        always(lambda: cursor.execute(f"PRAGMA busy_timeout = {BUSY_MS}").fetchall(), commit)

    def _maintain(self, runner: Runner, step: Step, rows_flag: int, wait_ms: int, run_ms: int) -> Result:
        """VACUUM and checkpoints cannot run in a transaction."""
        self._take_turn(runner.cursor, "PRAGMA fairgate_hold", wait_ms)
        self._outcome = "rolled-back"
        rows = self.retry_while_busy(wait_ms, "write to", runner.run_in_time, step, rows_flag, run_ms)
        runner.cursor.execute("PRAGMA fairgate_release")
        return Result(0, None, rows)

    def _take_turn(self, cursor: Cursor, sql: str, wait_ms: int) -> None:
        settings = self.settings
        waiting = settings.waiting
        if len(waiting) >= settings.max_waiting:
            raise FairgateError(
                f"This handle has {len(waiting)} calls waiting for {settings.file}, and max_waiting is "
                f"{settings.max_waiting}. Try again later.",
                "FAIRGATE_QUEUE_FULL",
            )
        waiting.add(self)
        began = monotonic()
        try:
            if self._wait_ms != (wait_ms or MAX_MS):
                self._set_wait(cursor, wait_ms or MAX_MS)
            cursor.execute(sql)
        except sqlite3.OperationalError as error:
            if not is_busy(error) and str(error) not in ("interrupted", "locking protocol"):
                raise
            refuse_self_deadlock(settings.file)
            self._resume_after(cursor, error, began, wait_ms)
            self.retry_while_busy(wait_ms, "write to", self._try_again, cursor, sql, began, wait_ms)
        waiting.discard(self)

    def _try_again(self, cursor: Cursor, sql: str, began: float, wait_ms: int) -> None:
        while True:
            try:
                cursor.execute(sql)
                return
            except sqlite3.OperationalError as error:
                if not self._resume_after(cursor, error, began, wait_ms):
                    raise

    def _resume_after(self, cursor: Cursor, error: Exception, began: float, wait_ms: int) -> bool:
        """True if the wait ended only so that signal handlers could run. None of them has raised."""
        if str(error) == "interrupted":
            cursor.execute("PRAGMA fairgate_resume")
            return True
        if wait_ms:
            waited_s = monotonic() - began
            if waited_s * 1000 >= wait_ms and is_busy(error):
                raise self.timeout(waited_s, "write to") from None
            self._set_wait(cursor, max(wait_ms - int(waited_s * 1000), 1))
        return False

    def _set_wait(self, cursor: Cursor, wait_ms: int) -> None:
        self._wait_ms = None
        cursor.execute(f"PRAGMA fairgate_wait = {wait_ms}")
        self._wait_ms = wait_ms


def _watch(db: sqlite3.Connection, run_ms: int) -> None:
    """A deadline with no extension. It runs no Python, where sqlite3 would swallow a signal's exception."""
    is_late = map((monotonic() + run_ms / 1000).__lt__, iter(monotonic, None)).__next__
    db.set_progress_handler(is_late if run_ms else None, _CLOCK_EVERY)
