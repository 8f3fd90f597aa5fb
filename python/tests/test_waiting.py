"""Waiting for a turn: timeouts and their errors, threads, event loops, signals and forks."""

import asyncio
import os
import signal
import sqlite3
import sys
import time
import unittest
from contextlib import suppress

from support import INSERT, Background, Case, until

import fairgate


class Timeouts(Case):
    def test_a_timeout_is_the_usual_busy_error_and_its_note_names_a_frozen_holder(self):
        conn = self.connect(timeout=0.02)
        holder = self.spawn_holder()
        holder.send_signal(signal.SIGSTOP)
        self.addCleanup(holder.send_signal, signal.SIGCONT)
        for write in [
            lambda: conn.execute(INSERT, [1]),
            lambda: conn.execute(INSERT, [1]),
            lambda: conn.cursor().execute(INSERT, [1]),
            lambda: conn.executemany(INSERT, [[1]]),
            lambda: conn.executescript("DELETE FROM t"),
        ]:
            named = rf"^Waited .*pid {holder.pid} \(python\S* child.py\).*INSERT INTO t .*FAIRGATE_TIMEOUT_MS"
            self.assertRegex(self.busy_note(write), named)
        holder.kill()
        conn.execute("PRAGMA busy_timeout = 60000")
        with conn:
            conn.execute(INSERT, [2])
        self.assertEqual(self.values(), [2])

    def test_the_wait_is_set_by_the_argument_the_pragma_or_the_environment(self):
        self.write("a timeout of 0 needs no wait", timeout=0)
        holder = self.spawn_holder()
        for switch in ("", "off"):
            self.setenv(FAIRGATE=switch, FAIRGATE_TIMEOUT_MS="")
            connections = [self.connect(timeout=0), fairgate.connect(self.file, 0.02), self.connect()]
            self.addCleanup(connections[1].close)
            connections[-1].execute("PRAGMA busy_timeout = 20")
            self.setenv(FAIRGATE_TIMEOUT_MS="20")
            connections += [self.connect(timeout=600), self.connect(), self.connect()]
            connections[-2].execute("PRAGMA busy_timeout = 600000")
            connections[-1].executescript("SELECT 1; PRAGMA busy_timeout = 600000")
            for conn in connections:
                note = self.busy_note(conn.execute, INSERT, [1])
                self.assertRegex(
                    note, f"pid {holder.pid} .*FAIRGATE_TIMEOUT_MS" if sys.platform == "linux" else ""
                )

    @unittest.skipUnless(os.path.exists("/proc/locks"), "only Linux tells who has a lock")
    def test_a_holder_outside_the_gate_is_named(self):
        holder = self.spawn_holder("sqlite3")
        self.assertRegex(self.busy_note(self.write, 1, timeout=0.02), f"pid {holder.pid} .* outside the gate")

    def test_a_stale_snapshot_is_explained(self):
        conn = self.connect(begin="deferred")
        conn.execute("BEGIN")
        conn.execute("SELECT * FROM t").fetchall()
        self.write(1)
        self.assertIn("another writer came between", self.busy_note(conn.execute, INSERT, [2]))

    def test_another_error_has_no_note(self):
        with self.assertRaises(sqlite3.OperationalError) as caught:
            self.connect().execute("DELETE FROM missing")
        self.assertEqual(
            (vars(caught.exception).get("__notes__"), caught.exception.__context__), (None, None)
        )

    def test_without_wal_a_reader_that_writes_does_not_queue_behind_a_commit_that_waits_for_it(self):
        conn = self.connect(timeout=5)
        conn.executescript("PRAGMA journal_mode = DELETE; INSERT INTO t (v) VALUES (1), (2), (3)")
        rows = conn.execute("SELECT v FROM t")
        self.assertEqual(rows.fetchone(), (1,))
        writer = Background(lambda: self.write(4, wal=False))
        until(lambda: os.path.exists(f"{self.file}-journal"))
        self.assertIn("Fetch all rows", self.busy_note(conn.execute, INSERT, [5]))
        self.assertEqual(rows.fetchall(), [(2,), (3,)])
        conn.rollback()
        writer.result()
        self.assertEqual(self.values(), [1, 2, 3, 4])


class Threads(Case):
    def test_it_waits_if_another_thread_may_commit_for_it(self):
        self.make_queue()
        handed_over = self.connect(check_same_thread=False)
        handed_over.execute(INSERT, [1])
        committer = Background(lambda: (self.until_waiting(1), handed_over.commit()))
        self.write(2)
        committer.result()
        self.assertEqual(self.values(), [1, 2])

    def test_threads_may_share_one_connection(self):
        conn = self.connect(check_same_thread=False, isolation_level=None, cached_statements=0)
        conn.execute("PRAGMA synchronous = OFF")
        # Texts of their own, since sqlite3's statements are not safe to share between threads.
        threads = [
            Background(lambda n=n: [conn.execute(f"{INSERT} -- {n}", [n * 50 + i]) for i in range(50)])
            for n in range(4)
        ]
        for thread in threads:
            thread.result()
        self.assertEqual(sorted(self.values()), list(range(200)))
        self.assertIsNone(self.holder())

    def test_a_shared_connection_gives_text_while_another_thread_fails_to_write(self):
        conn = self.connect(check_same_thread=False, isolation_level=None, cached_statements=0)
        conn.execute("PRAGMA synchronous = OFF")
        conn.execute(INSERT, ["text"])

        def fail():
            for _ in range(1000):
                # sqlite3 itself may garble an error on a shared connection.
                with suppress(Exception):
                    conn.execute(INSERT, ["text"])

        writer = Background(fail)
        kinds = set()
        while writer.is_alive() or not kinds:
            kinds.add(type(conn.execute("SELECT 'text'").fetchone()[0]))
        writer.result()
        self.assertEqual(kinds, {str})

    def test_a_new_connection_does_not_wait_for_one_that_has_moved_to_a_waiting_thread(self):
        pooled = self.connect(check_same_thread=False, isolation_level=None)
        pooled.execute(INSERT, ["first"])
        holder = self.spawn_holder()
        waiter = Background(lambda: pooled.execute(INSERT, ["pooled"]))
        self.until_waiting(1)
        self.connect().execute("BEGIN")
        self.output(holder)
        waiter.result()
        self.assertEqual(self.values(), ["first", "holder", "pooled"])


class BesideOpen(Case):
    shares_broker = True

    def test_turns_and_open_writes_are_served_in_the_order_asked(self):
        db = self.open()
        holder = self.spawn_holder()
        waiters = []
        for n in range(8):
            waiters.append(Background(lambda n=n: db.run(INSERT, [n]) if n % 3 == 1 else self.write(n)))
            self.until_waiting(n + 1)
        self.output(holder)
        for waiter in waiters:
            waiter.result()
        self.assertEqual(self.values(), ["holder", *range(8)])

    def test_a_handle_opens_and_closes_during_its_threads_own_turn(self):
        conn = self.connect()
        earlier = self.open(acquire_timeout_ms=0)
        conn.execute(INSERT, [1])
        earlier.close()
        conn.commit()
        with conn.exclusive(), fairgate.open(self.file) as db:
            self.assertEqual(db.all("SELECT v FROM t"), [{"v": 1}])

    def test_a_caller_that_blocks_an_event_loop_goes_ahead_of_its_own_process(self):
        db = self.open()
        for name, write in [("turn", self.write), ("open", lambda value: db.run(INSERT, [value]))]:
            holder = self.spawn_holder()
            queued = []
            for n in (1, 2):
                queued.append(Background(lambda n=n: self.write(n)))
                self.until_waiting(n)
            # Those two stand aside, which leaves one.
            releaser = Background(lambda holder=holder: (self.until_waiting(1), self.output(holder)))

            async def block(name=name, write=write):
                write(f"blocking {name}")

            asyncio.run(block())
            for thread in [*queued, releaser]:
                thread.result()
            self.assertEqual(self.values()[:2], ["holder", f"blocking {name}"])
            db.run("DELETE FROM t")


class Signals(Case):
    def test_a_handler_runs_as_soon_as_with_stock_sqlite3_and_only_its_error_ends_the_wait(self):
        # Each takes the 5 s of sqlite3's own timeout, so they run side by side.
        code = """
            import signal, sys, fairgate
            def handler(*_):
                print("handled", flush=True)
                if sys.argv[2] == "raise":
                    raise TimeoutError("the program's own")
            signal.signal(signal.SIGUSR1, handler)
            conn = fairgate.connect(sys.argv[1])
            try:
                with conn:
                    conn.execute("INSERT INTO t (v) VALUES (?)", [sys.argv[2]])
            except TimeoutError as error:
                print(error)
            conn.close()
        """
        holder = self.spawn_holder()
        raises, returns = self.spawn(code, "raise"), self.spawn(code, "return")
        self.until_waiting(2)
        # One that comes between two sleeps is not noticed.
        for _ in range(5):
            raises.send_signal(signal.SIGUSR1)
            returns.send_signal(signal.SIGUSR1)
            time.sleep(0.02)
        self.assertEqual(self.output(raises), "handled\nthe program's own")
        self.assertEqual(returns.stdout.readline(), "handled\n")
        self.until_waiting(1)
        self.output(holder)
        self.output(returns)
        self.assertEqual(self.values(), ["holder", "return"])

    def test_a_handler_that_raises_after_the_wait_for_exclusive_leaves_no_turn_behind(self):
        code = """
            import signal, sys, fairgate
            conn = fairgate.connect(sys.argv[1], timeout=600)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                with conn.exclusive():
                    pass
            except KeyboardInterrupt:
                print("interrupted", flush=True)
                sys.stdin.read()
        """
        holder = self.spawn_holder()
        waiter = self.spawn(code)
        self.until_waiting(1)
        waiter.send_signal(signal.SIGINT)
        self.output(holder)
        self.assertEqual(waiter.stdout.readline(), "interrupted\n")
        self.assertIsNone(self.holder())

    def test_a_handler_that_raises_anywhere_in_a_loop_of_writes_leaves_no_turn_behind(self):
        def alarm(*_):
            raise TimeoutError

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, alarm))
        conn, other = self.connect(), self.connect(timeout=0, check_same_thread=False)
        for each in (conn, other):
            each.execute("PRAGMA synchronous = OFF")
        self.make_queue()
        for number in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, (20 + number) / 1e6)
                while True:
                    conn.execute("REPLACE INTO t VALUES (1, 1)")
                    conn.commit()
            except TimeoutError:
                conn.rollback()
            Background(lambda: other.executescript("DELETE FROM t")).result()


class Forks(Case):
    def test_a_dead_parents_turn_does_not_live_on_in_its_child(self):
        parent = self.spawn("""
            import os, sys, fairgate
            conn = fairgate.connect(sys.argv[1])
            with conn.exclusive():
                if os.fork() == 0:
                    print(flush=True)
                    sys.stdin.read()
                    os._exit(0)
                os.wait()
        """)
        parent.stdout.readline()
        self.assertEqual(self.holder(), parent.pid)
        parent.kill()
        self.write(1)

    def test_a_forked_child_takes_turns_under_its_own_name(self):
        child = self.spawn("""
            import os, sys, fairgate
            def hold(then):
                conn = fairgate.connect(sys.argv[1])
                conn.execute("BEGIN IMMEDIATE")
                then()
                conn.close()
            hold(lambda: None)
            if os.fork() == 0:
                hold(lambda: (print(os.getpid(), flush=True), sys.stdin.read()))
                os._exit(0)
            os.wait()
            hold(lambda: None)
        """)
        pid = int(child.stdout.readline())
        self.assertEqual(self.holder(), pid)
        self.output(child)
