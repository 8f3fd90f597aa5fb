"""How a connection gets the extension, whatever makes it."""

import os
import shutil
import sqlite3
import sys
import unittest
from unittest import mock

from support import INSERT, PACKAGE, Background, Case, journal_mode

import fairgate
from fairgate import _native

CAN_LOAD = hasattr(sqlite3.Connection, "enable_load_extension")


def is_gated(conn):
    try:
        return bool(sqlite3.Cursor(conn).execute("SELECT fairgate_gated()"))
    except sqlite3.OperationalError:
        return False


class Loading(Case):
    def test_it_is_a_real_connection(self):
        conn = self.connect()
        self.assertIsInstance(conn, sqlite3.Connection)
        self.assertIsInstance(conn.execute("SELECT 1"), sqlite3.Cursor)
        self.assertEqual(conn.execute("PRAGMA busy_timeout").fetchone(), (60_000,))
        self.assertEqual(conn.execute("PRAGMA foreign_keys").fetchone(), (0,))
        self.assertTrue(is_gated(conn))

    def test_stock_connections_stay_stock_even_after_one_of_ours_has_failed_to_open(self):
        self.assertRaises(TypeError, self.connect, no_such_option=1)
        self.assertFalse(is_gated(self.stock()))
        self.assertRaises(ZeroDivisionError, self.connect, factory=lambda *_, **__: 1 / 0)
        self.assertFalse(is_gated(self.stock()))

    def test_it_leaves_nothing_behind(self):
        for value in range(3):
            self.write(value)
        self.assertEqual(os.listdir(self.folder), ["test.db"])

    def test_it_needs_no_node_and_leaves_a_folder_that_can_be_copied(self):
        holder = self.spawn_holder()
        self.without_node()
        waiter = Background(lambda: self.write(1))
        self.until_waiting(1)
        self.output(holder)
        waiter.result()
        self.assertEqual(self.values(), ["holder", 1])
        copy = shutil.copytree(self.folder, self.root / "copy")
        self.assertCountEqual(os.listdir(copy), ["child.py", "test.db", "test.db-queue"])

    def test_memory_temporary_and_read_only_databases_have_no_gate(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        for name in [":memory:", "", "file:a?mode=memory", "file:test.db?mode=ro"]:
            conn = fairgate.connect(name, uri=True)
            with conn.exclusive():
                conn.execute("BEGIN")
                conn.execute("SELECT * FROM sqlite_master").fetchall()
            conn.close()
        self.assertEqual([name for name in os.listdir() if not name.endswith(("-wal", "-shm"))], ["test.db"])

    def test_a_wrong_option_is_named(self):
        self.assertRaisesRegex(fairgate.FairgateError, "begin must be", self.connect, begin="later")
        self.assertRaisesRegex(fairgate.FairgateError, "wal must be", fairgate.install, wal="no")
        for name in ["FAIRGATE_WAL", "FAIRGATE_BEGIN", "FAIRGATE_TIMEOUT_MS", "FAIRGATE_SYNC"]:
            with mock.patch.dict(os.environ, {name: "-5s"}):
                self.assertRaisesRegex(fairgate.FairgateError, f"{name} must be .* '-5s'", self.connect)

    @unittest.skipUnless(CAN_LOAD, "this Python cannot load extensions")
    def test_the_extensions_path_serves_a_stock_connection(self):
        conn = self.stock()
        conn.enable_load_extension(True)
        conn.load_extension(fairgate.extension_path())
        self.assertTrue(is_gated(conn))

    def test_a_python_that_hides_its_sqlite_loads_the_extension_or_warns(self):
        child = self.spawn(
            """
            import _sqlite3, sqlite3, sys, warnings, fairgate
            # As in a static build, the module's file leads to no sqlite3_auto_extension.
            _sqlite3.__file__ = fairgate.extension_path()
            warnings.showwarning = lambda message, *_: print(message)
            conn = fairgate.connect(sys.argv[1])
            for sql in ["SELECT fairgate_gated()", "SELECT load_extension('missing')"]:
                try:
                    print(conn.execute(sql).fetchall())
                except sqlite3.OperationalError as error:
                    print(error)
            conn.close()
            """
        )
        expected = r"^\[\(None,\)\]\nnot authorized$" if CAN_LOAD else "cannot load an extension"
        self.assertRegex(self.output(child), expected)

    def test_without_the_library_it_warns_once_and_runs_in_direct_mode(self):
        code = """
            import sys, warnings, fairgate
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, category, *_: print(category.__name__, message)
            for name in [sys.argv[1], sys.argv[1], ":memory:"]:
                conn = fairgate.connect(name)
                conn.execute("BEGIN")
                conn.close()
        """
        bare = self.folder / "bare"
        shutil.copytree(PACKAGE / "fairgate", bare / "fairgate", ignore=shutil.ignore_patterns("*.so"))
        for env, reason in [
            ({"PYTHONPATH": str(bare)}, "has no fairgate.so. Install a C compiler"),
            ({"FAIRGATE_EXTENSION": "/missing.so"}, "names /missing.so, which is not a file"),
            ({"FAIRGATE_EXTENSION": __file__}, "The extension did not load"),
        ]:
            (line,) = self.output(self.spawn(code, env=env)).splitlines()
            self.assertRegex(line, f"^FairgateWarning Writes to {self.file} go straight to SQLite.*{reason}")

    def test_the_npm_package_finds_the_library_where_it_was_built(self):
        root = self.folder / "package"
        shutil.copytree(PACKAGE / "fairgate", root / "python/fairgate", ignore=shutil.ignore_patterns("*.so"))
        (root / "native/build").mkdir(parents=True)
        built = shutil.copy(fairgate.extension_path(), root / "native/build")
        code = "import fairgate; print(fairgate.extension_path())"
        self.assertEqual(self.output(self.spawn(code, env={"PYTHONPATH": str(root / "python")})), built)


class Factories(Case):
    def setUp(self):
        super().setUp()
        self.new = self.folder / "new.db"

    def test_a_cursor_that_calls_sqlite3_by_name_switches_and_explains(self):
        class Percent(sqlite3.Cursor):
            def execute(self, query, params=()):
                return sqlite3.Cursor.execute(self, query.replace("%s", "?"), params)

        self.spawn_holder()
        for number, factory in enumerate([Percent, lambda conn: Percent(conn)]):
            cursor = self.connect(f"{self.new}{number}").cursor(factory=factory)
            self.assertIsInstance(cursor, Percent)
            cursor.execute("CREATE TABLE a AS SELECT %s", params=[1])
            self.assertEqual(journal_mode(cursor), "wal")
            self.assertIn(
                "Waited", self.busy_note(self.connect(timeout=0).cursor(factory).execute, INSERT, [1])
            )

    def test_a_connection_class_is_gated_from_its_constructor_on(self):
        seen = []

        class Logged(sqlite3.Connection):
            __hash__ = None

            def __init__(self, database, factory):
                sqlite3.Connection.__init__(self, database)
                self.execute("CREATE TABLE a (b)")
                seen.append(is_gated(self))

            def execute(self, sql, *args):
                seen.append(sql)
                return super().execute(sql, *args)

        conn = self.connect(self.new, factory=Logged)
        self.assertIsInstance(conn, Logged)
        self.assertEqual(seen, ["CREATE TABLE a (b)", _native.library.automatic])
        self.assertEqual((is_gated(conn), journal_mode(conn)), (True, "wal"))
        self.assertEqual(conn.execute("PRAGMA busy_timeout").fetchone(), (60_000,))

    def test_a_function_may_make_the_connection_with_a_timeout_of_its_own(self):
        class Mine(sqlite3.Connection):
            pass

        self.spawn_holder()
        conn = self.connect(factory=lambda database, **_: Mine(database, timeout=0.02))
        self.assertIn("Waited", self.busy_note(conn.execute, INSERT, [1]))
        self.assertTrue(is_gated(self.connect(factory=lambda database, **_: sqlite3.Connection(database))))

    def test_the_class_can_be_called_and_initialised_again(self):
        conn = fairgate.Connection(self.file)
        self.addCleanup(conn.close)
        with conn:
            conn.execute(INSERT, [1])
        self.assertTrue(is_gated(conn))
        if sys.version_info >= (3, 11):
            conn.__init__(self.new)
            conn.execute("CREATE TABLE a (b)")
            self.assertEqual((is_gated(conn), journal_mode(conn)), (True, "wal"))
