"""member.js's twin: `python3 member.py ROLE FILE`."""

import json
import sys

import fairgate

role, file = sys.argv[1:]
db = None


def connect():
    global db
    db = db or fairgate.open(file, broker=role == "Python broker", acquire_timeout_ms=5000)
    return db


def write(value):
    connect().run("INSERT INTO t VALUES (?, zeroblob(500))", [value])


def read():
    return [row["v"] for row in connect().all("SELECT v FROM t ORDER BY rowid")]


def close():
    global db
    closing, db = db, None
    if closing:
        closing.close()


for line in sys.stdin:
    command, *values = line.split()
    try:
        rows = {"write": write, "read": read, "close": close}[command](*values)
        answer = {} if rows is None else {"rows": rows}
    except Exception as error:
        answer = {"error": {"code": error.code, "message": str(error), "outcome": error.outcome}}
    print(json.dumps(answer), flush=True)
