"""CPython's own tests of sqlite3, under `fairgate run`. docs/python.md gives the differences."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

from support import CLI, NODE, PACKAGE, TOOLS, Case, needs

FOLDERS = [Path(sysconfig.get_path("stdlib")) / "test", TOOLS / "cpython-tests"]
FOUND = next((folder for folder in FOLDERS if (folder / "test_sqlite3").is_dir()), None)

DELIBERATE = {
    # The connection is a subclass.
    "OpenTests.test_database_keyword",
}
DELIBERATE_FROM_3_12 = {
    # A DeprecationWarning names a line of fairgate.
    "ConnectionFactoryTests.test_connection_factory_as_positional_arg",
    "CursorTests.test_execute_named_param_and_sequence",
    "DateTimeTests.test_sqlite_date",
    "DateTimeTests.test_sqlite_timestamp",
    # Passing a callback by keyword gives no DeprecationWarning.
    "TraceCallbackTests.test_trace_keyword_args",
    "ProgressTests.test_progress_handler_keyword_args",
    *(
        f"Authorizer{name}Tests.test_authorizer_keyword_args"
        for name in ["", "IllegalType", "LargeInteger", "RaiseException"]
    ),
}
# These fail on disk with stock sqlite3 too.
NEED_MEMORY = {"BackupTests.test_modifying_progress", "ConnectionTests.test_connect_positional_arguments"}


@needs("CPython's test.test_sqlite3", FOUND)
class CPython(Case):
    def failures(self, *mode):
        command = [
            NODE,
            CLI,
            "run",
            "--quiet",
            sys.executable,
            PACKAGE / "tests/cpython_suite.py",
            FOUND,
            *mode,
        ]
        output = subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE).stdout
        report = json.loads(output.splitlines()[-1])
        self.assertGreater(report["ran"], 400)
        return report["failed"]

    def assertOnly(self, failed, deliberate):
        deliberate = deliberate | (DELIBERATE_FROM_3_12 if sys.version_info >= (3, 12) else set())
        self.assertEqual({name: text for name, text in failed.items() if name not in deliberate}, {})

    def test_it_passes(self):
        self.assertOnly(self.failures(), set())

    def test_it_passes_with_a_file_in_place_of_each_database_in_memory(self):
        failed = self.failures("on-disk")
        self.assertIn("OpenTests.test_database_keyword", failed, "the connections are not fairgate's")
        self.assertOnly(failed, DELIBERATE | NEED_MEMORY)
