"""The switch to WAL, which the loader makes before the first write."""

import os
import sqlite3
import sys
import time
import unittest
from unittest import mock

from support import INSERT, Background, Case, crowd, journal_mode, until

import fairgate
from fairgate._gate import runtime_dir


class Switch(Case):
    def setUp(self):
        super().setUp()
        self.old = str(self.folder / "old.db")
        self.stock(self.old).executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE t (id INTEGER PRIMARY KEY, v);"
            "INSERT INTO t (v) VALUES (1), (2), (3)"
        )

    def created(self, script="", **options):
        conn = self.connect(str(self.folder / f"{len(os.listdir(self.folder))}.db"), **options)
        conn.executescript(f"{script}; CREATE TABLE a (b)")
        return conn

    def test_the_first_write_switches_to_wal_at_full_durability(self):
        conn = self.created()
        self.assertEqual(journal_mode(conn), "wal")
        self.assertEqual(conn.execute("PRAGMA synchronous").fetchone(), (2,))

    def test_each_kind_of_write_or_transaction_switches_and_no_read_does(self):
        for number, (sql, mode) in enumerate(
            [
                ("SELECT 1", "delete"),
                ("/* insert */ VALUES (1)", "delete"),
                ("WITH a AS (SELECT 'insert') SELECT * FROM a", "delete"),
                ("EXPLAIN CREATE TABLE a (b)", "delete"),
                ("PRAGMA user_version", "delete"),
                ("CREATE TEMP TABLE a (b)", "delete"),
                ("", "delete"),
                ("\ufeff -- select\n create TABLE a (b)", "wal"),
                ("PRAGMA user_version = 3", "wal"),
                ("begin deferred transaction;", "wal"),
                ("BEGIN EXCLUSIVE", "wal"),
                ("SAVEPOINT a", "wal"),
            ]
        ):
            for method in ("execute", "executescript"):
                conn = self.connect(self.folder / f"{method}{number}.db")
                getattr(conn, method)(sql)
                self.assertEqual(journal_mode(conn), mode, sql)
        conn = self.connect(self.old)
        conn.cursor().executemany(INSERT, [[4]])
        self.assertEqual(journal_mode(conn), "wal")

    def test_it_keeps_full_durability_where_wal_would_lower_it(self):
        self.enter(mock.patch("fairgate._dropin.wal._lowers_synchronous", True))
        first, second, chosen = self.connect(), self.connect(), self.connect()
        # As such a build of SQLite would, unseen.
        sqlite3.Cursor(second).execute("PRAGMA synchronous = NORMAL")
        chosen.execute("PRAGMA synchronous = NORMAL")
        for conn, level in [(second, 2), (chosen, 1)]:
            with first.exclusive(), conn:
                conn.execute(INSERT, [level])
            self.assertEqual(conn.execute("PRAGMA synchronous").fetchone(), (level,))

    def test_the_programs_own_settings_stand(self):
        self.assertEqual(journal_mode(self.created(wal=False)), "delete")
        self.assertEqual(journal_mode(self.created("PRAGMA journal_mode = TRUNCATE")), "truncate")
        conn = self.created("PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF")
        names = ["page_size", "auto_vacuum", "synchronous", "journal_mode"]
        self.assertEqual(
            [conn.execute(f"PRAGMA {name}").fetchone()[0] for name in names], [8192, 1, 0, "wal"]
        )
        self.setenv(FAIRGATE_WAL="0")
        self.assertEqual(journal_mode(self.created()), "delete")

    def test_a_new_page_size_takes_effect_in_a_vacuum(self):
        conn = self.connect(self.old)
        conn.execute("PRAGMA page_size = 8192")
        conn.execute("VACUUM")
        self.assertEqual(conn.execute("PRAGMA page_size").fetchone(), (8192,))

    def test_a_connection_that_may_not_write_switches_nothing(self):
        only_queries = self.connect(self.old)
        only_queries.execute("PRAGMA query_only = ON")
        for conn in (only_queries, self.connect(f"file:{self.old}?mode=ro", uri=True)):
            conn.execute("BEGIN")
            self.assertEqual(journal_mode(conn), "delete")
            conn.rollback()

    def test_a_connection_that_has_attached_a_file_keeps_its_atomic_commit(self):
        attach = f"ATTACH '{self.folder}/other.db' AS other"
        for run in [
            lambda conn: conn.execute(attach),
            lambda conn: sqlite3.Cursor(conn).execute(attach),
            lambda conn: conn.executescript(f"{attach}; DELETE FROM t"),
            lambda conn: conn.executescript(f"DELETE FROM t; {attach}"),
        ]:
            with self.connect(self.old) as conn:
                run(conn)
                conn.execute(INSERT, [4])
            self.assertEqual(journal_mode(conn), "delete")
        conn = self.connect(self.old)
        conn.executescript("ATTACH ':memory:' AS other; DELETE FROM t")
        self.assertEqual(journal_mode(conn), "wal")

    def test_it_does_not_wait_for_the_threads_own_reader_and_comes_with_a_later_write(self):
        for forced in ("", "600000"):
            self.setenv(FAIRGATE_TIMEOUT_MS=forced)
            self.enter(mock.patch("fairgate._dropin.wal._FIRST_SWITCH_MS", 600_000))
            self.stock(self.old).execute("PRAGMA journal_mode = DELETE")
            reader, writer = self.connect(self.old), self.connect(self.old)
            rows = reader.execute("SELECT v FROM t")
            writer.execute(INSERT, [4])
            self.assertEqual(journal_mode(writer), "delete")
            self.assertEqual(writer.execute("PRAGMA busy_timeout").fetchone(), (int(forced or 60_000),))
            rows.close()
            writer.commit()
            with writer:
                writer.execute(INSERT, [5])
            self.assertEqual(journal_mode(writer), "wal")
            self.doCleanups()

    def test_a_long_reader_elsewhere_holds_up_only_the_first_transaction_and_briefly(self):
        self.enter(mock.patch("fairgate._dropin.wal._FIRST_SWITCH_MS", 100))
        self.enter(self.stock(self.old)).executescript("BEGIN; SELECT * FROM t")
        conn = self.connect(self.old)
        began = time.monotonic()
        conn.execute("BEGIN")
        self.assertEqual(conn.execute("SELECT count(*) FROM t").fetchone(), (3,))
        self.assertLess(time.monotonic() - began, 30)

    def test_it_disturbs_neither_a_cursor_nor_deferred_keys(self):
        self.stock(self.old).execute("CREATE TABLE c (t REFERENCES t)")
        conn = self.connect(self.old, isolation_level=None)
        conn.execute("PRAGMA foreign_keys = ON")
        for (value,) in conn.execute("SELECT id FROM t"):
            conn.execute("INSERT INTO c VALUES (?)", [value])
        conn.execute("PRAGMA defer_foreign_keys = ON")
        conn.execute("BEGIN")
        conn.execute("INSERT INTO c VALUES (4)")
        conn.execute(INSERT, [4])
        conn.commit()
        self.assertEqual(conn.execute("SELECT t FROM c").fetchall(), [(1,), (2,), (3,), (4,)])

    def test_callbacks_see_only_the_programs_statements(self):
        conn, seen = self.connect(self.old), []
        conn.set_trace_callback(seen.append)
        conn.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_PRAGMA))
        conn.execute("DELETE FROM t")
        conn.commit()
        self.assertEqual([sql.strip() for sql in seen], ["BEGIN", "DELETE FROM t", "COMMIT"])
        self.assertRaises(sqlite3.DatabaseError, conn.execute, "PRAGMA busy_timeout")
        self.assertEqual(journal_mode(self.stock(self.old)), "wal")

    def test_factories_see_only_the_programs_rows_and_are_never_swapped(self):
        class Watched(sqlite3.Connection):
            def __setattr__(self, name, value):
                assert name != "text_factory"
                super().__setattr__(name, value)

        for encoding in ("UTF-8", "UTF-16be"):
            file, seen = self.folder / f"{encoding}.db", []
            conn = self.connect(file, factory=Watched)
            conn.row_factory = lambda cursor, row: {"row": row}
            sqlite3.Connection.text_factory.__set__(conn, lambda text, seen=seen: seen.append(text) or 0)
            conn.execute(f"PRAGMA encoding = '{encoding}'")
            conn.execute("CREATE TABLE a AS SELECT 'b' AS b")
            self.assertEqual(conn.execute("SELECT b FROM a").fetchall(), [{"row": (0,)}])
            self.assertEqual((seen, journal_mode(self.stock(file))), ([b"b"], "wal"))
            self.assertEqual(self.stock(file).execute("PRAGMA encoding").fetchone(), (encoding,))

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit is new in 3.12")
    def test_it_comes_before_the_first_statement_when_autocommit_is_off(self):
        self.connect().execute("SELECT 1")
        by_argument, by_attribute = (
            self.connect(self.old, autocommit=False),
            self.connect(self.folder / "new.db"),
        )
        by_attribute.autocommit = False
        for conn in (by_argument, by_attribute):
            conn.execute("SELECT 1")
            conn.execute("CREATE TABLE a (b)")
            conn.rollback()
            self.assertEqual(journal_mode(conn), "wal")
            self.assertEqual(conn.execute("SELECT * FROM sqlite_master WHERE name = 'a'").fetchall(), [])

    @unittest.skipUnless(hasattr(sqlite3.Connection, "serialize"), "serialize is new in 3.11")
    def test_a_serialized_image_can_be_deserialized(self):
        copy = self.connect(self.folder / "copy.db")
        copy.deserialize(self.created().serialize())
        with copy:
            copy.execute("INSERT INTO a VALUES (1)")
        self.assertEqual(copy.execute("SELECT b FROM a").fetchall(), [(1,)])

    def test_processes_that_race_on_a_new_file_see_no_error(self):
        work = """
            import sys, fairgate
            def work(index):
                for number in range(3):
                    conn = fairgate.connect(f"new{number}.db")
                    if index % 2:
                        assert conn.execute("PRAGMA journal_mode = WAL").fetchall() == [("wal",)]
                    conn.execute("CREATE TABLE IF NOT EXISTS a (b)")
                    with conn:
                        conn.execute("INSERT INTO a VALUES (1)")
                    conn.close()
        """
        self.output(self.spawn(crowd(12, work)))
        for number in range(3):
            conn = self.stock(self.folder / f"new{number}.db")
            self.assertEqual((journal_mode(conn), *conn.execute("SELECT count(*) FROM a")), ("wal", (12,)))

    def test_the_programs_own_switch_waits_out_a_writer(self):
        writer = self.stock(self.old, check_same_thread=False)
        writer.executescript("CREATE TABLE a (b); BEGIN IMMEDIATE")
        conn = self.connect(self.old)
        tries = []
        conn.set_trace_callback(tries.append)
        Background(lambda: (until(lambda: tries[1:] or os.path.exists(f"{self.old}-queue")), writer.commit()))
        self.assertEqual(conn.execute("PRAGMA journal_mode = WAL").fetchall(), [("wal",)])

    def test_a_network_file_system_keeps_its_journal_and_warns(self):
        device = os.stat(self.folder).st_dev
        mounts = self.folder / "mountinfo"
        mounts.write_text(
            f"36 35 {os.major(device)}:{os.minor(device)} / /mnt rw shared:1 - nfs4 host:/ rw\n"
        )
        self.enter(mock.patch.object(runtime_dir, "MOUNTS", mounts))
        with self.assertWarnsRegex(fairgate.FairgateWarning, "on NFS"):
            self.assertEqual(journal_mode(self.created()), "delete")
        with self.assertWarnsRegex(fairgate.FairgateWarning, "on NFS"):
            db = self.open(self.folder / "opened.db")
        self.assertEqual((db.mode, db.get("PRAGMA journal_mode")), ("direct", {"journal_mode": "delete"}))


class SwitchInDirectMode(Switch):
    def setUp(self):
        self.setenv(FAIRGATE="off")
        super().setUp()

    test_a_network_file_system_keeps_its_journal_and_warns = None
