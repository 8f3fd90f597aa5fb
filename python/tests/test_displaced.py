"""Files that are deleted or replaced under a handle. test/faults has the cases that both languages share."""

import os
import shutil
import sqlite3
import subprocess
import unittest
from contextlib import closing, suppress

from support import INSERT, Background, Case

import fairgate


class Displaced:
    def setUp(self):
        super().setUp()
        self.db = self.open(**self.options)
        self.db.run(INSERT, ["before"])

    def delete(self, *suffixes):
        for suffix in suffixes:
            os.unlink(self.file + suffix)

    def values_at_path(self):
        """Another process's view, from a copy of the files."""
        copy = self.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        subprocess.run(
            ["cp", *self.folder.glob("test.db"), *self.folder.glob("test.db-wal"), copy], check=True
        )
        with closing(sqlite3.connect(copy / "test.db")) as conn:
            return [v for (v,) in conn.execute("SELECT v FROM t ORDER BY id")]

    def test_a_write_right_after_the_wal_is_deleted_is_in_the_files_at_the_path(self):
        stored = ["before"]
        for suffixes in [("-wal", "-shm"), ("-wal",), ("-shm",)] * 3:
            stored += [len(stored), len(stored) + 1]
            self.db.run(INSERT, stored[-2:-1])
            self.delete(*suffixes)
            self.db.run(INSERT, stored[-1:])
            self.assertEqual(self.values_at_path(), stored)

    def test_other_handles_and_threads_of_the_process_let_go_of_a_deleted_wal(self):
        other, reader = self.open(**self.options), self.open(readonly=True)
        other.run(INSERT, ["other"])
        reader.get("SELECT * FROM t")

        def write(first):
            for value in range(first, first + 30):
                (self.db, other)[value % 2].run(INSERT, [value])

        self.delete("-wal", "-shm")
        for thread in [Background(lambda first=first: write(first)) for first in (0, 30, 60)]:
            thread.result()
        self.assertCountEqual(self.values_at_path(), ["before", "other", *range(90)])
        self.assertEqual(len(reader.all("SELECT * FROM t")), 92)
        self.assertEqual(list(self.folder.glob("*.kept-*")), [])

    def test_a_write_that_changes_nothing_or_fails_still_tells_of_a_replaced_file(self):
        (self.folder / "next.db").touch()
        os.replace(self.folder / "next.db", self.file)
        for sql in [
            "DELETE FROM t WHERE 0",
            "INSERT INTO t (v) VALUES ('before')",
            "VACUUM",
            "DELETE FROM t",
        ]:
            with self.assertRaises(fairgate.FairgateError) as caught:
                self.db.run(sql)
            self.assertEqual(
                (caught.exception.code, caught.exception.outcome), ("FAIRGATE_CLOSED", "not-started")
            )

    def test_a_wal_that_a_reader_keeps_out_of_a_renamed_file_outlives_the_handle(self):
        reader = self.spawn("""
            import sqlite3, sys
            conn = sqlite3.connect(sys.argv[1])
            conn.executescript("BEGIN; SELECT * FROM t")
            print(flush=True)
            sys.stdin.read()
        """)
        reader.stdout.readline()
        self.db.run(INSERT, ["behind"])
        os.rename(self.file, self.folder / "away.db")
        self.assertRaises(fairgate.FairgateError, self.db.run, INSERT, ["refused"])
        self.db.close()
        os.rename(self.folder / "away.db", self.file)
        self.assertEqual(self.values_at_path(), ["before", "behind"])

    def test_close_says_that_a_full_disk_has_left_the_file_incomplete(self):
        disk = self.folder / "disk"
        disk.mkdir()
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], capture_output=True
        ).returncode:
            raise unittest.SkipTest("it needs the right to mount a tmpfs")
        self.addCleanup(subprocess.run, ["umount", "--lazy", disk], check=True)
        self.addCleanup(self.stop_brokers)
        db = self.open(disk / "full.db", **self.options)
        db.run("CREATE TABLE t AS SELECT zeroblob(200000) AS v")
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**21))
        with self.assertRaisesRegex(sqlite3.OperationalError, "not complete without its -wal file") as caught:
            db.close()
        self.assertEqual(caught.exception.code, "SQLITE_FULL")
        self.assertRaises(fairgate.FairgateError, db.get, "SELECT 1")
        db.close()
        (disk / "filler").unlink()
        self.assertEqual(
            self.open(disk / "full.db", **self.options).get("SELECT length(v) AS n FROM t"), {"n": 200_000}
        )


class ThroughTheBroker(Displaced, Case):
    options = {}  # noqa: RUF012


class Local(Displaced, Case):
    options = {"broker": False}  # noqa: RUF012

    def test_a_connection_that_keeps_a_deleted_index_is_named_as_the_cause(self):
        conn = self.connect()
        conn.execute("SELECT * FROM t").fetchall()
        self.delete("-wal", "-shm")
        with self.assertRaisesRegex(fairgate.FairgateError, "-shm file .* was deleted") as caught:
            self.db.run(INSERT, ["refused"])
        self.assertEqual(caught.exception.outcome, "rolled-back")
        conn.close()
        self.db.run(INSERT, ["after"])
        self.assertEqual(self.values_at_path(), ["before", "after"])


class LocalWithoutFsync(Displaced, Case):
    options = {"broker": False, "synchronous": "normal"}  # noqa: RUF012


class Direct(Displaced, Case):
    options = {}  # noqa: RUF012

    def setUp(self):
        self.setenv(FAIRGATE="off")
        super().setUp()
