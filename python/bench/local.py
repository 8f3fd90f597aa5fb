"""`open(broker=False)` beside stock sqlite3: `python bench/local.py [alone] [files] [lists]`.

Stock is in WAL mode, with a 60 s timeout and BEGIN IMMEDIATE. The files go in the working folder.
For many processes, use `fairgate bench sqlite --client python --contenders local,stock`.
"""

from __future__ import annotations

import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from time import perf_counter
from typing import Any

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

CONTENDERS = ("local", "stock")
CREATE = "CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, job, note)"
INSERT = "INSERT INTO events (job, note) VALUES (?, ?)"
Run = Callable[[str, list[Any]], object]


def connect(contender: str, file: str, synchronous: Any = "full") -> Run:
    if contender == "local":
        import fairgate

        return fairgate.open(file, broker=False, fallback=False, synchronous=synchronous).run
    conn = sqlite3.connect(file, timeout=60, isolation_level="IMMEDIATE")
    conn.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}")

    def run(sql: str, params: list[Any]) -> object:
        with conn:
            return conn.execute(sql, params).fetchall()

    return run


def write_for(run: Run, seconds: float) -> int:
    count = 0
    stop = perf_counter() + seconds
    while perf_counter() < stop:
        run(INSERT, [7, "started"])
        count += 1
    return count


def alone(folder: str) -> None:
    for level in ("full", "normal"):
        runs = [connect(name, f"{folder}/{name}-{level}.db", level) for name in CONTENDERS]
        for run in runs:
            run(CREATE, [])
        rounds = [[write_for(run, 0.1) * 10 for run in runs] for _ in range(30)]
        ours, stock = map(statistics.median, zip(*rounds))
        ratio = statistics.median(local / theirs for local, theirs in rounds)
        print(f"one process at {level}: {ours:,.0f} writes/s, stock {stock:,.0f}, {ratio:.2f}x")


def use_files(name: str, folder: str) -> object:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    runs = [connect(name, f"{folder}/tenant-{name}-{number}.db") for number in range(500)]
    for run in runs:
        run(CREATE, [])
        run(INSERT, [7, "started"])
        run("INSERT INTO events (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET job = 8", [])
        run("SELECT * FROM events", [])
    return runs


def use_lists(name: str, folder: str) -> object:
    run = connect(name, f"{folder}/lists-{name}.db", "normal")
    run(CREATE, [])
    for length in [*range(500, 1500)] * 2:
        run(f"UPDATE events SET note = 'x' WHERE id IN ({', '.join('?' * length)})", [*range(length)])
    return run


def memory(use: str, folder: str) -> None:
    for name in CONTENDERS:
        subprocess.run([sys.executable, __file__, "--use", use, name, folder], check=True)


def report_use(use: str, name: str, folder: str) -> None:
    began = perf_counter()
    kept = {"files": use_files, "lists": use_lists}[use](name, folder)
    with open("/proc/self/status") as status:
        peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    with open(f"/proc/self/task/{os.getpid()}/children") as children:
        others = len(children.read().split())
    print(f"{use}, {name}: {peak_kb / 1024:.1f} MB, {others} other processes, {perf_counter() - began:.1f} s")
    del kept


if __name__ == "__main__":
    if sys.argv[1:2] == ["--use"]:
        report_use(*sys.argv[2:])
        sys.exit()
    for row in sys.argv[1:] or ["alone", "files", "lists"]:
        with tempfile.TemporaryDirectory(prefix="fairgate-bench-", dir=".") as scratch:
            if row in ("files", "lists"):
                memory(row, scratch)
            else:
                alone(scratch)
