"""Runs a call's statements so that it sees `changes()` and `last_insert_rowid()` as on a new connection."""

from __future__ import annotations

import os
import sqlite3

from .._errors import FairgateError, duration, printable
from .._sql.classify import MAX_CACHED_LENGTH
from .bind import bind
from .reader import fetch
from .values import Result, check_result_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .values import Row, Step

# A rowid that nobody's insert is likely to get.
_MARK = -0x5A3C_9E17_44D2_B60F
# The flag on an Insert instruction that makes it set last_insert_rowid().
_SETS_LAST_ROWID = 0x20
_MAX_SETTERS = 32
_SET_ROWID = "REPLACE INTO temp.fairgate_rowid (rowid, one) VALUES (?, 1)"


class Runner:
    """After any failure, close its cursor and make another."""

    # `last_insert_rowid()`, where it is known without asking.
    _rowid: int | None = None
    _schema_version: object = None
    # A trigger, a view or a default reads the counters, so any statement may.
    _schema_reads_counters = False
    # Some statement of this call may read them.
    _is_watched = False
    # Whether an insert sets the rowid, for the last few statements that did not move it.
    _setters: dict[str, bool]

    def __init__(self, cursor: sqlite3.Cursor, set_deadline: Callable[[int], object]) -> None:
        self.cursor = cursor
        self._set_deadline = set_deadline

    def run(self, steps: list[Step], rows_flag: int, run_ms: int) -> list[Result]:
        """Call this with the write lock newly held."""
        version = self.cursor.execute("PRAGMA schema_version").fetchall()
        if version != self._schema_version:
            self._read_schema()
            self._schema_version = version
        self._is_watched = self._schema_reads_counters
        for step in steps:
            self._is_watched |= step[1].names_counters
        if self._is_watched:
            self._set_counters(0, 0)
        results = []
        for step in steps:
            result = self._run_step(step, rows_flag, run_ms)
            results.append(result)
            if step[3] is not None and step[3] != result.changes:
                raise FairgateError(
                    f"Statement {len(results)} of the batch changed {result.changes} row(s), not the "
                    f"expected {step[3]}, so the batch was undone: {printable(step[0])}",
                    "FAIRGATE_UNEXPECTED_CHANGES",
                )
        if rows_flag:
            check_result_size(results)
        return results

    def run_in_time(self, step: Step, rows_flag: int, run_ms: int) -> list[Row]:
        self._rowid = None
        self._set_deadline(run_ms)
        try:
            return fetch(self.cursor, step, rows_flag)
        except sqlite3.OperationalError as error:
            if str(error) != "interrupted":
                raise
        finally:
            self._set_deadline(0)
        raise FairgateError(
            f"The statement was stopped after {duration(run_ms / 1000)}, since all other writers wait for "
            "it. Make it smaller, or raise statement_timeout_ms for this call.",
            "FAIRGATE_STATEMENT_TIMEOUT",
        )

    def _run_step(self, step: Step, rows_flag: int, run_ms: int) -> Result:
        statement = step[1]
        if statement.kind != "write":
            rows = self.run_in_time(step, rows_flag, run_ms)
            if statement.kind == "schema":
                self._read_schema()
            return Result(0, None, rows)
        earlier = self._counters()[1] if self._rowid is None else self._rowid
        # An upsert may insert a row whose id equals the last one, or only update. A mark tells them apart.
        marked = statement.upsert and not statement.reads_counters and not self._schema_reads_counters
        if marked:
            self._set_counters(1, _MARK)
        rows = self.run_in_time(step, rows_flag, run_ms)
        cursor = self.cursor
        changes, rowid = cursor.rowcount, cursor.lastrowid
        # sqlite3 does not count for a statement that begins with WITH, and miscounts one with RETURNING.
        if changes < 0 or rowid is None or cursor.description:
            changes, rowid = self._counters()
        self._rowid = rowid
        # FTS4 sets it to 0, unseen.
        moved = rowid != _MARK if marked else rowid not in (earlier, 0)
        if marked and not moved:
            self._set_counters(changes, earlier)
        inserts = changes and statement.verb in ("insert", "replace")
        inserted = inserts and (moved or (not statement.upsert and self._sets_rowid(step)))
        if self._is_watched and self._counters() != (changes, self._rowid):
            # An EXPLAIN has made `changes()` 0.
            self._set_counters(changes, self._rowid)
        return Result(changes, rowid if inserted else None, rows)

    def _read_schema(self) -> None:
        sql = "SELECT 1 FROM sqlite_master WHERE sql LIKE '%last_insert_rowid%' OR sql LIKE '%changes()%'"
        self._setters = {}
        self._schema_reads_counters = bool(self.cursor.execute(sql).fetchall())

    def _counters(self) -> tuple[int, int]:
        changes, rowid = self.cursor.execute("SELECT changes(), last_insert_rowid()").fetchall()[0]
        return changes, rowid

    def _set_counters(self, changes: int, rowid: int) -> None:
        """SQL has no way to set them but to insert, so one row is kept in the TEMP database."""
        execute = self.cursor.execute
        try:
            execute(_SET_ROWID, (rowid,))
        except sqlite3.OperationalError:
            # SQLite sets twenty pages aside for each database.
            execute("PRAGMA temp.page_size = 512")
            execute("CREATE TEMP TABLE IF NOT EXISTS fairgate_rowid (one UNIQUE)")
            execute(_SET_ROWID, (rowid,))
        if changes != 1:
            execute(
                "WITH n(i) AS (SELECT 1 WHERE :times > 0 UNION ALL SELECT i + 1 FROM n WHERE i < :times) "
                "REPLACE INTO temp.fairgate_rowid (rowid, one) SELECT :rowid, 1 FROM n",
                {"times": changes, "rowid": rowid},
            )
        self._rowid = rowid

    def _sets_rowid(self, step: Step) -> bool:
        """False if the target of an insert is a view, or a WITHOUT ROWID table."""
        sql, statement, params, _ = step
        known = self._setters.get(sql)
        if known is None:
            # The comment keeps sqlite3 from giving a listing that it made for another schema.
            explain = f"EXPLAIN /* {os.urandom(8).hex()} */ {statement.sql}"
            known = _inserts_with_rowid(self.cursor.execute(explain, bind(statement, params)).fetchall())
            if len(self._setters) >= _MAX_SETTERS:
                self._setters.clear()
            if len(sql) <= MAX_CACHED_LENGTH:
                self._setters[sql] = known
        return known


def _inserts_with_rowid(program: list[Any]) -> bool:
    for index, (address, opcode, p1, _, _, _, p5, *_) in enumerate(program):
        # The programs of triggers follow the statement's own, each numbered from 0.
        if address != index:
            break
        if (opcode == "Insert" and int(p5) & _SETS_LAST_ROWID) or (opcode == "VUpdate" and p1):
            return True
    return False
