"""How `open` starts a broker, and what it does where there can be none."""

import fcntl
import os
import unittest
import warnings
from pathlib import Path

from support import CLI, INSERT, NODE, Case, crowd

import fairgate


class NoBroker(Case):
    def reason(self):
        with self.assertWarns(fairgate.FairgateWarning) as caught:
            self.open()
        self.assertRaises(fairgate.FairgateError, self.open, fallback=False)
        return str(caught.warning)

    def test_without_node_it_warns_once_and_writes_directly(self):
        self.without_node()
        caught = self.enter(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        self.assertEqual([self.open().mode, self.open().mode], ["direct", "direct"])
        self.assertEqual([warning.category for warning in caught], [fairgate.FairgateWarning])
        self.assertIn("the fairgate command is not on PATH", str(caught[0].message))
        self.assertFalse(os.path.exists(f"{self.file}-gate"))

    def test_a_folder_that_others_can_write_is_not_believed(self):
        self.start_broker()
        os.chmod(f"{self.file}-gate", 0o777)
        self.assertIn("open to other users (mode 777)", self.reason())
        self.assertEqual(self.status()["stats"]["acquired"], 0)

    def test_a_symbolic_link_is_not_believed(self):
        (self.folder / "elsewhere").mkdir(0o700)
        os.symlink("elsewhere", f"{self.file}-gate")
        self.assertIn("is a symbolic link", self.reason())
        self.assertEqual(os.listdir(self.folder / "elsewhere"), [])

    @unittest.skipUnless(os.geteuid() == 0, "only root can give a folder away")
    def test_another_users_folder_is_not_believed(self):
        os.mkdir(f"{self.file}-gate", 0o700)
        os.chown(f"{self.file}-gate", 12345, 12345)
        self.assertIn("belongs to uid 12345", self.reason())

    @unittest.skipUnless(os.geteuid() == 0, "only root can give a file away")
    def test_root_makes_nothing_for_another_users_file(self):
        os.chown(self.file, 12345, 12345)
        self.setenv(FAIRGATE_BIN="/bin/false", FAIRGATE_NODE="")
        self.assertIn("exited with status 1", self.reason())
        self.assertFalse(os.path.exists(f"{self.file}-gate"))


class Starting(Case):
    WORK = """
        import sys, warnings, fairgate
        warnings.showwarning = lambda message, *_: sys.stdout.write(f"{message}\\n")
        def work(index):
            with fairgate.open(sys.argv[1]) as db:
                db.run("INSERT INTO t (v) VALUES (?)", [f"{db.mode} {index}"])
    """

    def crowd_with(self, command):
        """Runs 20 writers whose `fairgate` on PATH is this shell command, and counts its runs."""
        program = self.folder / "fairgate"
        program.write_text(f"#!/bin/sh\necho $NODE_OPTIONS >>{self.folder}/runs\n{command}\n")
        program.chmod(0o755)
        env = {"FAIRGATE_BIN": "", "PATH": str(self.folder), "NODE_OPTIONS": "--require=./missing.js"}
        output = self.output(self.spawn(crowd(20, self.WORK), env=env))
        return output, (self.folder / "runs").read_text()

    def test_one_of_a_crowd_starts_the_broker_without_the_programs_node_options(self):
        self.assertEqual(self.crowd_with(f'exec {NODE} {CLI} "$@"'), ("", "\n"))
        self.assertCountEqual(self.values(), [f"gate {index}" for index in range(20)])
        self.assertEqual([path for path in self.folder.rglob("*") if path.is_fifo()], [])

    def test_one_failure_to_start_stands_for_all(self):
        output, runs = self.crowd_with("echo out of luck >&2; exit 1")
        self.assertEqual(output.count("There is no broker: out of luck."), 20)
        self.assertLess(len(runs), 10)
        self.assertCountEqual(self.values(), [f"direct {index}" for index in range(20)])

    def test_a_child_forked_during_a_start_does_not_keep_the_right_to_start(self):
        go = self.folder / "go"
        os.mkfifo(go)
        program = self.folder / "fairgate"
        program.write_text(f"#!/bin/sh\nread line <{go}\nexit 1\n")
        program.chmod(0o755)
        parent = self.spawn(
            """
            import os, sys, threading, warnings, fairgate
            warnings.simplefilter("ignore")
            starter = threading.Thread(target=lambda: fairgate.open(sys.argv[1]).close())
            starter.start()
            with open("go", "w") as go:
                if os.fork() == 0:
                    print(flush=True)
                    sys.stdin.read()
                    os._exit(0)
                print(file=go)
            starter.join()
            print(flush=True)
            os.wait()
            """,
            env={"FAIRGATE_BIN": str(program), "FAIRGATE_NODE": ""},
        )
        parent.stdout.readline()
        parent.stdout.readline()
        with open(f"{self.file}-gate/python-start") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.output(parent)

    def test_a_fork_in_the_middle_of_the_spawn_does_not_hold_up_the_start(self):
        parent = self.spawn("""
            import os, sys, threading, time, warnings, fairgate
            warnings.simplefilter("ignore", DeprecationWarning)
            spawning, pipe = threading.Event(), os.pipe
            def slow_pipe():
                ends = pipe()
                spawning.set()
                time.sleep(0.1)
                return ends
            os.pipe = slow_pipe
            starter = threading.Thread(target=lambda: fairgate.open(sys.argv[1]).close())
            starter.start()
            spawning.wait()
            child = os.fork()
            if child == 0:
                time.sleep(50)
                os._exit(0)
            starter.join(20)
            print("stuck" if starter.is_alive() else "started")
            os.kill(child, 9)
        """)
        self.assertEqual(self.output(parent), "started")

    def test_one_file_has_one_gate_however_long_or_odd_its_name(self):
        folder = self.folder / ("é" * 60)
        folder.mkdir()
        os.symlink(folder, self.folder / "short")
        self.file = str(folder / "a b.db")
        self.assertEqual(self.open(self.folder / "short/a b.db").mode, "gate")
        self.connect(f"file:{self.folder}/short/a%20b.db", uri=True).execute("BEGIN IMMEDIATE")
        self.assertRaisesRegex(fairgate.FairgateError, "This thread is writing", self.open().run, INSERT, [2])


@unittest.skipUnless(os.path.exists("/proc/self/limits"), "it reads /proc")
class Inheritance(Case):
    CLIENT = """
        import os, resource, sys, fairgate
        exec(sys.argv[2])
        db = fairgate.open(sys.argv[1], fallback=False)
        print(flush=True)
        for sql in sys.stdin:
            print(db.get(sql)["v"], flush=True)
    """

    def client(self, setup="", **env):
        child = self.spawn(self.CLIENT, setup, env=env)
        child.stdout.readline()

        def run(value):
            print(
                f"REPLACE INTO t VALUES (1, {value}) RETURNING substr(v, 1, 5) AS v",
                file=child.stdin,
                flush=True,
            )
            return child.stdout.readline().strip()

        return run

    def test_each_write_has_its_own_processs_time_zone_of_the_moment(self):
        midnight = "time(0, 'unixepoch', 'localtime')"
        tokyo = self.client(TZ="JST-9")
        self.setenv(TZ="UTC0")
        db = self.open()
        store = f"REPLACE INTO t VALUES (1, {midnight}) RETURNING v"
        self.assertEqual([tokyo(midnight), db.get(store)], ["09:00", {"v": "00:00:00"}])
        self.setenv(TZ="EST5")
        self.assertEqual([db.get(store), tokyo(midnight)], [{"v": "19:00:00"}, "09:00"])

    def test_a_broker_keeps_no_descriptor_or_variable_of_its_starter(self):
        lock = self.folder / "lock"
        lock.touch()
        self.client(f"os.set_inheritable(os.open({str(lock)!r}, os.O_RDONLY), True)", SECRET="hunter2")
        process = Path(f"/proc/{self.status()['pid']}")
        self.assertNotIn(str(lock), map(os.path.realpath, (process / "fd").iterdir()))
        self.assertNotIn(b"hunter2", (process / "environ").read_bytes())

    def test_a_broker_with_its_starters_hard_limit_steps_down_for_a_freer_client(self):
        drop = "[os.nice(5), resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))]"
        limited = self.client(drop)
        # Root's broker can lift the limit by itself.
        self.assertEqual(self.client()("hex(zeroblob(1000000))"), "00000")
        pid = self.status()["pid"]
        self.assertEqual((limited("'small'"), self.status()["pid"]), ("small", pid))
        self.assertLessEqual(os.getpriority(os.PRIO_PROCESS, pid), os.getpriority(os.PRIO_PROCESS, 0))
