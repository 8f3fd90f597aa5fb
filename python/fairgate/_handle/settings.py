"""The file and options of a handle."""

from __future__ import annotations

import os

from .._errors import FairgateError, bad_option
from .._gate.link import FOREIGN_KEYS, FULL_SYNC, MAX_WAITING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IN_MEMORY = ":memory:"
MAX_MS = 2**31 - 1
_ON, _OFF = ("1", "on", "true", "yes"), ("0", "off", "false", "no")


class Settings:
    # The identity of the file, once it is open.
    file_id: str | None = None
    # Commits were left out of the database while no caller was there to be told. The next one is.
    pending_error: FairgateError | None = None

    def __init__(self, target: object, options: dict[str, Any]) -> None:
        for name in ("broker", "foreign_keys", "readonly", "fallback", "exactly_once"):
            if not isinstance(options[name], bool):
                raise bad_option(f"The option {name}", "True or False", options[name])
        level = str(options["synchronous"]).lower()
        if level not in ("full", "normal"):
            raise bad_option("The option synchronous", '"full" or "normal"', options["synchronous"])
        self.full_sync = level == "full"
        self.broker: bool = options["broker"]
        self.foreign_keys: bool = options["foreign_keys"]
        self.readonly: bool = options["readonly"]
        self.fallback: bool = options["fallback"]
        self.exactly_once: bool = options["exactly_once"]
        self.acquire_timeout_ms = number_option("acquire_timeout_ms", options["acquire_timeout_ms"])
        self.statement_timeout_ms = number_option("statement_timeout_ms", options["statement_timeout_ms"])
        self.max_waiting = number_option("max_waiting", options["max_waiting"], 1, MAX_WAITING)
        # The connections of the handle's own that are waiting for a turn.
        self.waiting: set[object] = set()
        self.flags = FULL_SYNC * self.full_sync | FOREIGN_KEYS * self.foreign_keys
        # For each PRAGMA, the spellings of the value that it already has.
        self.in_force: dict[str, tuple[str, ...]] = {
            "journal_mode": ("memory", "wal") if target == IN_MEMORY else ("wal",),
            "foreign_keys": _ON if self.foreign_keys else _OFF,
            "synchronous": ("2", "full") if self.full_sync else ("1", "normal"),
        }
        self.file = IN_MEMORY if target == IN_MEMORY else _usable_file(_path_of(target), self.readonly)


def number_option(name: str, value: object, least: int = 0, most: int = MAX_MS) -> int:
    """Takes digits in a string too, as they come from the environment. A fraction rounds up."""
    try:
        number = float(value) if isinstance(value, (str, int, float)) and not isinstance(value, bool) else -1
    except (ValueError, OverflowError):
        number = -1
    if not least <= number <= most:
        raise bad_option(f"The option {name}", f"a number from {least} to {most}", value)
    return int(-(-number // 1))


def _problem(file: str, problem: str) -> FairgateError:
    return FairgateError(f"Cannot open {file}: {problem}.")


def _path_of(target: object) -> str:
    text = os.fsdecode(target) if isinstance(target, (str, bytes, os.PathLike)) else ""
    if not text or "\0" in text:
        raise FairgateError('The database must be a path, a file: URL or ":memory:".')
    scheme, is_url, _ = text.partition("://")
    # The rest of a URL may hold a password.
    if is_url and scheme != "file" and scheme.replace("+", "").isalnum():
        raise _problem(f"a {scheme}: URL", "a SQLite database is a path or a file: URL")
    if text.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        if "?" in text:
            raise _problem(text.partition("?")[0], "URI parameters are not supported; use options")
        if urlsplit(text).netloc not in ("", "localhost"):
            raise _problem(text, "a file: URL cannot name a host")
        text = unquote(urlsplit(text).path)
    if text != text.rstrip():
        raise _problem(repr(text), "the name ends in white space")
    return text


def _usable_file(path: str, readonly: bool) -> str:
    """The one name of a file. Raises, naming the cause, unless SQLite could use it and the WAL beside it."""
    file = os.path.realpath(path)
    folder = os.path.dirname(file)
    exists = os.path.exists(file)
    if not os.path.isdir(folder):
        raise _problem(file, f"the folder {folder} does not exist")
    if exists and not os.path.isfile(file):
        raise _problem(file, "it is a folder" if os.path.isdir(file) else "it is not a file")
    if readonly and not exists:
        raise _problem(file, "there is no such file, and readonly=True creates none")
    advice = ". To only read, pass readonly=True" if exists else ""
    if not readonly and not os.access(folder, os.W_OK):
        raise _problem(file, f"the folder {folder} is read-only for this user{advice}")
    if not readonly and exists and not os.access(file, os.W_OK):
        raise _problem(file, f"the file is read-only for this user{advice}")
    return file
