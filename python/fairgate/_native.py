"""The native library: finding it, and calling its plain C functions."""

from __future__ import annotations

import os
import sqlite3
import sys

from ._cleanup import always, pass_on_foreign
from ._errors import FairgateError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The flags of `expect`.
DEFERRED, FORCED_TIMEOUT, MOVABLE, EVENT_LOOP, NO_TURNS, LENGTHENED_TIMEOUT = 1, 2, 4, 8, 16, 32
OWNED = 1024
# The causes that `refusal` gives.
UNKNOWN, TIMED_OUT, OWN_THREAD, STALE_SNAPSHOT, SIGNALLED = range(5)
# The answers of `holding`.
NOT_HELD, HELD, HELD_MOVABLY = range(3)

CANNOT_LOAD = "This Python's sqlite3 cannot load an extension"

_CANCEL = -1
_MAX_TEXT_BYTES = 1024


def extension_path() -> str:
    """The SQLite extension, for any driver's `load_extension`. It gates the connection that loads it."""
    chosen = os.environ.get("FAIRGATE_EXTENSION")
    if chosen:
        if not os.path.isfile(chosen):
            raise FairgateError(f"FAIRGATE_EXTENSION names {chosen}, which is not a file.")
        return os.path.abspath(chosen)
    package = os.path.dirname(os.path.abspath(__file__))
    native = os.path.join(os.path.dirname(os.path.dirname(package)), "native")
    for folder in (package, f"{native}/build"):
        if os.path.isfile(f"{folder}/fairgate.so"):
            return f"{folder}/fairgate.so"
    if sys.platform == "linux":
        machine = os.uname().machine
        processor = {"x86_64": "x64", "aarch64": "arm64"}.get(machine, machine)
        libc = "glibc" if _has_glibc() else "musl"
        prebuilt = f"{native}/prebuilt/linux-{processor}-{libc}/fairgate.so"
        if os.path.isfile(prebuilt):
            return prebuilt
    raise FairgateError(
        f"{package} has no fairgate.so. Install a C compiler and then fairgate again, "
        "or name the library in FAIRGATE_EXTENSION."
    )


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return False


class Library:
    def __init__(self) -> None:
        self.path = extension_path()
        # `ctypes` adds up to 500 kB and 10 ms to what `_ctypes` costs, and nothing that is needed here.
        c: Any = __import__("_ctypes")
        integer = type("Int", (c._SimpleCData,), {"_type_": "i"})
        self._text: Any = type("Char", (c._SimpleCData,), {"_type_": "c"})

        # These calls are short, so they keep the interpreter's lock.
        flags = c.FUNCFLAG_CDECL | c.FUNCFLAG_PYTHONAPI
        function = type("Function", (c.CFuncPtr,), {"_flags_": flags, "_restype_": integer})
        ours = c.dlopen(self.path, os.RTLD_NOW)
        self.expect, self._explain, self.holding, self._blocking, self.covers, self.deadline, init = (
            function(c.dlsym(ours, f"fairgate_{name}"))
            for name in ("expect", "explain", "holding", "blocking", "covers", "deadline", "auto_init")
        )
        wide = type("Wide", (c._SimpleCData,), {"_type_": "Q"})
        wide_function = type("Function", (c.CFuncPtr,), {"_flags_": flags, "_restype_": wide})
        self.inode = wide_function(c.dlsym(ours, "fairgate_inode"))
        self.wal_was_used = function(c.dlsym(ours, "fairgate_wal_was_used"))
        try:
            # The search covers the libraries that the module links, and so finds its very SQLite.
            driver = c.dlopen(getattr(sys.modules["_sqlite3"], "__file__", None), os.RTLD_NOW)
            function(c.dlsym(driver, "sqlite3_auto_extension"))(init)
        except OSError as error:
            # SQLite is built into the module, and hidden.
            pass_on_foreign(error)
        # Whether `expect(timeout_ms, flags, 0)` is enough to gate the thread's next connection.
        self.automatic = always(self.cancel, self._is_automatic)

    def _is_automatic(self) -> bool:
        self.expect(0, NO_TURNS, 0)
        sqlite3.Connection(":memory:").close()
        return not self.cancel()

    def reaches_sqlite3(self) -> bool:
        return self.automatic or hasattr(sqlite3.Connection, "enable_load_extension")

    def cancel(self) -> bool:
        """Call this if the connection that was expected may not have opened. True if it has not."""
        return bool(self.expect(0, _CANCEL, 0))

    def load_into(self, conn: Any, timeout_ms: int, flags: int) -> bool:
        """The way in where it is not `automatic`. False if this sqlite3 loads no extensions."""
        stock: Any = sqlite3.Connection

        def load() -> None:
            stock.enable_load_extension(conn, True)
            self.expect(timeout_ms, flags, 0)
            stock.load_extension(conn, self.path)

        try:
            always(self.cancel, always, lambda: stock.enable_load_extension(conn, False), load)
        except (AttributeError, TypeError, sqlite3.Error):
            return False
        return True

    def refusal(self, file: str | None = None) -> tuple[int, str]:
        """Why this thread's last lock was refused, once. With a file, a clause on who has its lock."""
        text = (self._text * _MAX_TEXT_BYTES)()
        cause = self._explain(file and os.fsencode(file), text, _MAX_TEXT_BYTES)
        return cause, text.value.decode(errors="replace")

    def blocking(self, file: str | None) -> None:
        """This process's other threads stand aside in the file's queue, until it is called with None."""
        self._blocking(file and os.fsencode(file))


# Until something has needed it, nothing in this process can hold a turn.
library: Library | None = None
# Why it could not be loaded, as a sentence with no full stop.
failure = ""


def load() -> Library | None:
    global library, failure
    if not library and not failure:
        try:
            library = Library()
        except (FairgateError, ImportError, OSError, AttributeError) as error:
            if isinstance(error, OSError):
                pass_on_foreign(error)
            failure = f"The extension did not load: {str(error).rstrip('.')}"
    return library


def holding(file: str) -> int:
    """Whether this thread has the file's turn or its lock, and if so whether another thread may end it."""
    return library.holding(os.fsencode(file)) if library else NOT_HELD


def describe_holder(file: str) -> str:
    loaded = load()
    return loaded.refusal(file)[1] if loaded else "another program holds the lock"
