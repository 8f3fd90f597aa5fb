"""A process that calls `fairgate.open` and its handles as it is told to. python.ts is the other end.

A request is a line, `[id, handle, method, arguments, options]`, and has a thread of its own.
"""

import json
import sqlite3
import sys
import threading

import fairgate

TAGS = {"$integer": int, "$real": float, "$bytes": bytes.fromhex}
CLASSES = {
    "CONSTRAINT": sqlite3.IntegrityError,
    "MISMATCH": sqlite3.IntegrityError,
    "TOOBIG": sqlite3.DataError,
}

handles = {}
output = threading.Lock()


def revive(fields):
    return next((TAGS[name](value) for name, value in fields.items() if name in TAGS), fields)


def plain(value):
    if isinstance(value, fairgate.Result):
        return plain(
            {"changes": value.changes, "lastInsertRowid": value.last_insert_rowid, "rows": value.rows}
        )
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, float):
        return {"$real": json.dumps(value)}
    return {"$integer": str(value)} if isinstance(value, int) else value


def code_of(error):
    """An error of the wrong class gives that class, and so fails its case."""
    code = getattr(error, "code", "")
    source, _, kind = code.partition("_")
    wanted = (
        CLASSES.get(kind.split("_")[0], sqlite3.OperationalError)
        if source == "SQLITE"
        else fairgate.FairgateError
    )
    return code if type(error) is wanted else type(error).__name__


def serve(number, name, method, arguments, options):
    try:
        if method == "open":
            handles[name] = fairgate.open(*arguments, **options)
            answer = {"value": handles[name].mode}
        else:
            answer = {"value": plain(getattr(handles[name], method)(*arguments, **options))}
    except Exception as error:
        failure = {"code": code_of(error), "outcome": getattr(error, "outcome", None), "message": str(error)}
        answer = {"error": {**failure, "overload": fairgate.is_overload(error)}}
    with output:
        print(json.dumps({"id": number, **answer}), flush=True)


for line in sys.stdin:
    threading.Thread(target=serve, args=json.loads(line, object_hook=revive), daemon=True).start()
