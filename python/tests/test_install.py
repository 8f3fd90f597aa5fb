"""`fairgate.install`, and `fairgate run` with a program that is not edited."""

from support import Case

GATED = "hasattr(conn, 'exclusive')"


class Install(Case):
    def test_it_covers_every_connection_or_the_given_paths(self):
        child = self.spawn(f"""
            import pathlib, sqlite3, sqlite3.dbapi2, fairgate
            def gated(name, connect=None):
                conn = (connect or sqlite3.connect)(name, uri=True)
                conn.close()
                return int({GATED})
            fairgate.install(pathlib.Path("test.db"))
            fairgate.install(["second.db"], wal=False)
            print(*map(gated, ["./test.db", "file:test.db?mode=rw", "second.db", "other.db", ":memory:"]))
            fairgate.install()
            print(gated("other.db"), gated("other.db", sqlite3.dbapi2.connect))
        """)
        self.assertEqual(self.output(child), "1 1 1 0 0\n1 1")

    def test_a_connection_loads_no_heavy_module(self):
        child = self.spawn("""
            import sys
            before = set(sys.modules)
            import fairgate
            conn = fairgate.connect(sys.argv[1], isolation_level=None)
            conn.execute("DELETE FROM t")
            conn.close()
            print({"re", "json", "ctypes"} & set(sys.modules) - before)
            fairgate.open(":memory:").close()
            print({"typing", "socket", "subprocess", "threading", "asyncio"} & set(sys.modules) - before)
        """)
        self.assertEqual(self.output(child), "set()\nset()")


class Run(Case):
    def test_a_program_and_its_children_take_turns_and_keep_their_own_sitecustomize(self):
        (self.folder / "site").mkdir()
        (self.folder / "site/sitecustomize.py").write_text("mine = True")
        child = self.spawn(
            f"""
            import subprocess, sys, sitecustomize
            assert sitecustomize.mine
            assert not {{"fairgate", "sqlite3"}} & set(sys.modules)
            from sqlite3.dbapi2 import connect
            conn = connect(sys.argv[1])
            print({GATED}, flush=True)
            conn.close()
            for first in ["fairgate", "fairgate._handle.database", "sqlite3"]:
                code = f"import {{first}}, sqlite3; conn = sqlite3.connect(''); "
                code += "print({GATED}); conn.close()"
                subprocess.run([sys.executable, "-c", code], check=True)
            """,
            run=True,
            env={"PYTHONPATH": str(self.folder / "site")},
        )
        self.assertEqual(self.output(child).split(), ["True"] * 4)

    def test_it_holds_when_the_programs_sitecustomize_fails_after_importing_sqlite3(self):
        (self.folder / "site").mkdir()
        (self.folder / "site/sitecustomize.py").write_text("import sqlite3, missing_module")
        code = f"import sqlite3; conn = sqlite3.connect(''); print({GATED}); conn.close()"
        out, errors = self.spawn(code, run=True, env={"PYTHONPATH": str(self.folder / "site")}).communicate()
        self.assertEqual(out, "True\n")
        self.assertIn("missing_module", errors)
