"""A process that uses sqlite3 as it is told to. peer.js is its twin, and peers.ts gives the protocol.

Its argument says how to get the gate.
"""

import gc
import json
import os
import shutil
import sqlite3
import sys
import time
from urllib.parse import quote

entry = sys.argv[1]
if entry != "stock":
    import fairgate
connect = fairgate.connect if entry == "loader" else sqlite3.connect

connections = {}
cursors = {}
holds = {}
changed_variables = set()


def sql(name, text):
    return connections[name].execute(text).fetchall()


def script(name, text):
    connections[name].executescript(text)


def copy(source, target):
    shutil.copytree(source, target)


def child():
    pid = os.fork()
    if pid == 0:
        time.sleep(600)
        os._exit(0)
    return pid


def variables(values):
    changed_variables.update(values)
    os.environ.update(values)


def open_connection(name, file, options):
    if options.pop("readOnly", False):
        file, options["uri"] = f"file:{quote(file)}?mode=ro", True
    if "timeout" in options:
        options["timeout"] /= 1000
    db = connections[name] = connect(file, isolation_level=None, **options)
    if entry == "extension":
        db.enable_load_extension(True)
        db.load_extension(fairgate.extension_path())


def drop(name):
    del connections[name]
    gc.collect()


def iterate(name, text):
    cursors[name] = connections[name].execute(text)
    return cursors[name].fetchone()


def hold(name):
    block = connections[name].exclusive()
    block.__enter__()
    holds.setdefault(name, []).append(block)


def serialize(name, copy_name):
    connections[copy_name] = connect(":memory:")
    connections[copy_name].deserialize(connections[name].serialize())


def repeat(name, rounds, steps):
    last = None
    for step in steps * rounds:
        if isinstance(step, int):
            time.sleep(step / 1000)
        elif rows := sql(name, step.replace("$last", str(last))):
            last = rows[0][0]


def reset():
    cursors.clear()
    holds.clear()
    for db in connections.values():
        db.close()
    connections.clear()
    while changed_variables:
        del os.environ[changed_variables.pop()]


operations = {
    **{each.__name__: each for each in [sql, script, copy, child, variables, drop, iterate, hold]},
    **{each.__name__: each for each in [serialize, repeat, reset]},
    "pid": os.getpid,
    "open": open_connection,
    "close": lambda name: connections[name].close(),
    "drain": lambda name: cursors.pop(name).fetchall(),
    "abandon": lambda name: cursors.pop(name).close(),
    "release": lambda name: holds[name].pop().__exit__(None, None, None),
}

for line in sys.stdin:
    operation, *args = json.loads(line)
    try:
        answer = {"value": operations[operation](*args)}
    except Exception as error:
        aside = "\n".join(getattr(error, "__notes__", []))
        answer = {"error": {"name": type(error).__name__, "message": str(error), "aside": aside}}
    print(json.dumps(answer), flush=True)
