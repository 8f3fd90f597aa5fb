"""A connection's `changes()` and `last_insert_rowid()`, which each call must see as on a new connection."""

from __future__ import annotations

from .bind import bind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sqlite3 import Cursor

    from .statements import Step

# A rowid that nobody's insert is likely to get.
MARK = -0x5A3C_9E17_44D2_B60F
# The flag on an Insert instruction that makes it set last_insert_rowid().
_SETS_LAST_ROWID = 0x20


def read_counters(cursor: Cursor) -> tuple[int, int]:
    return cursor.execute("SELECT changes(), last_insert_rowid()").fetchall()[0]  # type: ignore[no-any-return]


def set_counters(cursor: Cursor, changes: int, rowid: int) -> None:
    """SQL has no way to set them but to insert, so one row is kept in the TEMP database."""
    cursor.execute("CREATE TEMP TABLE IF NOT EXISTS fairgate_rowid (one UNIQUE)")
    cursor.execute("REPLACE INTO temp.fairgate_rowid (rowid, one) VALUES (?, 1)", (rowid,))
    if changes != 1:
        cursor.execute(
            "WITH n(i) AS (SELECT 1 WHERE :times > 0 UNION ALL SELECT i + 1 FROM n WHERE i < :times) "
            "REPLACE INTO temp.fairgate_rowid (rowid, one) SELECT :rowid, 1 FROM n",
            {"times": changes, "rowid": rowid},
        )


def schema_reads_counters(cursor: Cursor) -> bool:
    """Whether a trigger, a view or a default calls either, so that any statement may."""
    sql = "SELECT 1 FROM sqlite_master WHERE sql LIKE '%last_insert_rowid%' OR sql LIKE '%changes()%'"
    return bool(cursor.execute(sql).fetchall())


def sets_rowid(cursor: Cursor, step: Step) -> bool:
    """False if the target of an insert is a view, or a WITHOUT ROWID table."""
    _, statement, params, _ = step
    program = cursor.execute(f"EXPLAIN {statement.sql}", bind(statement, params)).fetchall()
    for index, (address, opcode, p1, _, _, _, p5, *_) in enumerate(program):
        # The programs of triggers follow the statement's own, each numbered from 0.
        if address != index:
            break
        if (opcode == "Insert" and int(p5) & _SETS_LAST_ROWID) or (opcode == "VUpdate" and p1):
            return True
    return False
