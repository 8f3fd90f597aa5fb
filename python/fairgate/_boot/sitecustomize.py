"""Python runs this at start-up, because `fairgate run` puts this folder on PYTHONPATH.

It imports nothing until the program imports sqlite3, and then calls `fairgate.install()`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_here = os.path.dirname(os.path.abspath(__file__))
_began_with_flags = "FAIRGATE_RUN" in os.environ and any(
    os.environ.get(name) for name in ("FAIRGATE_ONLY", "FAIRGATE_EXCEPT", "FAIRGATE_WAL")
)


def _install():  # type: () -> None
    import sqlite3

    import fairgate

    stock = sqlite3.connect  # type: Any
    fairgate.install()
    gated = sqlite3.connect  # type: Any

    def connect(*args, **kwargs):  # type: (*Any, **Any) -> Any
        # If the program clears its environment, only the preloaded library still knows the flags.
        return (gated if "FAIRGATE_RUN" in os.environ else stock)(*args, **kwargs)

    if _began_with_flags:
        vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = connect


class _Finder:
    """Finds the fairgate that holds this folder, and notices when sqlite3 is loaded."""

    def find_spec(self, name, path=None, target=None):  # type: (str, Any, Any) -> Any
        if name not in ("fairgate", "sqlite3"):
            return None
        from importlib.machinery import PathFinder

        if name == "fairgate":
            return PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(_here))])
        spec = PathFinder.find_spec(name)  # type: Any
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_install(module):  # type: (Any) -> None
                load(module)
                # A loader of a zip file serves its other modules too.
                if module.__name__ == "sqlite3":
                    _install()

            spec.loader.exec_module = load_and_install
        return spec


def _run_hidden_sitecustomize():  # type: () -> None
    """Python runs only the first module of this name, so this one runs the next."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if sys.version_info >= (3, 9):
    sys.meta_path.insert(0, _Finder())
    if "sqlite3" in sys.modules:
        _install()
_run_hidden_sitecustomize()
