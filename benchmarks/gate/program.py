"""A program that knows only sqlite3. It answers each line of JSON with another. program.js is its twin."""

import json
import sqlite3
import sys
from time import perf_counter

SELECT = "SELECT id, name, state FROM jobs WHERE id = ?"
INSERT = "INSERT INTO events (writer, number, note) VALUES (?, ?, ?)"
NOTE = "x" * 100


class Program:
    def __init__(self):
        self.settings = {}
        self.conn = None
        self.reads = self.written = 0

    def connect(self):
        conn = sqlite3.connect(self.settings["file"], timeout=60)
        conn.execute(f"PRAGMA synchronous = {self.settings['synchronous']}")
        return conn

    def read(self, conn):
        self.reads += 1
        conn.execute(SELECT, (1 + self.reads * 7919 % 10_000,)).fetchall()

    def insert(self, conn):
        conn.execute(INSERT, (self.settings["writer"], self.written, NOTE))
        self.written += 1

    def write(self, conn):
        self.insert(conn)
        conn.commit()

    def transaction(self, conn):
        conn.execute("BEGIN")
        self.read(conn)
        self.write(conn)

    def connect_read(self, _):
        conn = self.connect()
        self.read(conn)
        conn.close()

    def connect_write(self, _):
        conn = self.connect()
        self.write(conn)
        conn.close()

    def open(self, **settings):
        if self.conn:
            self.conn.close()
        self.settings.update(settings)
        self.conn, self.written = self.connect(), 0
        return {"gated": hasattr(self.conn, "exclusive")}

    def close(self):
        self.conn.close()

    def count(self):
        return {"written": self.written}

    def repeat(self, operation, count):
        work, conn = getattr(self, operation.replace("-", "_")), self.conn
        began = perf_counter()
        for _ in range(count):
            work(conn)
        return {"ms": (perf_counter() - began) * 1000}

    def hold(self):
        self.insert(self.conn)

    def commit(self):
        self.conn.commit()


program = Program()
for line in sys.stdin:
    message = json.loads(line)
    print(json.dumps(getattr(program, message.pop("step"))(**message) or {}), flush=True)
