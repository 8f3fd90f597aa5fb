"""fairgate's errors, and SQLite's in the shape that they have in every mode and version of Python."""

from __future__ import annotations

import sqlite3

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, TypeVar

    Outcome = Literal["not-started", "rolled-back", "unknown"]
    E = TypeVar("E", bound=BaseException)

_MAX_WARNED = 1000
_warned: dict[str, object] = {}


class FairgateError(Exception):
    """An error of fairgate's own. Errors from the database keep their own class and message."""

    __module__ = "fairgate"

    def __init__(self, message: str, code: str = "FAIRGATE_CONFIG", outcome: Outcome = "not-started") -> None:
        super().__init__(message)
        self.code = code
        self.outcome = outcome


class FairgateWarning(RuntimeWarning):
    """Writes go to SQLite with no broker, or with no fair queue."""

    __module__ = "fairgate"


def is_overload(error: BaseException | None) -> bool:
    """True where HTTP 503 is the answer: the database is busy, and the call is sound. Follows `__cause__`."""
    seen = set()
    while error is not None and id(error) not in seen:
        if getattr(error, "code", "") in ("FAIRGATE_ACQUIRE_TIMEOUT", "FAIRGATE_QUEUE_FULL") or is_busy(
            error
        ):
            return True
        seen.add(id(error))
        error = error.__cause__
    return False


def is_busy(error: BaseException) -> bool:
    # Errors have no code before Python 3.11.
    return isinstance(error, sqlite3.OperationalError) and str(error).startswith("database is locked")


def busy_error(why: str) -> sqlite3.OperationalError:
    """The driver's usual busy error, which programs already handle."""
    error = sqlite3.OperationalError("database is locked")
    vars(error).update(sqlite_errorcode=5, sqlite_errorname="SQLITE_BUSY")
    add_note(error, why)
    return error


def add_note(error: BaseException, note: str) -> None:
    """`error.add_note`, which is new in Python 3.11."""
    vars(error).setdefault("__notes__", []).append(note)


def warn_direct(file: str, reason: str, *, queues: bool = False) -> None:
    """Warns once for each file."""
    mark = object()
    if len(_warned) < _MAX_WARNED and _warned.setdefault(file, mark) is mark:
        import warnings

        message = f"Writes to {file} go straight to SQLite, with no fair queue. {reason}."
        if queues:
            message = f"Writes to {file} run in this process, which broker=False would ask for. {reason}."
        warnings.warn(message, FairgateWarning, stacklevel=2)


def with_outcome(error: E, outcome: Outcome) -> E:
    """Gives an error an `outcome`, unless it has one."""
    vars(error).setdefault("outcome", outcome)
    return error


def bad_option(name: str, expected: str, value: object) -> FairgateError:
    return FairgateError(f"{name} must be {expected}, but it is {printable(repr(value), 40)}.")


def printable(text: str, max_length: int = 200) -> str:
    """Users' text, made safe for a terminal or a log: one line, with no control characters."""
    line = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text[: max_length * 8].split()))
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
