"""How sqlite3's own ways to begin and end a transaction take the turn and give it back."""

import gc
import os
import sqlite3
import sys
import unittest
import warnings
import weakref

from support import INSERT, Background, Case

import fairgate


class Transactions:
    """These hold in direct mode too, where the lock stands in for the turn."""

    def assertHeld(self):
        self.assertTrue(self.is_locked())

    def assertFree(self):
        self.assertFalse(self.is_locked())
        Background(lambda: self.write(os.urandom(8), timeout=0)).result()

    def test_with_commits(self):
        with self.connect() as conn:
            conn.execute(INSERT, [1])
        self.assertEqual(self.values(), [1])

    def test_an_implicit_transaction_holds_the_turn_under_every_isolation_level(self):
        for level in ["", "DEFERRED", "IMMEDIATE", "EXCLUSIVE"]:
            conn = self.connect(isolation_level=level)
            conn.execute(INSERT, [level])
            self.assertHeld()
            self.assertEqual(conn.isolation_level, level)
            conn.commit()
            self.assertFree()

    def test_a_plain_begin_has_the_lock_from_its_first_read(self):
        conn = self.connect()
        for begin in ["BEGIN", "begin deferred transaction;", "/**/BEGIN TRANSACTION", "SAVEPOINT a"]:
            for run in (conn.execute, conn.executescript):
                run(begin)
                conn.execute("SELECT * FROM t").fetchall()
                self.assertHeld()
                conn.rollback()
                self.assertFree()

    def test_a_script_that_reads_and_then_writes_has_the_lock_for_both(self):
        conn, locked = self.connect(), []
        conn.create_function("look", 0, lambda: locked.append(self.is_locked()))
        conn.executescript("BEGIN; SELECT count(*), look() FROM t; DELETE FROM t; COMMIT")
        self.assertEqual(locked, [True])

    def test_begin_deferred_waits_for_the_first_write(self):
        by_option = self.connect(begin="deferred")
        self.setenv(FAIRGATE_BEGIN="deferred")
        for conn in (by_option, self.connect()):
            conn.execute("BEGIN")
            conn.execute("SELECT * FROM t").fetchall()
            self.assertFalse(self.is_locked())
            conn.execute(INSERT, [1])
            self.assertHeld()
            conn.rollback()

    def test_begin_takes_no_turn_under_query_only(self):
        conn = self.connect()
        conn.execute("PRAGMA query_only = ON")
        conn.execute("BEGIN")
        conn.execute("SELECT * FROM t").fetchall()
        self.assertFree()
        conn.rollback()
        conn.execute("PRAGMA query_only = OFF")
        conn.execute("BEGIN")
        conn.execute("SELECT * FROM t").fetchall()
        self.assertHeld()

    def test_two_connections_of_one_thread_both_read(self):
        self.write(1)
        first, second = self.connect(), self.connect()
        for conn in (first, second):
            conn.execute("BEGIN")
            self.assertEqual(conn.execute("SELECT v FROM t").fetchall(), [(1,)])

    def test_a_transaction_reads_on_when_its_wait_runs_out(self):
        self.spawn_holder()
        conn = self.connect(timeout=0.02)
        conn.execute("BEGIN")
        self.assertEqual(conn.execute("SELECT v FROM t").fetchall(), [])

    def test_a_transaction_reads_an_attached_file_that_another_process_is_writing(self):
        self.spawn_holder()
        conn = self.connect(self.folder / "main.db", timeout=600)
        conn.execute("ATTACH ? AS other", [self.file])
        for run in (conn.execute, conn.executescript):
            run("BEGIN")
            self.assertEqual(conn.execute("SELECT v FROM other.t").fetchall(), [])
            conn.rollback()
        conn.executescript("BEGIN; CREATE TABLE a AS SELECT * FROM other.t; COMMIT")

    def test_every_end_of_a_transaction_gives_the_turn_back(self):
        def leave_block(conn, error):
            with self.assertRaises(error), conn:
                raise error

        def fail(conn):
            conn.execute("INSERT OR ROLLBACK INTO t (v) VALUES (?)", ["twice"])
            with self.assertRaises(sqlite3.IntegrityError):
                conn.execute("INSERT OR ROLLBACK INTO t (v) VALUES (?)", ["twice"])

        for number, end in enumerate(
            [
                lambda conn: conn.commit(),
                lambda conn: conn.rollback(),
                lambda conn: conn.close(),
                lambda conn: conn.execute("END"),
                lambda conn: conn.cursor().execute("ROLLBACK"),
                lambda conn: conn.executescript("SELECT 1"),
                lambda conn: conn.__exit__(None, None, None),
                lambda conn: leave_block(conn, KeyError),
                lambda conn: setattr(conn, "isolation_level", None),
                fail,
            ]
        ):
            with self.subTest(number):
                conn = self.connect()
                conn.execute(INSERT, [number])
                self.assertHeld()
                end(conn)
                self.assertFree()

    def test_a_commit_that_fails_keeps_the_turn(self):
        conn = self.connect()
        conn.executescript(
            "PRAGMA foreign_keys = ON; CREATE TABLE c (t REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
        )
        conn.execute("INSERT INTO c VALUES (9)")
        self.assertRaises(sqlite3.IntegrityError, conn.commit)
        self.assertHeld()

    def test_a_write_that_never_ran_keeps_no_turn(self):
        conn = self.connect()
        for sql, values in [(INSERT, [object()]), (INSERT, [2**64]), ("INSERT INTO missing VALUES (1)", [])]:
            self.assertRaises((sqlite3.Error, OverflowError), conn.execute, sql, values)
            self.assertFree()
        conn.executemany(INSERT, [])
        self.assertFree()

    def test_collecting_the_connection_gives_the_turn_back(self):
        warnings.simplefilter("ignore", ResourceWarning)
        fairgate.connect(self.file).execute(INSERT, [1])
        gc.collect()
        self.assertFree()

    def test_a_busy_error_leaves_no_cycle_that_would_keep_a_cursor_open(self):
        gc.disable()
        self.addCleanup(gc.enable)
        self.spawn_holder()
        cursor = self.connect(timeout=0).cursor()
        try:
            cursor.execute(INSERT, [1])
        except sqlite3.OperationalError:
            reference, cursor = weakref.ref(cursor), None
        self.assertIsNone(reference())

    def test_closing_from_the_wrong_thread_keeps_the_turn(self):
        conn = self.connect()
        conn.execute(INSERT, [1])
        self.assertRaises(sqlite3.ProgrammingError, Background(conn.close).result)
        self.assertHeld()

    def test_returning_holds_the_turn_until_its_cursor_ends(self):
        conn = self.connect(isolation_level=None)
        conn.executemany(INSERT, [[1], [2], [3]])
        for end in [list, sqlite3.Cursor.close, lambda cursor: None]:
            cursor = conn.execute("UPDATE t SET v = v RETURNING v")
            self.assertHeld()
            end(cursor)
            del cursor
            self.assertFree()

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit is new in 3.12")
    def test_with_autocommit_off_the_turn_lasts_from_the_first_statement_to_the_commit(self):
        conn = self.connect(autocommit=False)
        for end in [conn.commit, conn.rollback, lambda: conn.__exit__(None, None, None)]:
            for first in ["SELECT * FROM t", "DELETE FROM t"]:
                self.assertFree()
                conn.execute(first).fetchall()
                self.assertHeld()
                end()
                self.assertTrue(conn.in_transaction)
        conn.execute(INSERT, [1])
        conn.autocommit = True
        self.assertFree()
        self.assertIn(1, self.values())

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit is new in 3.12")
    def test_with_autocommit_off_two_connections_of_one_thread_both_read(self):
        for conn in (self.connect(autocommit=False), self.connect(autocommit=False)):
            self.assertEqual(conn.execute("SELECT v FROM t").fetchall(), [])
            self.assertHeld()

    def test_a_thread_that_would_wait_for_itself_is_told_at_once(self):
        db = self.open()
        conn = self.connect()
        conn.execute(INSERT, [1])
        self.assertIn("wait for itself", self.busy_note(self.write, 2, timeout=600))
        conn.commit()
        self.connect(check_same_thread=False).execute(INSERT, [2])
        with self.assertRaises(fairgate.FairgateError) as caught:
            db.run(INSERT, [3])
        self.assertEqual(caught.exception.code, "FAIRGATE_SELF_DEADLOCK")

    def enter_exclusive_elsewhere(self):
        def enter():
            conn = fairgate.connect(self.file, timeout=0.02)
            try:
                with conn.exclusive():
                    return True
            finally:
                conn.close()

        return Background(enter).result()

    def test_exclusive_keeps_out_another_until_the_outermost_block_ends(self):
        conn = self.connect()
        with self.assertRaises(KeyError), conn.exclusive():
            for value in (1, 2):
                with conn.exclusive(), conn:
                    conn.execute(INSERT, [value])
                self.assertRegex(
                    self.busy_note(self.enter_exclusive_elsewhere), "^Waited .*FAIRGATE_TIMEOUT_MS"
                )
            raise KeyError
        self.assertTrue(self.enter_exclusive_elsewhere())

    def test_exclusive_waits_for_a_writer_and_commits_nothing(self):
        conn = self.connect()
        with conn.exclusive():
            conn.execute(INSERT, [1])
        self.assertHeld()
        self.busy_note(self.enter_exclusive_elsewhere)
        conn.commit()
        with conn.exclusive():
            conn.close()
        self.assertTrue(self.enter_exclusive_elsewhere())

    def test_the_threads_other_connections_share_its_exclusive(self):
        conn, other = self.connect(), self.connect()
        with conn.exclusive():
            with other.exclusive(), other:
                other.execute(INSERT, [1])
                self.assertIn("itself", self.busy_note(conn.execute, INSERT, [0]))
            with conn:
                conn.execute(INSERT, [2])
                self.assertIn("itself", self.busy_note(other.execute, INSERT, [0]))
            self.busy_note(self.enter_exclusive_elsewhere)
        self.assertEqual(self.values(), [1, 2])


class Gated(Transactions, Case):
    def test_exclusive_holds_one_turn_across_transactions(self):
        conn = self.connect()
        with conn.exclusive():
            waiter = Background(lambda: self.write("waiter"))
            for value in (1, 2):
                self.until_waiting(1)
                with conn:
                    conn.execute(INSERT, [value])
        waiter.result()
        self.assertEqual(self.values(), [1, 2, "waiter"])

    @unittest.skipIf(sys.version_info < (3, 11), "blobopen is new in 3.11")
    def test_a_blob_that_is_written_waits_for_its_turn(self):
        conn = self.connect(check_same_thread=False)
        conn.executescript("CREATE TABLE b (a); INSERT INTO b VALUES (zeroblob(2))")
        holder = self.spawn_holder()
        opener = Background(lambda: conn.blobopen("b", "a", 1))
        self.until_waiting(1)
        self.output(holder)
        with opener.result():
            self.assertHeld()
        self.assertFree()


class Direct(Transactions, Case):
    def setUp(self):
        self.setenv(FAIRGATE="off")
        super().setUp()
