"""`fairgate.open`: one contract, through the gate and in direct mode."""

import datetime
import enum
import json
import math
import os
import pickle
import shutil
import sqlite3
import sys

from support import Background, Case, crowd

import fairgate

INSERT = "INSERT INTO t (v) VALUES (?)"


class Contract:
    def setUp(self):
        super().setUp()
        self.db = self.open()
        self.assertEqual(self.db.mode, self.mode)

    def fails(self, kind, code, outcome, call, *args, **kwargs):
        with self.assertRaises(kind) as caught:
            call(*args, **kwargs)
        error = caught.exception
        self.assertEqual((getattr(error, "code", None), error.outcome), (code, outcome), error)
        return error

    def test_run_get_and_all_read_and_write(self):
        db = self.db
        result = db.run(INSERT, ["a"])
        self.assertEqual((result.changes, result.last_insert_rowid), (1, 1))
        self.assertEqual(db.get(f"{INSERT}, ('c') RETURNING *", ("b",)), {"id": 2, "v": "b"})
        self.assertEqual(db.all("SELECT v FROM t WHERE id > 1"), [{"v": "b"}, {"v": "c"}])
        self.assertEqual(db.all("DELETE FROM t WHERE id = 3 RETURNING v"), [{"v": "c"}])
        self.assertIsNone(db.get("SELECT * FROM t WHERE 0"))
        self.assertEqual(db.run("WITH a AS (SELECT 1) UPDATE t SET v = v || '!'").changes, 2)
        self.assertEqual((db.run("CREATE TABLE u (a)").changes, db.run("VACUUM").changes), (0, 0))

    def test_values_come_back_exactly(self):
        class Level(enum.IntEnum):
            HIGH = 3

        same = [
            None,
            "",
            'é😀\0\u2028"',
            0,
            2**53 - 1,
            2**53 + 1,
            -(2**63),
            2**63 - 1,
            b"",
            b"\0\xff" * 40_000,
        ]
        same += [1.0, -0.0, 0.1, -1e-300, 1e21, 2.0**60, math.inf, -math.inf]
        changed = [(True, 1), (Level.HIGH, 3), (bytearray(b"a"), b"a"), (memoryview(b"abc")[::2], b"ac")]
        for given, expected in [*zip(same, same), *changed]:
            stored = self.db.get("REPLACE INTO t VALUES (1, ?) RETURNING v", [given])
            for row in (stored, self.db.get("SELECT v FROM t"), self.db.get("SELECT ? AS v", [given])):
                self.assertEqual(repr(row["v"]), repr(expected))

    def test_what_would_be_stored_wrongly_is_a_type_error(self):
        for value in [math.nan, 2**63, "\ud800", {}, [1], datetime.date.today(), object()]:
            self.assertIn(
                "Parameter 1 is",
                str(self.fails(TypeError, None, "not-started", self.db.run, INSERT, [value])),
            )
        for sql, params in [
            (INSERT, "a"),
            (b"SELECT 1", []),
            ("", []),
            ("SELECT 1; SELECT 2", []),
            ("SELECT\0", []),
        ]:
            self.fails(TypeError, None, "not-started", self.db.run, sql, params)
        self.assertEqual(self.values(), [])

    def test_every_style_of_parameter_binds(self):
        for marks, params in [
            ("?, ?", [1, 2]),
            ("?2, ?1", [2, 1]),
            ("$2, $1", [2, 1]),
            (":a, @b", {"a": 1, "@b": 2, "unused": 3}),
        ]:
            self.assertEqual(list(self.db.get(f"VALUES ({marks})", params).values()), [1, 2])
            self.assertEqual(
                self.db.get(f"REPLACE INTO t VALUES ({marks}) RETURNING *", params), {"id": 1, "v": 2}
            )
        for marks, params in [("?, ?", [1]), ("?, :a", [1, 2]), (":a, :b", {"a": 1}), ("?, ?", {"a": 1})]:
            self.fails(TypeError, None, "not-started", self.db.get, f"VALUES ({marks})", params)
            self.fails(
                TypeError, None, "rolled-back", self.db.run, f"REPLACE INTO t VALUES ({marks})", params
            )

    def test_last_insert_rowid_is_only_for_a_row_that_the_statement_inserted(self):
        self.db.run("CREATE TABLE u (id INTEGER PRIMARY KEY, v UNIQUE)")
        self.db.run("CREATE TABLE w (v PRIMARY KEY) WITHOUT ROWID")
        upsert = "INSERT INTO u (v) VALUES ('a') ON CONFLICT (v) DO UPDATE SET v = v"
        for sql, rowid in [
            ("INSERT INTO t (v) VALUES ('a')", 1),
            (upsert, 1),
            (upsert, None),
            ("REPLACE INTO t VALUES (1, 'b')", 1),
            ("INSERT OR IGNORE INTO t VALUES (1, 'b')", None),
            ("INSERT INTO w VALUES (1)", None),
            ("UPDATE t SET v = 'c'", None),
            (f"INSERT INTO t VALUES ({2**62}, 'd')", 2**62),
        ]:
            self.assertEqual(self.db.run(sql).last_insert_rowid, rowid, sql)

    def test_a_batch_is_atomic(self):
        results = self.db.batch(
            [
                (INSERT, ["a"]),
                {"sql": "SELECT last_insert_rowid() AS id, changes() AS n"},
                ("SELECT v FROM t",),
            ]
        )
        self.assertEqual([result.rows for result in results], [[], [{"id": 1, "n": 1}], [{"v": "a"}]])
        missed = [(INSERT, ["b"]), {"sql": "DELETE FROM t WHERE 0", "expect_changes": 1}]
        self.fails(
            fairgate.FairgateError, "FAIRGATE_UNEXPECTED_CHANGES", "rolled-back", self.db.batch, missed
        )
        for wrong in [
            INSERT,
            [INSERT],
            [{"sql": INSERT, "expectChanges": 1}],
            [{"sql": INSERT, "expect_changes": -1}],
        ]:
            self.fails(TypeError, None, "not-started", self.db.batch, wrong)
        self.assertEqual((self.db.batch([]), self.values()), ([], ["a"]))

    def test_errors_have_sqlite3s_class_a_code_and_an_outcome(self):
        db = self.db
        db.run("CREATE TABLE c (t REFERENCES t, late REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
        for sql, kind, code in [
            ("INSERT OR FAIL INTO t (v) VALUES (1), (1)", sqlite3.IntegrityError, "SQLITE_CONSTRAINT_UNIQUE"),
            (
                "INSERT OR ROLLBACK INTO t (v) VALUES (1), (1)",
                sqlite3.IntegrityError,
                "SQLITE_CONSTRAINT_UNIQUE",
            ),
            ("INSERT INTO c (t) VALUES (9)", sqlite3.IntegrityError, "SQLITE_CONSTRAINT_FOREIGNKEY"),
            ("INSERT INTO c (late) VALUES (9)", sqlite3.IntegrityError, "SQLITE_CONSTRAINT_FOREIGNKEY"),
            ("INSERT INTO missing VALUES (1)", sqlite3.OperationalError, "SQLITE_ERROR"),
        ]:
            error = pickle.loads(pickle.dumps(self.fails(kind, code, "rolled-back", db.run, sql)))
            self.assertEqual((error.code, fairgate.is_overload(error)), (code, False))
        self.fails(sqlite3.OperationalError, "SQLITE_ERROR", "not-started", db.get, "SELECT * FROM missing")
        self.assertEqual(self.values(), [])
        self.assertEqual(self.open(foreign_keys=False).run("INSERT INTO c (t) VALUES (9)").changes, 1)

    def test_what_would_outlive_a_call_is_refused(self):
        for sql in [
            "BEGIN",
            "ATTACH ':memory:' AS a",
            "PRAGMA foreign_keys = OFF",
            "CREATE TEMP TABLE a (b)",
            "CREATE TABLE IF NOT EXISTS temp.a (b)",
            "SELECT last_insert_rowid()",
            "VACUUM INTO 'relative.db'",
        ]:
            self.fails(fairgate.FairgateError, "FAIRGATE_UNSUPPORTED", "not-started", self.db.run, sql)
        self.assertEqual(self.db.get("PRAGMA journal_mode = WAL"), {"journal_mode": "wal"})
        self.db.run("CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT ';'; SELECT 'end'; END;")

    def test_a_read_sees_a_change_of_schema(self):
        for count in (2, 3):
            self.assertEqual(len(self.db.all("PRAGMA table_info(t)")), count)
            self.db.run(f"ALTER TABLE t ADD COLUMN c{count}")

    def test_a_timeout_stores_nothing_and_reads_do_not_wait(self):
        holder = self.spawn_holder()
        code = "FAIRGATE_ACQUIRE_TIMEOUT"
        error = self.fails(
            fairgate.FairgateError, code, "not-started", self.db.run, INSERT, [1], acquire_timeout_ms=50
        )
        self.assertRegex(str(error), "raise acquire_timeout_ms")
        if sys.platform == "linux":
            self.assertIn(f"pid {holder.pid} ", str(error))
        self.assertTrue(fairgate.is_overload(pickle.loads(pickle.dumps(error))))
        self.assertEqual(self.db.all("SELECT * FROM t"), [])
        self.output(holder)
        self.assertEqual(self.values(), ["holder"])

    def test_threads_share_a_handle(self):
        def work(n):
            return [self.db.get(f"{INSERT} RETURNING v", [n + i])["v"] for i in range(20)]

        threads = {n: Background(lambda n=n: work(n)) for n in range(0, 160, 20)}
        for n, thread in threads.items():
            self.assertEqual(thread.result(), list(range(n, n + 20)))
        self.assertCountEqual(self.values(), range(160))

    def test_forked_children_use_their_parents_handle(self):
        work = """
            import sys, fairgate
            db = fairgate.open(sys.argv[1], exactly_once=True)
            db.run("DELETE FROM t")
            db.get("SELECT * FROM t")
            def work(index):
                for value in range(index * 10, index * 10 + 10):
                    assert db.get("INSERT INTO t (v) VALUES (?) RETURNING v", [value]) == {"v": value}
                    assert db.get("SELECT v FROM t WHERE v = ?", [value])
                db.close()
        """
        self.output(self.spawn(crowd(4, work)))
        self.assertCountEqual(self.values(), range(40))

    def test_after_close_the_one_file_is_complete(self):
        self.db.run(INSERT, [1])
        self.db.get("SELECT * FROM t")
        self.db.close()
        self.fails(fairgate.FairgateError, "FAIRGATE_CLOSED", "not-started", self.db.get, "SELECT 1")
        copy = shutil.copy(self.file, self.folder / "copy.db")
        self.assertEqual(self.stock(copy).execute("SELECT v FROM t").fetchall(), [(1,)])

    def test_a_read_only_handle_only_reads(self):
        db = self.open(readonly=True)
        self.assertEqual(db.all("SELECT * FROM t"), [])
        self.fails(sqlite3.OperationalError, "SQLITE_READONLY", "not-started", db.run, INSERT, [1])

    def test_a_request_past_the_limit_is_refused(self):
        self.fails(
            fairgate.FairgateError,
            "FAIRGATE_TOO_LARGE",
            "not-started",
            self.db.run,
            INSERT,
            [bytes(2**27 + 1)],
        )

    def test_a_file_that_is_no_database_is_named(self):
        file = self.folder / "notes.json"
        file.write_text(json.dumps(list(range(100))))
        self.assertIn(
            str(file), str(self.fails(sqlite3.DatabaseError, "SQLITE_NOTADB", "not-started", self.open, file))
        )


class ThroughTheGate(Contract, Case):
    mode = "gate"
    shares_broker = True

    def test_a_runaway_write_is_stopped(self):
        endless = "INSERT INTO t (v) WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
        code = "FAIRGATE_STATEMENT_TIMEOUT"
        self.fails(fairgate.FairgateError, code, "rolled-back", self.db.run, endless, statement_timeout_ms=50)
        self.assertEqual(self.db.run(INSERT, [1]).changes, 1)


class Direct(Contract, Case):
    mode = "direct"

    def setUp(self):
        self.setenv(FAIRGATE="off")
        super().setUp()

    def test_wrong_options_and_paths_are_named(self):
        for message, file, options in [
            ("synchronous must be", None, {"synchronous": "off"}),
            ("acquire_timeout_ms must be", None, {"acquire_timeout_ms": -1}),
            ("exactly_once must be", None, {"exactly_once": "yes"}),
            ("does not exist", self.folder / "missing/a.db", {}),
            ("it is a folder", self.folder, {}),
            ("creates none", self.folder / "a.db", {"readonly": True}),
            ("^Cannot open a postgres: URL: [^@]*$", "postgres://me:secret@host/db", {}),
        ]:
            self.assertRaisesRegex(fairgate.FairgateError, message, self.open, file, **options)
        self.assertRaisesRegex(
            fairgate.FairgateError, "no option timeout", self.db.run, INSERT, [1], timeout=1
        )

    def test_a_database_in_memory_is_shared_by_threads(self):
        db = self.open(":memory:")
        db.run("CREATE TABLE a (b)")
        Background(lambda: db.run("INSERT INTO a VALUES (1)")).result()
        self.assertEqual(db.all("SELECT * FROM a"), [{"b": 1}])

    def test_a_replaced_file_is_not_written_in_silence(self):
        os.replace(shutil.copy(self.file, self.folder / "new.db"), self.file)
        self.fails(fairgate.FairgateError, "FAIRGATE_CLOSED", "not-started", self.db.run, INSERT, [1])


class Local(Contract, Case):
    mode = "local"

    def open(self, file=None, **options):
        return super().open(file, broker=False, **options)
