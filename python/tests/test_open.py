"""`fairgate.open`: what is Python's own, in each mode. The rest is in test/conformance/open."""

import datetime
import enum
import gc
import json
import math
import os
import pickle
import shutil
import sqlite3
from contextlib import suppress

from support import Background, Case, crowd, until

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
        self.assertEqual(self.values(), [])

    def test_a_batch_takes_tuples(self):
        results = self.db.batch([(INSERT, ("a",)), ("SELECT v FROM t",)])
        self.assertEqual([result.rows for result in results], [[], [{"v": "a"}]])

    def test_errors_can_be_pickled(self):
        error = self.fails(
            sqlite3.IntegrityError,
            "SQLITE_MISMATCH",
            "rolled-back",
            self.db.run,
            "INSERT INTO t (id) VALUES ('a')",
        )
        self.assertEqual(vars(pickle.loads(pickle.dumps(error))), vars(error))
        self.spawn_holder()
        code = "FAIRGATE_ACQUIRE_TIMEOUT"
        error = self.fails(
            fairgate.FairgateError, code, "not-started", self.db.run, INSERT, [1], acquire_timeout_ms=1
        )
        self.assertRegex(str(error), "raise acquire_timeout_ms")
        self.assertTrue(fairgate.is_overload(pickle.loads(pickle.dumps(error))))

    def test_a_handle_that_is_dropped_frees_its_descriptors_at_once(self):
        def use():
            db = fairgate.open(self.file, broker=self.mode != "local")
            db.run("REPLACE INTO t VALUES (1, 1)")
            db.get("SELECT * FROM t")
            with suppress(sqlite3.Error):
                db.run("INSERT INTO t VALUES (1, 1)")

        gc.disable()
        self.addCleanup(gc.enable)
        use()
        before = len(os.listdir("/dev/fd"))
        for _ in range(20):
            use()
        self.assertLessEqual(len(os.listdir("/dev/fd")), before)

    def test_past_max_waiting_a_call_is_refused_and_those_that_wait_still_run(self):
        db = self.open(max_waiting=1)
        holder = self.spawn_holder()
        waiter = Background(lambda: db.run(INSERT, ["waits"]))
        if self.mode == "direct":
            until(lambda: db._settings.waiting)
        else:
            self.until_waiting(1)
        self.fails(fairgate.FairgateError, "FAIRGATE_QUEUE_FULL", "not-started", db.run, INSERT, ["refused"])
        self.output(holder)
        waiter.result()
        self.assertEqual(self.values(), ["holder", "waits"])

    def test_a_thread_that_would_wait_for_itself_is_told_at_once(self):
        conn = self.connect()
        conn.execute(INSERT, [1])
        self.fails(fairgate.FairgateError, "FAIRGATE_SELF_DEADLOCK", "not-started", self.db.run, INSERT, [2])

    def test_a_child_that_is_forked_while_other_threads_write_can_write(self):
        parent = self.spawn(f"""
            import os, sys, threading, warnings, fairgate
            warnings.simplefilter("ignore", DeprecationWarning)
            db = fairgate.open(sys.argv[1], broker={self.mode != "local"}, synchronous="normal")
            stop = threading.Event()
            def write():
                while not stop.is_set():
                    db.run("REPLACE INTO t VALUES (0, 'thread')")
                    stop.wait(0.001 * (db.mode == "direct"))
            threads = [threading.Thread(target=write) for _ in range(2)]
            for thread in threads: thread.start()
            for number in range(15):
                if os.fork() == 0:
                    db.run("INSERT INTO t (v) VALUES (?)", [number], acquire_timeout_ms=10_000)
                    os._exit(0)
                os.wait()
            stop.set()
        """)
        self.output(parent)
        self.assertEqual([value for value in self.values() if value != "thread"], list(range(15)))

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
            db = fairgate.open(sys.argv[1], exactly_once=True, broker=sys.argv[2] != "local")
            db.run("DELETE FROM t")
            db.get("SELECT * FROM t")
            def work(index):
                for value in range(index * 10, index * 10 + 10):
                    assert db.get("INSERT INTO t (v) VALUES (?) RETURNING v", [value]) == {"v": value}
                    assert db.get("SELECT v FROM t WHERE v = ?", [value])
                db.close()
        """
        self.output(self.spawn(crowd(4, work), self.mode))
        self.assertCountEqual(self.values(), range(40))

    def test_after_close_the_one_file_is_complete(self):
        self.db.run(INSERT, [1])
        self.db.get("SELECT * FROM t")
        self.db.close()
        self.fails(fairgate.FairgateError, "FAIRGATE_CLOSED", "not-started", self.db.get, "SELECT 1")
        copy = shutil.copy(self.file, self.folder / "copy.db")
        self.assertEqual(self.stock(copy).execute("SELECT v FROM t").fetchall(), [(1,)])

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

    def test_a_database_in_memory_is_local_too_and_stops_a_runaway_write(self):
        db = self.open(":memory:")
        endless = "CREATE TABLE a AS WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
        code = "FAIRGATE_STATEMENT_TIMEOUT"
        self.fails(fairgate.FairgateError, code, "rolled-back", db.run, endless, statement_timeout_ms=10)
        self.assertEqual(db.mode, "local")

    def test_it_starts_no_process_and_makes_no_folder(self):
        self.without_node()
        self.open().run(INSERT, [1])
        self.assertFalse(os.path.exists(f"{self.file}-gate"))

    def test_without_the_library_it_warns_and_runs_in_direct_mode_unless_that_is_forbidden(self):
        child = self.spawn(
            """
            import sys, warnings, fairgate
            warnings.showwarning = lambda message, *_: print(message)
            print(fairgate.open(sys.argv[1], broker=False).mode)
            try:
                fairgate.open(sys.argv[1], broker=False, fallback=False)
            except fairgate.FairgateError as error:
                print(error.code)
            """,
            env={"FAIRGATE_EXTENSION": "/missing.so"},
        )
        self.assertRegex(self.output(child), "^Writes .*missing.so.*\ndirect\nFAIRGATE_CONFIG$")

    def test_vacuum_is_stopped_at_the_statement_timeout(self):
        numbers = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 200000) SELECT i FROM n"
        self.db.run(f"INSERT INTO t (v) {numbers}")
        code = "FAIRGATE_STATEMENT_TIMEOUT"
        self.fails(fairgate.FairgateError, code, "rolled-back", self.db.run, "VACUUM", statement_timeout_ms=1)
        self.assertIsNone(self.holder())
