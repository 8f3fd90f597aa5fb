"""Each contender's way to the database."""

from __future__ import annotations

import sqlite3
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Stock:
    """A plain sqlite3 script with a long timeout. The drop-in is this same code under `fairgate run`."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._conn = conn = sqlite3.connect(plan["file"], timeout=60)
        conn.execute(f"PRAGMA synchronous = {plan['synchronous']}")
        conn.execute("PRAGMA foreign_keys = ON")
        # On macOS only this reaches the disk.
        if sys.platform == "darwin" and plan["synchronous"] == "full":
            conn.execute("PRAGMA fullfsync = ON")

    def run(self, sql: str, params: list[object]) -> int:
        with self._conn as conn:
            cursor = conn.execute(sql, params)
            if cursor.description is None and cursor.rowcount >= 0:
                return cursor.rowcount
            # `rowcount` misses a statement that begins with WITH and, in some versions, one with RETURNING.
            cursor.fetchall()
            return int(self._ask("SELECT changes()"))

    def claim(self, sql: str, params: list[object]) -> int:
        with self._conn as conn:
            return int(conn.execute(sql, params).fetchall()[0][0])

    def batch(self, statements: list[str], job: int) -> None:
        with self._conn as conn:
            for sql in statements:
                if conn.execute(sql, [job]).rowcount != 1:
                    raise RuntimeError(f"Job {job} was not in the state expected.")

    def verify(self) -> None:
        level = self._plan["synchronous"]
        if self._ask("PRAGMA journal_mode") != "wal" or self._ask("PRAGMA synchronous") != 1 + (
            level == "full"
        ):
            raise RuntimeError(f"sqlite3 is not in WAL mode at synchronous = {level}.")
        if hasattr(self._conn, "exclusive") != (self._plan["contender"] == "drop-in"):
            raise RuntimeError("The drop-in must take turns, and stock must not.")

    def close(self) -> None:
        self._conn.close()

    def _ask(self, sql: str) -> Any:
        return self._conn.execute(sql).fetchall()[0][0]


class Gated:
    def __init__(self, plan: dict[str, Any]) -> None:
        import fairgate

        self._broker = plan["contender"] == "fairgate"
        self._db = fairgate.open(
            plan["file"], broker=self._broker, synchronous=plan["synchronous"], fallback=False
        )

    def run(self, sql: str, params: list[object]) -> int:
        return self._db.run(sql, params).changes

    def claim(self, sql: str, params: list[object]) -> int:
        row: Any = self._db.all(sql, params)[0]
        return int(row["id"])

    def batch(self, statements: list[str], job: int) -> None:
        self._db.batch([{"sql": sql, "params": [job], "expect_changes": 1} for sql in statements])

    def verify(self) -> None:
        if self._db.mode != ("gate" if self._broker else "local"):
            raise RuntimeError("fairgate ran in direct mode.")

    def close(self) -> None:
        self._db.close()
