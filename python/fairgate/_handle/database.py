"""`open`, and the handle that it gives."""

from __future__ import annotations

import _thread
import os
import sqlite3
from _weakref import ref
from time import monotonic, sleep

from .._cleanup import if_free
from .._dropin.state import has_connections
from .._errors import FairgateError, with_outcome
from .._gate.link import ALL_ROWS, FIRST_ROW
from .._gate.runtime_dir import file_id
from .channel import Channel
from .failures import refuse_self_deadlock, sqlite_error, waits_for_itself
from .reader import open_readers
from .settings import IN_MEMORY, Settings, number_option
from .statements import TOUCH, step_of, steps_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, Literal, Optional, TypedDict, Union

    from typing_extensions import Unpack

    from .channel import Mode
    from .values import Result, Row, Step

    Params = Union[Sequence[object], Mapping[str, object], None]
    BatchStatement = Union[tuple[str], tuple[str, Params], Mapping[str, object]]

    class Timeouts(TypedDict, total=False):
        acquire_timeout_ms: Optional[float]  # noqa: UP045
        statement_timeout_ms: Optional[float]  # noqa: UP045


# How long a fork waits for other threads' calls on connections of their own.
_MAX_FORK_WAIT_S = 5
# The channels of each handle that is not yet closed.
_open_handles: dict[ref[Database], list[Channel]] = {}
# The threads that are about to fork.
_forking: set[int] = set()


def open(
    file: str | bytes | os.PathLike[str] | os.PathLike[bytes],
    *,
    broker: bool = True,
    synchronous: Literal["full", "normal"] = "full",
    foreign_keys: bool = True,
    readonly: bool = False,
    fallback: bool = True,
    exactly_once: bool = False,
    acquire_timeout_ms: float = 60_000,
    statement_timeout_ms: float = 15_000,
    max_waiting: int = 100_000,
) -> Database:
    """Opens a SQLite file, creating it if need be. A write returns once its commit is durable.

    With `broker=False` the SQL runs in this process, which takes turns with the file's other writers.
    """
    return Database(Settings(file, locals()))


class Database:
    """A handle on a SQLite file, for any number of threads. Writes wait their turn; reads never queue."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._closed = self._owes_close = False
        self._last = channel = Channel(settings)
        self._channels = [channel]
        try:
            _open_handles[ref(self, _on_drop)] = self._channels
            if_free(channel.in_use, -1, _attach, channel)
            settings.file_id = file_id(settings.file)
        except BaseException:
            _on_drop(ref(self))
            raise

    @property
    def mode(self) -> Mode:
        """How the last write went: through the broker, or with `broker=False`, or with neither."""
        return self._last.mode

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
        """Lets other threads' calls finish. When the last handle has closed, the one file is complete.

        It raises if it is not, as on a full disk. The handle is closed all the same.
        """
        self._closed = True
        channels = self._channels[:]
        # A signal handler cannot wait for the call that it has interrupted, which will close as it ends.
        self._owes_close = any(channel.in_use._is_owned() for channel in channels)
        if self._owes_close or ref(self) not in _open_handles:
            return
        failures: list[Exception] = []
        # The last channel to close has the last word on the WAL.
        for channel in channels:
            if_free(channel.in_use, -1, _close_channel, channel, channel is channels[-1], failures)
        _open_handles.pop(ref(self), None)
        for failure in filter(None, [self._settings.pending_error, *failures]):
            raise failure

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
        reads = not batch and steps[0][1].kind == "read"
        # A database in memory has only the one connection.
        limit_s = -1 if settings.file == IN_MEMORY else 0
        try:
            while True:
                for channel in self._channels:
                    results = if_free(
                        channel.in_use, limit_s, self._use, channel, steps, reads, rows, wait_ms, run_ms
                    )
                    if results is not None:
                        return results
                if limit_s:
                    raise waits_for_itself(settings.file)
                if _forking:
                    sleep(0.001)
                else:
                    self._channels.append(Channel(settings))
        finally:
            if self._owes_close:
                self.close()

    def _use(
        self, channel: Channel, steps: list[Step], reads: bool, rows: int, wait_ms: int, run_ms: int
    ) -> list[Result] | None:
        """None if the call must wait for a fork."""
        file = self._settings.file
        if self._closed:
            raise FairgateError(f"This handle on {file} is closed.", "FAIRGATE_CLOSED")
        if _forking and file != IN_MEMORY and _thread.get_ident() not in _forking:
            return None
        if reads:
            try:
                return [channel.reader.read(steps[0], rows, wait_ms)]
            except TypeError as error:
                with_outcome(error, "not-started")
                raise
        settings = self._settings
        if settings.readonly:
            why = f"{file} was opened with readonly=True, which allows only get and all"
            raise sqlite_error(
                "SQLITE_READONLY", f"attempt to write a readonly database: {why}", "not-started"
            )
        # With no broker the extension finds this out too, unless the thread is in an `exclusive` block.
        if settings.broker or has_connections():
            refuse_self_deadlock(file)
        write = channel.write if settings.broker else channel.direct.write
        results = write(steps, rows, wait_ms, run_ms)
        self._last = channel
        return results


def _attach(channel: Channel) -> None:
    if channel.settings.readonly:
        channel.reader.read(TOUCH, 0, channel.settings.acquire_timeout_ms)
    else:
        channel.attach()


def _close_channel(channel: Channel, is_last: bool, failures: list[Exception]) -> None:
    settings = channel.settings
    try:
        if channel.reader is not channel.direct:
            channel.reader.close()
        if not channel.detach() and is_last and not settings.readonly and settings.file != IN_MEMORY:
            channel.complete_file()
    except (FairgateError, sqlite3.Error) as error:
        failures.append(error)
    channel.close_files()


def _settle(given: Mapping[str, object], **defaults: int) -> list[int]:
    for stray in given.keys() - defaults.keys():
        raise FairgateError(f"There is no option {stray}. The options here are {', '.join(defaults)}.")
    return [
        value if given.get(name) is None else number_option(name, given[name])
        for name, value in defaults.items()
    ]


def _on_drop(handle: ref[Database]) -> None:
    """sqlite3 would leave a dropped connection open until the next collection."""
    for channel in _open_handles.pop(handle, ()):
        channel.close_files()
        channel.link.close()


def _before_fork() -> None:
    """A child that inherits a connection believes that it has the parent's locks, even on new connections."""
    _forking.add(_thread.get_ident())
    deadline = monotonic() + _MAX_FORK_WAIT_S
    for channels in list(_open_handles.values()):
        for channel in channels:
            if channel.settings.file != IN_MEMORY:
                if_free(
                    channel.in_use,
                    0 if channel.mode == "gate" else max(deadline - monotonic(), 0),
                    channel.close_files,
                )


def _in_child() -> None:
    _forking.clear()
    open_readers.clear()
    for channels in list(_open_handles.values()):
        if channels[0].settings.file != IN_MEMORY:
            channels[0].settings.waiting.clear()
            channels[:] = [Channel(channels[0].settings)]


if hasattr(os, "register_at_fork"):
    # It runs no Python, so no signal handler can leave other threads waiting for a fork that is over.
    _after_fork = map(_forking.discard, iter(_thread.get_ident, None)).__next__
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
