"""The options of a drop-in connection, from arguments and the environment."""

from __future__ import annotations

import os

from .._errors import bad_option

DEFAULT_TIMEOUT_MS = 60_000
STOCK_TIMEOUT_MS = 5000
MAX_TIMEOUT_MS = 2**31 - 1
_SWITCHES = {
    **dict.fromkeys(["1", "true", "on", "yes"], True),
    **dict.fromkeys(["0", "false", "off", "no"], False),
}
_VARIABLES = [b"FAIRGATE" + end for end in (b"", b"_WAL", b"_BEGIN", b"_TIMEOUT_MS", b"_SYNC")]


class Options:
    __slots__ = ("forced_timeout_ms", "immediate", "off", "wal")

    def __init__(self, wal: bool | None = None, begin: str | None = None) -> None:
        self.off = _setting("FAIRGATE") == "off"

        if wal is None:
            text = _setting("FAIRGATE_WAL") or "1"
            wal = _SWITCHES.get(text)
            if wal is None:
                raise bad_option("FAIRGATE_WAL", "true or false", text)
        elif not isinstance(wal, bool):
            raise bad_option("The option wal", "True or False", wal)
        self.wal = wal

        name = "FAIRGATE_BEGIN" if begin is None else "The option begin"
        mode = (_setting(name) or "immediate") if begin is None else str(begin).lower()
        if mode not in ("immediate", "deferred"):
            raise bad_option(name, '"immediate" or "deferred"', mode)
        self.immediate = mode == "immediate"

        # It overrides the program's own timeout, which an ORM may give no way to change.
        text = _setting("FAIRGATE_TIMEOUT_MS")
        if text and not (
            text.isascii() and text.isdigit() and len(text) < 11 and int(text) <= MAX_TIMEOUT_MS
        ):
            raise bad_option("FAIRGATE_TIMEOUT_MS", f"a whole number from 0 to {MAX_TIMEOUT_MS}", text)
        self.forced_timeout_ms = int(text) if text else None

        # The extension reads this one itself, but has no way to complain.
        text = _setting("FAIRGATE_SYNC")
        if text not in ("", "own", "shared"):
            raise bad_option("FAIRGATE_SYNC", '"own" or "shared"', text)


_last: tuple[object, Options | None] = (None, None)


def options_for(wal: bool | None, begin: str | None) -> Options:
    """`Options`, made anew only when something has changed. `os.environ` is slow to say that it has not."""
    global _last
    variables = getattr(os.environ, "_data", None)
    if variables is None or not os.supports_bytes_environ:
        return Options(wal, begin)
    given = [wal, type(wal), begin, *map(variables.get, _VARIABLES)]
    known, options = _last
    if options is None or given != known:
        options = Options(wal, begin)
        _last = (given, options)
    return options


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
