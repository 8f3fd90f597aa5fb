"""A fair queue in front of SQLite: no more "database is locked".

`connect` gives a `sqlite3.Connection` that takes turns to write, and `install` makes `sqlite3.connect` do
the same. `open` gives a handle whose writes share commits. `extension_path` is for other drivers.
"""

from __future__ import annotations

__all__ = [
    "Connection",
    "Database",
    "FairgateError",
    "FairgateWarning",
    "Result",
    "connect",
    "extension_path",
    "install",
    "is_overload",
    "open",
]

# The package never imports `typing` as it runs: a thousand processes would each pay for it.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._dropin.connect import connect, install
    from ._dropin.connection import Connection
    from ._errors import FairgateError, FairgateWarning, is_overload
    from ._handle.database import Database, open
    from ._handle.values import Result
    from ._native import extension_path
else:
    _modules = {
        "connect": "_dropin.connect",
        "install": "_dropin.connect",
        "Connection": "_dropin.connection",
        "FairgateError": "_errors",
        "FairgateWarning": "_errors",
        "is_overload": "_errors",
        "Database": "_handle.database",
        "open": "_handle.database",
        "Result": "_handle.values",
        "extension_path": "_native",
    }

    def __getattr__(name):
        if name not in _modules:
            raise AttributeError(f"module 'fairgate' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(_modules[name], globals(), None, [name], 1), name)
        return value

    def __dir__():
        return __all__

    # Under `fairgate run` this calls `install`, which must not find one of our modules half loaded.
    __import__("sqlite3")
