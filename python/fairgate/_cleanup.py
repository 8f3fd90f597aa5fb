"""Cleaning up where a signal handler may raise between any two instructions.

`finally` and `with` are not enough for that: the handler may raise inside the clean-up, or just before it.
So a clean-up can be repeated, and runs again if anything was raised. Where it is a function of C, nothing
can interrupt it, and from Python 3.11 no handler runs on the way to it either.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")


def always(clean_up: Callable[[], object], work: Callable[..., T], *args: Any) -> T:
    """Gives `work(*args)`. The clean-up must be harmless before the work has begun, and a second time."""
    try:
        try:
            return work(*args)
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


def if_free(lock: Any, limit_s: float, work: Callable[..., T], *args: Any) -> T | None:
    """Gives `work(*args)` under an RLock, or None if that is taken, by this thread too. -1 is no limit.

    Only an RLock knows its owner, and so whether it is still to be released.
    """
    if lock._is_owned():
        return None
    taken = False
    try:
        try:
            taken = lock.acquire(True, limit_s)
            if not taken:
                return None
            return work(*args)
        finally:
            if taken:
                lock.release()
    except BaseException:
        try:
            lock.release()
        except RuntimeError:
            pass
        raise


def locked(lock: Any, work: Callable[..., T], *args: Any) -> T:
    """`with lock: return work(*args)`, for an RLock."""
    return work(*args) if lock._is_owned() else if_free(lock, -1, work, *args)  # type: ignore[return-value]


def pass_on_foreign(error: OSError) -> None:
    """Raises an error that is no news from the system, as a TimeoutError from a program's signal handler."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if error.errno is None and trace and not trace.tb_frame.f_globals["__name__"].startswith("fairgate."):
        raise error
