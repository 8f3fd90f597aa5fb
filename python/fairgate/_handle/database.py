"""`open`, and the handle that it gives."""

from __future__ import annotations

import _thread
import os
import weakref

from .. import _native
from .._dropin.state import is_writing_directly
from .._errors import FairgateError, with_outcome
from .._gate.home import file_id
from .._gate.link import ALL_ROWS, FIRST_ROW
from .failures import sqlite_error
from .lane import Lane
from .local import TOUCH
from .settings import IN_MEMORY, Settings, number_option
from .statements import classify, step_of, steps_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, Literal, Optional, TypedDict, Union

    from typing_extensions import Unpack

    from .statements import Step
    from .values import Result, Row

    Params = Union[Sequence[object], Mapping[str, object], None]
    BatchStatement = Union[tuple[str], tuple[str, Params], Mapping[str, object]]

    class Timeouts(TypedDict, total=False):
        acquire_timeout_ms: Optional[float]  # noqa: UP045
        statement_timeout_ms: Optional[float]  # noqa: UP045


_TOUCH: Step = [TOUCH, []]
_handles: weakref.WeakSet[Database] = weakref.WeakSet()


def open(
    file: str | bytes | os.PathLike[str] | os.PathLike[bytes],
    *,
    synchronous: Literal["full", "normal"] = "full",
    foreign_keys: bool = True,
    readonly: bool = False,
    fallback: bool = True,
    exactly_once: bool = False,
    acquire_timeout_ms: float = 60_000,
    statement_timeout_ms: float = 15_000,
    max_waiting: int = 100_000,
) -> Database:
    """Opens a SQLite file, creating it if need be. A write returns once its commit is durable."""
    return Database(Settings(file, locals()))


class Database:
    """A handle on a SQLite file, for any number of threads. Writes go to the broker; reads never queue."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._closed = False
        self._last = lane = Lane(settings)
        self._lanes = [lane]
        try:
            if settings.readonly:
                lane.reader.read(_TOUCH, 0, settings.acquire_timeout_ms)
            else:
                lane.attach()
        except BaseException:
            lane.close_files()
            lane.link = None
            raise
        settings.file_id = file_id(settings.file)
        if settings.file != IN_MEMORY:
            _handles.add(self)

    @property
    def mode(self) -> Literal["gate", "direct"]:
        """Whether the last write went through the broker."""
        return "gate" if self._last.mode == "gate" else "direct"

    def run(self, sql: str, params: Params = None, **timeouts: Unpack[Timeouts]) -> Result:
        """Runs one statement, and tells what it changed."""
        return self._call(sql, params, 0, timeouts)[0]

    def get(self, sql: str, params: Params = None, **timeouts: Unpack[Timeouts]) -> Row | None:
        """The first row of one statement, which may be a write with RETURNING."""
        rows = self._call(sql, params, FIRST_ROW, timeouts)[0].rows
        return rows[0] if rows else None

    def all(self, sql: str, params: Params = None, **timeouts: Unpack[Timeouts]) -> list[Row]:
        """Every row of one statement."""
        return self._call(sql, params, ALL_ROWS, timeouts)[0].rows

    def batch(self, statements: Sequence[BatchStatement], **timeouts: Unpack[Timeouts]) -> list[Result]:
        """Runs the statements atomically, in one trip."""
        return self._call(statements, None, ALL_ROWS, timeouts, batch=True)

    def close(self) -> None:
        """Lets other threads' calls finish. When the last handle has closed, the one file is complete."""
        if self._closed:
            return
        self._closed = True
        lanes = self._lanes[:]
        for lane in lanes:
            with lane.in_use:
                lane.close_files()
        detached = [lane.detach() for lane in lanes]
        if False in detached:
            # Closing the file last is what folds a WAL into it.
            try:
                lanes[0].reader.read(_TOUCH, 0, 1)
            except Exception:
                # Then the file is gone, or somebody else has it open and will do the same.
                pass
            lanes[0].reader.close()

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _call(
        self, sql: Any, params: Params, rows: int, timeouts: Timeouts, batch: bool = False
    ) -> list[Result]:
        settings = self._settings
        wait_ms, run_ms = settings.acquire_timeout_ms, settings.statement_timeout_ms
        try:
            if timeouts:
                wait_ms, run_ms = _settle(timeouts, acquire_timeout_ms=wait_ms, statement_timeout_ms=run_ms)
            steps = steps_of(sql, settings) if batch else [step_of(sql, params, settings, True)]
        except TypeError as error:
            with_outcome(error, "not-started")
            raise
        lane = self._borrow_lane()
        try:
            if self._closed:
                raise FairgateError(f"This handle on {settings.file} is closed.", "FAIRGATE_CLOSED")
            if not batch and classify(steps[0][0]).kind == "read":
                try:
                    return [lane.reader.read(steps[0], rows, wait_ms)]
                except TypeError as error:
                    with_outcome(error, "not-started")
                    raise
            self._check_may_write()
            results = lane.write(steps, rows, wait_ms, run_ms)
            self._last = lane
            return results
        finally:
            lane.in_use.release()

    def _borrow_lane(self) -> Lane:
        # A database in memory has only the one connection.
        wait = self._settings.file == IN_MEMORY
        for lane in self._lanes:
            if lane.in_use.acquire(wait):
                return lane
        lane = Lane(self._settings)
        lane.in_use.acquire()
        self._lanes.append(lane)
        return lane

    def _check_may_write(self) -> None:
        file = self._settings.file
        if self._settings.readonly:
            why = f"{file} was opened with readonly=True, which allows only get and all"
            raise sqlite_error(
                "SQLITE_READONLY", f"attempt to write a readonly database: {why}", "not-started"
            )
        held = _native.holding(file)
        # A thread that runs no Python, as a numerical library's, commits nothing.
        if held == _native.HELD or (held and not _thread._count()) or is_writing_directly(file):
            raise FairgateError(
                f"This thread is writing to {file} on a connection, and this call would wait for that. "
                "Commit first, or use that connection.",
                "FAIRGATE_SELF_DEADLOCK",
            )


def _settle(given: Mapping[str, object], **defaults: int) -> list[int]:
    for stray in given.keys() - defaults.keys():
        raise FairgateError(f"There is no option {stray}. The options here are {', '.join(defaults)}.")
    return [
        value if given.get(name) is None else number_option(name, given[name])
        for name, value in defaults.items()
    ]


def _before_fork() -> None:
    """A child that inherits a connection believes that it has the parent's locks, even on new connections."""
    for handle in list(_handles):
        for lane in handle._lanes:
            if lane.in_use.acquire(False):
                lane.close_files()
                lane.in_use.release()


def _after_fork() -> None:
    for handle in list(_handles):
        handle._lanes = [Lane(handle._settings)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
