"""Scratch folders, brokers and child processes, none of which outlives its test."""

import faulthandler
import json
import os
import re
import shutil
import socket
import sqlite3
import struct
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import unittest
import warnings
from contextlib import closing
from pathlib import Path
from unittest import mock

import fairgate
from fairgate import _native

PACKAGE = Path(__file__).resolve().parent.parent
CLI = str(PACKAGE.parent / "dist/cli/main.js")
NODE = shutil.which("node")
TOOLS = Path(os.environ.get("FAIRGATE_TEST_TOOLS", "/opt/fairgate-tools"))
PATIENCE_S = 60
INSERT = "INSERT INTO t (v) VALUES (?)"

for name in [name for name in os.environ if name.startswith("FAIRGATE")]:
    del os.environ[name]
os.environ.update(FAIRGATE_BIN=CLI, FAIRGATE_NODE=NODE, PYTHONPATH=str(PACKAGE))
os.environ.pop("NODE_EXTRA_CA_CERTS", None)


def needs(what, found):
    """Skips a test whose tool is missing. In CI that is a failure."""
    message = f"{what} is not installed. To install it: sudo scripts/install-test-tools.sh"
    if not found and os.environ.get("CI") == "true":
        raise RuntimeError(message)
    if not found and "TEST_LACKS" in os.environ:
        with open(os.environ["TEST_LACKS"], "a") as lacks:
            print(what, file=lacks)
    return unittest.skipUnless(found, message)


def ask_broker(file, kind):
    """The body of the answer to a request with no body, or None if no broker is there."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(PATIENCE_S)
        try:
            folder = os.open(f"{file}-gate", os.O_RDONLY)
        except OSError:
            return None
        try:
            link.connect(
                f"/proc/self/fd/{folder}/socket" if sys.platform == "linux" else f"{file}-gate/socket"
            )
            hello = b'{"protocol":1,"pid":1,"command":"tests"}'
            link.sendall(struct.pack("<IBBIII", 18 + len(hello), 1, 0, 0, 0, 0) + hello)
            link.sendall(struct.pack("<IBBIII", 18, kind, 0, 1, 0, 0))
            with link.makefile("rb") as frames:
                for _ in range(2):
                    body = frames.read(struct.unpack("<I14x", frames.read(18))[0] - 18)
            return json.loads(body or "{}")
        except (OSError, struct.error):
            return None
        finally:
            os.close(folder)


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


class Background(threading.Thread):
    def __init__(self, work):
        super().__init__(daemon=True)
        self.work = work
        self.error = None
        self.start()

    def run(self):
        try:
            self.value = self.work()
        except BaseException as error:
            self.error = error

    def result(self):
        self.join(PATIENCE_S)
        if self.error:
            raise self.error
        return self.value


class Case(unittest.TestCase):
    """Each test has `self.file`, a WAL database with an empty table `t`."""

    # The tests of a class with this set share one file, and a broker that is already running.
    shares_broker = False

    @classmethod
    def setUpClass(cls):
        cls.root = Path(tempfile.mkdtemp(prefix="fairgate-py-")).resolve()
        cls.addClassCleanup(shutil.rmtree, cls.root)
        cls.addClassCleanup(cls.stop_brokers)

    @classmethod
    def stop_brokers(cls):
        for gate in cls.root.rglob("*-gate"):
            ask_broker(str(gate)[: -len("-gate")], 13)

    def setUp(self):
        # A test that hangs ends the run, and shows where each thread was.
        faulthandler.dump_traceback_later(4 * PATIENCE_S, exit=True)
        self.addCleanup(faulthandler.cancel_dump_traceback_later)
        self.folder = self.root if self.shares_broker else Path(tempfile.mkdtemp(dir=self.root))
        self.file = str(self.folder / "test.db")
        with closing(sqlite3.connect(self.file, isolation_level=None)) as conn:
            conn.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
            for (name,) in conn.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                conn.execute(f"DROP TABLE IF EXISTS {name}")
            conn.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE)")
        if self.shares_broker:
            self.start_broker()
        self.enter(warnings.catch_warnings())
        warnings.simplefilter("error", fairgate.FairgateWarning)

    def enter(self, context):
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()

    def setenv(self, **values):
        self.enter(mock.patch.dict(os.environ, values))

    def without_node(self):
        self.setenv(FAIRGATE_BIN="", FAIRGATE_NODE="", PATH=str(self.folder))

    def connect(self, file=None, **options):
        return self.enter(closing(fairgate.connect(file or self.file, **options)))

    def stock(self, file=None, **options):
        return self.enter(closing(sqlite3.connect(file or self.file, **options)))

    def open(self, file=None, **options):
        return self.enter(fairgate.open(file or self.file, **options))

    def values(self):
        with closing(sqlite3.connect(self.file)) as conn:
            return [v for (v,) in conn.execute("SELECT v FROM t ORDER BY id")]

    def start_broker(self):
        if not self.status():
            subprocess.run([NODE, CLI, "broker", self.file], check=True)

    def status(self):
        return ask_broker(self.file, 12)

    def holder(self):
        """The pid that has the turn or the lock."""
        found = re.search(r"pid (\d+)", _native.describe_holder(self.file))
        return found and int(found[1])

    def until_waiting(self, count):
        def waiting():
            status = self.status()
            if status:
                return status["stats"]["waiting"] == count
            return _native.describe_holder(self.file).startswith(f"{count} waiting")

        until(waiting)

    def is_locked(self, file=None):
        with closing(sqlite3.connect(file or self.file, timeout=0)) as conn:
            try:
                conn.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                self.assertEqual(str(error), "database is locked")
                return True
        return False

    def busy_note(self, call, *args, **kwargs):
        """The call must fail exactly as it would with stock sqlite3, but for one note."""
        with self.assertRaises(sqlite3.OperationalError) as caught:
            call(*args, **kwargs)
        error = caught.exception
        self.assertEqual((type(error), error.args), (sqlite3.OperationalError, ("database is locked",)))
        self.assertEqual(str(error), "database is locked")
        self.assertTrue(fairgate.is_overload(error))
        (note,) = error.__notes__
        return note

    def spawn(self, code, *args, run=False, env=None):
        """Starts a Python program, which gets the file as its first argument."""
        script = self.folder / "child.py"
        if script.exists():
            script = Path(tempfile.mkdtemp(dir=self.folder)) / "child.py"
        script.write_text(textwrap.dedent(code))
        environment = dict(os.environ)
        if run:
            for name in ("FAIRGATE_BIN", "FAIRGATE_NODE", "PYTHONPATH"):
                del environment[name]
        child = subprocess.Popen(
            [*([NODE, CLI, "run", "--"] if run else []), sys.executable, script, self.file, *map(str, args)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=self.folder,
            env={**environment, **(env or {})},
        )
        self.enter(child)
        self.addCleanup(child.terminate)
        return child

    def output(self, child):
        out, errors = child.communicate(timeout=PATIENCE_S)
        self.assertEqual((child.returncode, errors), (0, ""))
        return out.strip()

    def make_queue(self):
        """As the first collision does. A holder who began before that counts as outside the gate."""
        Path(f"{self.file}-queue").touch()

    def spawn_holder(self, module="fairgate"):
        """A process in the middle of a write. It commits when its input ends."""
        self.make_queue()
        child = self.spawn(f"""
            import sys, {module}
            conn = {module}.connect(sys.argv[1])
            conn.execute("BEGIN")
            conn.execute("INSERT INTO t (v) VALUES ('holder')")
            print(flush=True)
            sys.stdin.read()
            conn.commit()
        """)
        self.assertEqual(child.stdout.readline(), "\n")
        return child

    def write(self, value, **options):
        with closing(fairgate.connect(self.file, **options)) as conn, conn:
            conn.execute("INSERT INTO t (v) VALUES (?)", [value])


def journal_mode(conn):
    return conn.execute("PRAGMA journal_mode").fetchone()[0]


def crowd(count, work):
    """A program that calls its own `work(index)` in `count` forked processes at once."""
    return textwrap.dedent(work) + textwrap.dedent(f"""
        import multiprocessing, sys
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier({count})
        workers = [context.Process(target=lambda i=i: (barrier.wait(), work(i))) for i in range({count})]
        for worker in workers: worker.start()
        for worker in workers: worker.join()
        sys.exit(any(worker.exitcode for worker in workers))
    """)
