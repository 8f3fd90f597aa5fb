"""Errors from the broker and from sqlite3, in one shape: sqlite3's class, with `code` and `outcome`."""

from __future__ import annotations

import _thread
import sqlite3

from .. import _native
from .._dropin.state import is_writing_directly
from .._errors import FairgateError, with_outcome
from .._gate.runtime_dir import disk_is_full

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._errors import Outcome

# As sqlite3 chooses them. Any other code is an OperationalError.
_CLASSES: dict[str, type[Exception]] = {
    "CONSTRAINT": sqlite3.IntegrityError,
    "MISMATCH": sqlite3.IntegrityError,
    "TOOBIG": sqlite3.DataError,
    "INTERNAL": sqlite3.InternalError,
    "MISUSE": sqlite3.InterfaceError,
    "RANGE": sqlite3.InterfaceError,
    "CORRUPT": sqlite3.DatabaseError,
    "NOTADB": sqlite3.DatabaseError,
    "AUTH": sqlite3.DatabaseError,
}
# SQLite's messages for these do not say which file.
_ABOUT_THE_FILE = ("NOTADB", "CANTOPEN", "READONLY", "FULL", "IOERR", "CORRUPT", "PERM")
# Before Python 3.11, the message is all that sqlite3 tells.
_BY_MESSAGE = {
    "UNIQUE constraint": "CONSTRAINT_UNIQUE",
    "NOT NULL constraint": "CONSTRAINT_NOTNULL",
    "CHECK constraint": "CONSTRAINT_CHECK",
    "FOREIGN KEY constraint": "CONSTRAINT_FOREIGNKEY",
    "cannot store": "CONSTRAINT_DATATYPE",
    "datatype mismatch": "MISMATCH",
    "database is locked": "BUSY",
    "database table is locked": "LOCKED",
    "database or disk is full": "FULL",
    "database disk image": "CORRUPT",
    "disk I/O error": "IOERR",
    "file is not a database": "NOTADB",
    "unable to open": "CANTOPEN",
    "attempt to write a readonly": "READONLY",
    "string or blob too big": "TOOBIG",
}
# The broker speaks of JavaScript's names.
_PYTHON_WORDS = {
    "raise acquireTimeoutMs": "raise acquire_timeout_ms",
    "statementTimeoutMs": "statement_timeout_ms",
    "maxWaiting is": "max_waiting is",
    "Await writes before making more": "Try again later",
    "takes an array of": "takes a list of",
    "but got an object": "but got a dict",
    "go in an object": "go in a dict",
}


def sqlite_error(code: str, message: str, outcome: Outcome) -> Exception:
    error = _CLASSES.get(code.split("_")[1], sqlite3.OperationalError)(message)
    vars(error).update(code=code, outcome=outcome, sqlite_errorname=code)
    if hasattr(sqlite3, code):
        vars(error)["sqlite_errorcode"] = getattr(sqlite3, code)
    return error


def from_broker(failure: dict[str, Any]) -> Exception:
    name, message, outcome = failure["name"], failure["message"], failure["outcome"]
    if name == "SqliteError":
        return sqlite_error(failure["code"], message, outcome)
    for theirs, ours in _PYTHON_WORDS.items():
        message = message.replace(theirs, ours)
    if name == "FairgateError":
        return FairgateError(message, failure["code"], outcome)
    return with_outcome(TypeError(message), outcome)


def from_driver(error: BaseException, outcome: Outcome, file: str) -> Exception:
    code = code_of(error)
    about_the_file = code.split("_")[1] in _ABOUT_THE_FILE
    return sqlite_error(
        code, f"{error}{_cause(code, file)}: {file}" if about_the_file else str(error), outcome
    )


def _cause(code: str, file: str) -> str:
    if code.endswith(("_DBMOVED", "_VNODE", "_SHORT_READ")):
        return (
            " (the database, its -wal or its -shm was moved, deleted or cut short while in use: "
            "close every connection to it)"
        )
    # SQLite reports a full disk as a plain I/O error when it meets it while opening a file.
    return (
        " (the disk is full)"
        if code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")) and disk_is_full(file)
        else ""
    )


def code_of(error: BaseException) -> str:
    code: str = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_"):
        return code
    otherwise = "CONSTRAINT_TRIGGER" if isinstance(error, sqlite3.IntegrityError) else "ERROR"
    return "SQLITE_" + next(
        (name for start, name in _BY_MESSAGE.items() if str(error).startswith(start)), otherwise
    )


def file_moved(file: str) -> FairgateError:
    return FairgateError(
        f"{file} was deleted or replaced after this handle opened it. Close the handle, and "
        "open the file again.",
        "FAIRGATE_CLOSED",
    )


def refuse_self_deadlock(file: str) -> None:
    held = _native.holding(file)
    # A thread that runs no Python, as a numerical library's, commits nothing.
    if held == _native.HELD or (held and not _thread._count()) or is_writing_directly(file):
        raise waits_for_itself(file) from None


def waits_for_itself(file: str) -> FairgateError:
    return FairgateError(
        f"This thread is writing to {file}, and this call would wait for that. If that is on a connection, "
        "commit first, or use that connection. In a signal handler, raise, and write where that is caught.",
        "FAIRGATE_SELF_DEADLOCK",
    )


def wal_lost(file: str, consequence: str) -> FairgateError:
    return FairgateError(
        f"The -wal or -shm file of {file} was deleted or replaced while it was in use. {consequence}",
        "FAIRGATE_CONNECTION_LOST",
    )


def incomplete(error: sqlite3.Error, file: str) -> Exception:
    """Says what the error of a last checkpoint means."""
    return sqlite_error(
        code_of(error),
        "Nothing is lost, but the database is not complete without its -wal file, so copy both. "
        f"The last checkpoint failed with {error}: {file}",
        "unknown",
    )
