"""What `open` says of a write whose answer never came."""

import os
import signal
import socket
import sqlite3
import struct
import time
from unittest import mock

from support import Background, Case, ask_broker, until

import fairgate
from fairgate._gate import link
from fairgate._handle import channel

INCREMENT = "UPDATE t SET v = v + 1 RETURNING v"


class LostAnswers(Case):
    def setUp(self):
        super().setUp()
        self.write(0)

    def lose_next_answer(self, then=lambda: None):
        """Stands in for the socket. It takes the broker's answer, which follows its commit, and kills it."""
        pid = self.status()["pid"]
        os.rename(f"{self.file}-gate/socket", f"{self.file}-gate/real")
        listener = self.enter(socket.socket(socket.AF_UNIX))
        listener.bind(f"{self.file}-gate/socket")
        listener.listen()

        def frame(source):
            header = source.recv(18, socket.MSG_WAITALL)
            return header + source.recv(struct.unpack("<I14x", header)[0] - 18, socket.MSG_WAITALL)

        def relay():
            with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as broker:
                listener.close()
                broker.connect(f"{self.file}-gate/real")
                os.rename(f"{self.file}-gate/real", f"{self.file}-gate/socket")
                client.sendall(frame(broker))
                broker.sendall(frame(client) + frame(client))
                frame(broker)
                os.kill(pid, signal.SIGKILL)
                broker.recv(1)
                then()

        self.addCleanup(Background(relay).result)

    def open_losing(self, then=lambda: None, **options):
        self.open()
        self.lose_next_answer(then)
        return self.open(**options)

    def assertUnknown(self, call, *args, **kwargs):
        with self.assertRaises(fairgate.FairgateError) as caught:
            call(*args, **kwargs)
        self.assertEqual(caught.exception.outcome, "unknown")
        return caught.exception

    def test_it_is_unknown_and_is_not_sent_again(self):
        db = self.open_losing()
        self.assertEqual(self.assertUnknown(db.get, INCREMENT).code, "FAIRGATE_CONNECTION_LOST")
        self.assertEqual(db.get(INCREMENT), {"v": 2})

    def test_exactly_once_gives_the_original_rows(self):
        db = self.open_losing(exactly_once=True)
        self.assertEqual([db.get(INCREMENT), db.get(INCREMENT)], [{"v": 1}, {"v": 2}])

    def test_exactly_once_gives_the_original_failure(self):
        def remove_the_cause():
            conn = sqlite3.connect(self.file, isolation_level=None)
            conn.execute("DELETE FROM t")
            conn.close()

        db = self.open_losing(remove_the_cause, exactly_once=True)
        with self.assertRaises(sqlite3.IntegrityError) as caught:
            db.run("INSERT INTO t (v) VALUES (0)")
        self.assertEqual((caught.exception.outcome, self.values()), ("rolled-back", []))

    def test_exactly_once_does_not_take_a_later_timeout_for_the_answer(self):
        outsider = self.stock(check_same_thread=False)
        db = self.open_losing(lambda: outsider.execute("BEGIN IMMEDIATE"), exactly_once=True)
        self.assertUnknown(db.get, INCREMENT, acquire_timeout_ms=1000)
        outsider.rollback()
        self.assertEqual(self.values(), [1])

    def test_exactly_once_does_not_repeat_a_write_in_direct_mode(self):
        db = self.open_losing(exactly_once=True)
        self.without_node()
        with self.assertWarns(fairgate.FairgateWarning):
            self.assertUnknown(db.get, INCREMENT)
        self.assertEqual(self.values(), [1])

    def test_a_write_after_the_broker_has_stopped_goes_to_the_next(self):
        db = self.open()
        ask_broker(self.file, 13)
        self.assertEqual((db.get(INCREMENT), db.mode), ({"v": 1}, "gate"))

    def test_a_frozen_broker_is_given_up(self):
        db = self.open()
        pid = self.status()["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            with mock.patch.object(link, "_MAX_SILENT_PROBES", 0):
                self.assertUnknown(db.get, INCREMENT, acquire_timeout_ms=1)
        finally:
            os.kill(pid, signal.SIGCONT)

    def test_direct_mode_tries_the_gate_again(self):
        with mock.patch.dict(os.environ, FAIRGATE_BIN="/missing"), self.assertWarns(fairgate.FairgateWarning):
            db = self.open()
        self.assertEqual(db.mode, "direct")
        self.start_broker()
        with mock.patch.object(channel, "monotonic", lambda: time.monotonic() + 3):
            until(lambda: db.run(INCREMENT) and db.mode == "gate")
