from __future__ import annotations

import argparse
import ctypes
import os
import re
import shutil
import sys
import tempfile
import uuid
from contextlib import ExitStack
from typing import NoReturn

from .._dropin.options import MAX_TIMEOUT_MS, Options
from .._errors import FairgateError
from .._native import extension_path
from .environment import gated_environment, variables_for
from .public_copy import public_library
from .stand_in import end_as, stand_in_for, warn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        warn(message)
        sys.exit(2)


def _glob(text: str) -> str:
    bare = re.sub(r"\[[!^]?\]?[^\]]*\]", "x", re.sub(r"(?s)\\.", "x", text))
    for wrong, why in [
        (not text or "\n" in text, "Give a glob, on one line."),
        (re.search(r"[\[\\]", bare), "It has a [ that is not closed, or ends in \\."),
        (re.search(r"\{.*,.*\}", bare), "Braces are not expanded. Repeat the flag."),
        (text.endswith("/"), "It matches no file. Add a * at the end."),
        (text.startswith("~"), "~ is not expanded. Give the whole path."),
    ]:
        if wrong:
            raise argparse.ArgumentTypeError(f"'{text}' is invalid. {why}")
    return text


def _check_glob_variables() -> None:
    for name in ("FAIRGATE_ONLY", "FAIRGATE_EXCEPT"):
        try:
            for text in filter(None, os.environ.get(name, "").split("\n")):
                _glob(text)
        except argparse.ArgumentTypeError as error:
            raise FairgateError(f"{name}: {error}") from None


def _milliseconds(text: str) -> str:
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) <= MAX_TIMEOUT_MS:
        return text
    raise argparse.ArgumentTypeError(f"'{text}' is invalid. Give a whole number from 0 to {MAX_TIMEOUT_MS}.")


def _read_flags() -> argparse.Namespace:
    parser = _Parser(prog="python -m fairgate", allow_abbrev=False)
    commands = parser.add_subparsers(dest="job", required=True)
    commands.add_parser("extension", help="print the path of the SQLite extension")
    run = commands.add_parser(
        "run",
        allow_abbrev=False,
        usage="python -m fairgate run [options] [--] COMMAND [ARGUMENT...]",
        help="run an unchanged program through the gate",
    )
    for name, words in [("only", "gate only these files"), ("except", "leave these files alone")]:
        text = f"{words}; may be repeated (FAIRGATE_{name.upper()})"
        run.add_argument(f"--{name}", type=_glob, action="append", metavar="GLOB", help=text)
    run.add_argument(
        "--begin",
        choices=["immediate", "deferred"],
        help="deferred: take no turn until a transaction writes (FAIRGATE_BEGIN)",
    )
    run.add_argument(
        "--timeout-ms",
        type=_milliseconds,
        metavar="N",
        help="how long a write waits, whatever the program sets (FAIRGATE_TIMEOUT_MS)",
    )
    for name, text in [
        ("no-wal", "keep each file's journal mode (FAIRGATE_WAL=0)"),
        ("no-startup-wait", "do not wait for the creator of a new file (FAIRGATE_STARTUP_WAIT=0)"),
        ("summary", "at exit, print who wrote to each file, and how long they waited"),
        ("quiet", "print no notices (FAIRGATE_QUIET=1)"),
    ]:
        run.add_argument(f"--{name}", action="store_true", help=text)
    run.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.job == "run":
        flags.command = flags.command[flags.command[:1] == ["--"] :]
        if not flags.command:
            parser.error("missing required argument 'command'")
    return flags


def _begin_summary(library: ctypes.CDLL, undo: ExitStack) -> dict[str, str]:
    """Only the command's processes learn the file's name, and any user of those may write it."""
    try:
        folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="fairgate-summary-"))
        file = os.path.join(folder, uuid.uuid4().hex)
        open(file, "x").close()
        os.chmod(file, 0o666)
        os.chmod(folder, 0o711)
        os.environ["FAIRGATE_SUMMARY"] = file
        if library.fairgate_begin_summary():
            raise OSError(f"{tempfile.gettempdir()} has no room for it")
    except OSError as error:
        warn(f"There will be no summary: {error}.")
        return {}
    undo.callback(library.fairgate_print_summary)
    return {"FAIRGATE_SUMMARY": file}


def _run(flags: argparse.Namespace) -> int:
    variables = variables_for(flags)
    # The library reads them in this process too.
    os.environ.update(variables)
    # A wrong variable is better refused here than in each program.
    is_off = Options().off
    _check_glob_variables()
    path = library = None
    try:
        if not is_off:
            library = ctypes.CDLL(extension_path(), os.RTLD_LAZY)
            path = public_library(extension_path())
    except (FairgateError, OSError) as error:
        if not flags.quiet:
            warn(f"The native library did not load: {error}")
    with ExitStack() as undo:
        if library and flags.summary:
            variables.update(_begin_summary(library, undo))
        environment = gated_environment(variables, path)
        look = None
        if library and "/fairgate-" in environment.get("LD_PRELOAD", ""):
            library.fairgate_check_program(os.fsencode(shutil.which(flags.command[0]) or ""))
            look = library.fairgate_check_descendants
        elif library and sys.platform == "linux" and not flags.quiet:
            warn("There is no library to preload, so only Python takes turns.")
        status = stand_in_for(flags.command, environment, look)
    return end_as(status)


def main() -> int:
    flags = _read_flags()
    try:
        if flags.job == "run":
            return _run(flags)
        print(extension_path())
    except FairgateError as error:
        warn(str(error))
        return 2
    return 0
