"""A signal handler may raise at any point of any call. It must leave no lock or turn held."""

import dis
import gc
import itertools
import os
import random
import signal
import sqlite3
import sys
import time
import traceback
from contextlib import ExitStack, suppress

from support import INSERT, Background, Case, until

import fairgate
from fairgate import _native

PACKAGE = os.path.dirname(fairgate.__file__)
RETURNING = "INSERT INTO t (v) VALUES (?), (random()), (random()) RETURNING v"
# SIGNALS=all raises at each instruction in every test, where most take each line, and sends more signals.
THOROUGH = os.environ.get("SIGNALS") == "all"
REAL_SIGNALS = 1500 if THOROUGH else 100
# No handler runs before these, and an error there corrupts the interpreter's stack.
UNSAFE_OPCODES = {dis.opmap.get("POP_EXCEPT"), dis.opmap.get("PUSH_EXC_INFO")}


def raise_at(count, call, event):
    """Gives the error that was raised at the count-th instruction or line, or None if there are fewer.

    It is an OSError, as that of many an alarm is, so it must not be taken for the system's.
    """
    error = TimeoutError("timed out")
    event = "opcode" if THOROUGH else event
    seen, stacks = set(), {}

    def trace(frame, *_):
        if not frame.f_code.co_filename.startswith((PACKAGE, __file__)):
            return None
        caller = frame.f_back
        callers = stacks[id(frame)] = hash(
            (stacks.get(id(caller)), caller.f_lasti, frame.f_code.co_firstlineno)
        )

        def step(frame, kind, _):
            if kind == event and frame.f_code.co_code[frame.f_lasti] not in UNSAFE_OPCODES:
                # A loop's later rounds add nothing.
                seen.add((callers, frame.f_lasti))
                if len(seen) > count:
                    raise error
            return step

        frame.f_trace = step
        frame.f_trace_opcodes = event == "opcode"
        return step

    def traced():
        # An error from a tracer, as an `except` ends, leaves the old error "being handled" for good.
        # A generator has its own record of that, so later tests do not inherit it.
        try:
            sys.settrace(trace)
            call()
        finally:
            sys.settrace(None)
        yield

    # Python 3.12 reports instructions only if some frame has asked for them before.
    sys._getframe().f_trace_opcodes = True
    try:
        # Python ignores an error in a destructor.
        gc.disable()
        next(traced())
    except TimeoutError:
        return error
    finally:
        gc.enable()
    assert len(seen) <= count, (
        f"the handler's error was swallowed: {traceback.format_tb(error.__traceback__)}"
    )
    return None


class Interrupted(Case):
    def setUp(self):
        super().setUp()
        self.make_queue()
        self.rival = self.stock(isolation_level=None, timeout=0)
        self.rival.execute("PRAGMA synchronous = OFF")
        self.rival.execute("INSERT INTO t (v) VALUES ('a'), ('b'), ('c')")
        self.numbers = itertools.count()

    def assert_free(self):
        self.assertFalse(_native.holding(self.file))
        self.rival.execute("REPLACE INTO t VALUES (1, random())")
        # A snapshot that is still open would keep that out of the file.
        until(lambda: self.rival.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()[0] == 0)

    def everywhere(self, call, check, event="line"):
        """`check` runs while the error, and so every frame of its traceback, is still alive."""
        call()
        for count in itertools.count():
            error = raise_at(count, call, event)
            if error is None:
                break
            try:
                check(error)
            except Exception as failure:
                raise failure from error
        self.assertGreater(count, 10)
        self.assertIsNone(sys.exc_info()[1])

    def at_random(self, call, check):
        def alarm(*_):
            raise TimeoutError

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, alarm))
        delays = random.Random(1)
        for _ in range(REAL_SIGNALS):
            try:
                # Python ignores an error in a destructor, and then there is another.
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(10e-6, 500e-6), 0.5)
                while True:
                    call()
            except TimeoutError as error:
                signal.setitimer(signal.ITIMER_REAL, 0)
                check(error)


class Handle:
    def setUp(self):
        super().setUp()
        self.db = self.handle()
        self.value = None

    def handle(self):
        db = fairgate.open(self.file, synchronous="normal", **self.options)
        self.addCleanup(self.close_elsewhere, db)
        return db

    def close_elsewhere(self, db):
        self.assertEqual(Background(lambda: db.close() or "closed").result(), "closed")

    def write_next(self):
        self.value = next(self.numbers)
        self.assertEqual(self.db.get(RETURNING, [self.value]), {"v": self.value})

    def check_outcome(self, error):
        self.assert_free()
        if getattr(error, "outcome", "unknown") != "unknown":
            self.assertIsNone(self.db.get("SELECT 1 FROM t WHERE v = ?", [self.value]))

    def test_a_write(self):
        self.everywhere(self.write_next, self.check_outcome)

    def test_a_write_that_is_already_failing(self):
        def fail():
            with suppress(sqlite3.IntegrityError):
                self.db.batch([(INSERT, ["new"]), (INSERT, ["b"])])

        self.everywhere(fail, lambda _: self.assert_free())
        self.assertNotIn("new", self.values())

    def test_a_read(self):
        self.everywhere(lambda: self.db.get("SELECT * FROM t"), lambda _: self.assert_free(), "opcode")

    def test_a_checkpoint(self):
        self.everywhere(lambda: self.db.run("PRAGMA wal_checkpoint"), lambda _: self.assert_free())

    def test_opening_and_closing(self):
        opened = []

        def use():
            opened.append(fairgate.open(self.file, **self.options))
            opened[0].get("SELECT * FROM t")
            opened[0].close()
            opened.clear()

        def check(_):
            while opened:
                self.close_elsewhere(opened.pop())
            self.assert_free()

        self.everywhere(use, check)

    def test_real_signals(self):
        self.at_random(lambda: (self.write_next(), self.db.get("SELECT * FROM t")), self.check_outcome)

    def test_a_handler_may_close_the_handle_whose_call_it_has_interrupted(self):
        holder = self.spawn_holder()
        child = self.spawn(f"""
            import signal, sys, fairgate
            db = fairgate.open(sys.argv[1], **{self.options})
            signal.signal(signal.SIGTERM, lambda *_: (db.close(), print("closed", flush=True), sys.exit()))
            print(flush=True)
            db.run("DELETE FROM t", acquire_timeout_ms=0)
        """)
        child.stdout.readline()
        if self.db.mode != "direct":
            self.until_waiting(1)
        child.terminate()
        self.assertEqual(child.stdout.readline(), "closed\n")
        self.output(child)
        self.output(holder)
        self.assertEqual(self.values(), ["a", "b", "c", "holder"])


class ThroughTheBroker(Handle, Interrupted):
    shares_broker = True
    options = {"fallback": False}  # noqa: RUF012

    def assert_free(self):
        # The broker may still be running the write that was given up.
        self.rival.execute("PRAGMA busy_timeout = 10000")
        super().assert_free()


class Local(Handle, Interrupted):
    options = {"broker": False, "fallback": False}  # noqa: RUF012

    def test_a_handler_that_raises_nothing_runs_at_once_and_costs_no_place_in_the_queue(self):
        holder = self.spawn_holder()
        first = self.spawn("""
            import signal, sys, fairgate
            signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
            fairgate.open(sys.argv[1], broker=False).run("INSERT INTO t (v) VALUES ('first')")
        """)
        self.until_waiting(1)
        second = Background(lambda: self.db.run(INSERT, ["second"]))
        self.until_waiting(2)
        first.send_signal(signal.SIGUSR1)
        self.assertEqual(first.stdout.readline(), "handled\n")
        self.until_waiting(2)
        self.output(holder)
        self.output(first)
        second.result()
        self.assertEqual(self.values()[3:], ["holder", "first", "second"])

    def test_a_signal_during_a_long_statement_is_not_swallowed(self):
        def alarm(*_):
            raise KeyboardInterrupt

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, alarm))
        endless = "INSERT INTO t (v) WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
        with self.assertRaises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            self.db.run(endless, statement_timeout_ms=100)
            time.sleep(1)
        self.assert_free()


class Direct(Handle, Interrupted):
    options = {}  # noqa: RUF012

    def setUp(self):
        self.setenv(FAIRGATE="off")
        super().setUp()


class DropIn(Interrupted):
    def setUp(self):
        super().setUp()
        self.conn = self.connect(timeout=0)
        self.conn.execute("PRAGMA synchronous = OFF")
        self.other = self.connect(timeout=0, check_same_thread=False)

    def block(self):
        with self.conn.exclusive():
            self.conn.execute("SELECT 1").fetchall()

    def assert_no_block(self, _=None):
        def enter():
            with self.other.exclusive():
                return True

        self.assert_free()
        self.assertTrue(Background(enter).result())

    def test_exclusive(self):
        def block():
            with self.conn.exclusive():
                pass

        self.everywhere(block, self.assert_no_block, "opcode")

    def test_exclusive_with_real_signals(self):
        self.at_random(self.block, self.assert_no_block)

    def test_an_inner_block_does_not_end_the_outer_one(self):
        with self.conn.exclusive():
            self.everywhere(self.block, lambda _: None)
            self.busy_note(Background(self.other.exclusive().__enter__).result)
        self.assert_no_block()

    def test_exclusive_serves_an_exit_stack_and_as_a_decorator(self):
        def is_held():
            return self.busy_note(Background(self.other.exclusive().__enter__).result)

        with ExitStack() as stack:
            stack.enter_context(self.conn.exclusive())
            is_held()
        self.assert_no_block()
        decorated = self.conn.exclusive()(is_held)
        self.assertTrue(decorated() and decorated())
        self.assert_no_block()

    def test_a_first_write_with_the_switch_to_wal(self):
        file = self.folder / "new.db"
        self.stock(file).executescript("CREATE TABLE t (v); PRAGMA synchronous = OFF")
        image, opened, traced = file.read_bytes(), [], []

        def write():
            opened.append(fairgate.connect(file, isolation_level=None))
            opened[0].execute("PRAGMA synchronous = OFF")
            opened[0].execute(RETURNING, [1]).fetchall()

        def check(_):
            self.assertFalse(self.is_locked(file))
            for conn in opened:
                conn.set_trace_callback(traced.append)
                self.assertEqual(conn.execute("PRAGMA busy_timeout").fetchall(), [(60_000,)])
                self.assertEqual(traced[-1], "PRAGMA busy_timeout")
                conn.close()
            opened.clear()
            file.write_bytes(image)

        write()
        check(None)
        for count in itertools.count():
            error = raise_at(count, write, "line")
            check(error)
            if error is None:
                break


class DirectDropIn(DropIn):
    def setUp(self):
        self.setenv(FAIRGATE="off")
        super().setUp()
