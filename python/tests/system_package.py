"""The package as pip installs it, on a machine that has no Node."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from support import PACKAGE, Case, crowd, needs

OFFLINE = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
VERSION = json.loads((PACKAGE.parent / "package.json").read_text())["version"]
SHELL = shutil.which("sqlite3")


def pip(*args, **variables):
    command = [sys.executable, "-m", "pip", *args, *OFFLINE]
    subprocess.run(command, check=True, capture_output=True, env={**os.environ, **variables})


@needs("pip, setuptools or wheel", all(map(find_spec, ["pip", "setuptools", "wheel"])))
@needs("The sqlite3 shell", SHELL)
class Package(Case):
    def copy(self, *left_out):
        ignore = shutil.ignore_patterns(".*", "build", "prebuilt", *left_out)
        return shutil.copytree(PACKAGE, self.folder / "source/python", ignore=ignore)

    def check_install_of(self, what, **variables):
        target = self.folder / "site packages"
        pip("install", "--no-compile", "--target", target, what, **variables)
        shutil.rmtree(self.folder / "source")
        self.assertCountEqual(os.listdir(target), ["fairgate", f"fairgate-{VERSION}.dist-info"])
        self.assertTrue((target / "fairgate/py.typed").exists())
        self.without_node()
        self.setenv(PYTHONPATH=str(target), TMPDIR=str(self.folder))
        code = """
            import sqlite3, sys
            from fairgate import *
            connect(sys.argv[1]).execute("SELECT fairgate_gated()")
            install()
            sqlite3.connect(sys.argv[1]).execute("SELECT fairgate_gated()")
            print(extension_path())
        """
        self.assertEqual(self.output(self.spawn(code)), str(target / "fairgate/fairgate.so"))
        self.check_run()

    def check_run(self):
        work = f"""
            import sqlite3, subprocess, sys
            def work(index):
                if index == 0:
                    subprocess.run([{SHELL!r}, sys.argv[1], "UPDATE t SET v = v + 100"], check=True)
                    return
                conn = sqlite3.connect(sys.argv[1])
                for _ in range(10):
                    with conn:
                        conn.execute("BEGIN")
                        (value,), = conn.execute("SELECT v FROM t").fetchall()
                        conn.execute("UPDATE t SET v = ?", [value + 1])
        """
        self.write(0)
        (self.folder / "crowd.py").write_text(crowd(5, work))
        launcher = [sys.executable, "-m", "fairgate", "run", "--summary", "--"]
        command = [*launcher, sys.executable, "crowd.py", self.file]
        summary = subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stderr
        self.assertEqual(self.values(), [140])
        # In a race, a write whose snapshot has gone stale takes a second turn.
        self.assertRegex(summary, r"crowd.py +full +[4-7]\d .*\n  sqlite3 +full +[1-9] ")

    def test_pip_takes_the_libraries_that_npm_built_and_needs_no_compiler(self):
        self.check_install_of(self.copy(), CC="false")

    def test_pip_compiles_the_libraries_into_a_wheel_for_this_platform(self):
        source = self.copy("*.so", "preload")
        ignore = shutil.ignore_patterns("build", "prebuilt")
        shutil.copytree(PACKAGE.parent / "native", source.parent / "native", ignore=ignore)
        pip("wheel", "--wheel-dir", self.folder, source)
        (wheel,) = self.folder.glob("*.whl")
        self.assertRegex(wheel.name, r"-py3-none-(?!any)")
        self.check_install_of(wheel)
