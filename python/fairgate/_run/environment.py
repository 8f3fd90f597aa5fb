"""The variables by which `run` gets into a command, as in src/cli/run/environment.ts."""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import tempfile
from contextlib import suppress

# LD_PRELOAD has no way to quote these.
_SPECIAL = re.compile(r"[\s:$]")


def variables_for(flags: argparse.Namespace) -> dict[str, str]:
    only, left_alone = ("\n".join(vars(flags)[name] or []) for name in ("only", "except"))
    outer = os.environ.get("FAIRGATE_RUN", ".")
    by_variable = outer == "." and (os.environ.get("FAIRGATE_ONLY") or os.environ.get("FAIRGATE_EXCEPT"))
    variables = {
        "FAIRGATE_ONLY": only,
        "FAIRGATE_EXCEPT": left_alone,
        "FAIRGATE_WAL": flags.no_wal and "0",
        "FAIRGATE_BEGIN": flags.begin,
        "FAIRGATE_TIMEOUT_MS": flags.timeout_ms,
        "FAIRGATE_STARTUP_WAIT": flags.no_startup_wait and "0",
        "FAIRGATE_QUIET": flags.quiet and "1",
        # It marks the run, and is where a relative glob starts.
        "FAIRGATE_RUN": os.getcwd() if only or left_alone or by_variable else outer,
    }
    return {name: value for name, value in variables.items() if value}


def _plain_name_for(folder: str) -> str | None:
    """The link outlives the run, as the programs that it starts may."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    link = os.path.join(tempfile.gettempdir(), f"fairgate-{os.geteuid()}-{digest}")
    with suppress(OSError):
        os.symlink(folder, link)
    with suppress(OSError):
        if os.lstat(link).st_uid == os.geteuid() and os.readlink(link) == folder:
            return None if _SPECIAL.search(link) else link
    return None


def _preload_entry(library: str) -> str | None:
    real = os.path.join(os.path.dirname(library), "preload")
    if not os.path.isdir(real):
        return None
    name = "fairgate-any.so" if os.path.exists(f"{real}/fairgate-any.so") else "fairgate-$PLATFORM.so"
    folder = _plain_name_for(real) if _SPECIAL.search(real) else real
    return folder and os.path.join(folder, name)


def _inherited() -> dict[str, str]:
    """As it was before Python changed the locale in it."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return dict(os.environ)
    return dict(entry.partition("=")[::2] for entry in entries if entry.find("=") > 0)


def gated_environment(variables: dict[str, str], library: str | None) -> dict[str, str]:
    environment = {**_inherited(), **variables}

    def put_first(name: str, entry: str) -> None:
        others = environment[name].split(os.pathsep) if environment.get(name) else []
        environment[name] = os.pathsep.join([entry, *(other for other in others if other != entry)])

    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    put_first("PYTHONPATH", os.path.join(package, "_boot"))
    if library:
        environment["FAIRGATE_EXTENSION"] = library
    entry = library and _preload_entry(library)
    if entry:
        put_first("LD_PRELOAD", entry)
        put_first("ASAN_OPTIONS", "verify_asan_link_order=0")
    return environment
