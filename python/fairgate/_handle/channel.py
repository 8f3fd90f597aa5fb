"""What one thread at a time needs in order to use a handle: a link, a reader, and a session of receipts.

Invariants:
 PC1. A write is sent again only if it provably never ran, or if a receipt would stop it from running twice.
 PC2. A channel has one write in flight, so each write's number is also the floor of its session's receipts.
 PC3. Once a write may have run, only an answer that was checked against the receipts says that it did not.
"""

from __future__ import annotations

import json
import os
import sqlite3
from _thread import RLock
from time import monotonic, sleep, time

from .. import _native
from .._cleanup import always
from .._errors import FairgateError, is_overload, warn_direct
from .._gate.inheritance import is_restricted, time_zone
from .._gate.link import (
    ATTACH,
    CHECKED_RECEIPTS,
    DETACH,
    DONE,
    RECEIPT,
    WRITE,
    Link,
    Lost,
    blocking_flag,
    ms_until,
)
from .._gate.reach import FIRST_RETRY_S, MAX_RETRY_S, reach
from .._gate.runtime_dir import Unavailable, file_id, gate_is_off, network_fault
from .direct import Direct
from .failures import code_of, from_broker, incomplete
from .files import IN_PLACE, wal_bytes
from .reader import Outdated, Reader
from .rescue import checkpoint
from .settings import IN_MEMORY, Settings
from .values import Result, decode_result, encode_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from .values import Step

    Mode = Literal["gate", "local", "direct"]

# A start takes a tenth of a second, but far longer while a thousand processes start beside it.
_MIN_START_WAIT_MS = 10_000
# The broker prunes receipts after an hour.
_MAX_RESEND_S = 30 * 60
_HEAD_START_S = 0.1

_from_json = json.JSONDecoder().raw_decode


class Channel:
    def __init__(self, settings: Settings) -> None:
        self.in_use: Any = RLock()
        self.settings = settings
        self.link = Link()
        self.direct = Direct(settings, self.in_use)
        one_connection = not settings.readonly and (settings.file == IN_MEMORY or not settings.broker)
        self.reader = self.direct if one_connection else Reader(settings, self.in_use)
        self.mode: Mode = "direct" if settings.broker else _mode_without_broker(settings)
        self._session = os.urandom(16).hex() if settings.exactly_once else None
        self._number = 0
        self._retry_at = 0.0
        self._retry_s = FIRST_RETRY_S

    def attach(self) -> None:
        """Returns once the file exists, is a database, and is in WAL mode."""
        settings = self.settings
        wait_ms = settings.acquire_timeout_ms and max(settings.acquire_timeout_ms, _MIN_START_WAIT_MS)
        link = self.link
        while self._connect():
            # A broker that has this very file open has checked it, so there is no need to queue.
            if link.file_id and link.file_id == file_id(settings.file):
                return
            # So has a connection of this thread that is writing to it, and the queue would wait for that.
            if _native.holding(settings.file):
                return
            try:
                kind, _, body = link.ask(ATTACH, settings.flags, wait_ms, 0, b"")
            except Lost:
                continue
            if kind != DONE:
                raise from_broker(json.loads(body))
            return
        self.direct.retry_while_busy(wait_ms, "open", self.direct.connection)

    def write(self, steps: list[Step], rows_flag: int, wait_ms: int, run_ms: int) -> list[Result]:
        blocking = blocking_flag()
        library = _native.library if blocking else None
        if library is None:
            return self._write(steps, rows_flag, blocking, wait_ms, run_ms)

        def ahead_of_other_threads() -> list[Result]:
            library.blocking(self.settings.file)
            return self._write(steps, rows_flag, blocking, wait_ms, run_ms)

        return always(lambda: library.blocking(None), ahead_of_other_threads)

    def _write(
        self, steps: list[Step], rows_flag: int, blocking: int, wait_ms: int, run_ms: int
    ) -> list[Result]:
        flags = self.settings.flags | rows_flag | blocking
        if self._session:
            self._number += 1
            body = encode_request(steps, self._session, self._number, self._number)
            flags |= RECEIPT
        else:
            body = encode_request(steps)
        began = monotonic()
        # Receipts are pruned by the wall clock, which goes on while the machine sleeps.
        resend_until = time() + _MAX_RESEND_S
        left_ms = wait_ms
        doubt = False
        link = self.link
        while True:
            # Django sets TZ when it reads its settings, which may be after `open`.
            if not link.is_idle or link.time_zone != time_zone():
                try:
                    has_broker = self._connect()
                except FairgateError as error:
                    raise self._unknown() if doubt else error from None
                left_ms = wait_ms and ms_until(began + wait_ms / 1000)
                if doubt:
                    # It may wait only as long as its receipt is sure to be there.
                    receipt_ms = int((resend_until - time()) * 1000)
                    if not has_broker or receipt_ms <= 0:
                        raise self._unknown()
                    left_ms = min(left_ms or receipt_ms, receipt_ms)
                if not has_broker:
                    return self.direct.write(steps, rows_flag, left_ms, run_ms)
            try:
                kind, reply_flags, answer = link.ask(WRITE, flags, left_ms, run_ms, body)
                break
            except Lost as lost:
                doubt |= lost.may_have_run
                if doubt and (lost.frozen or not self._session):
                    raise self._unknown() from None
                if lost.frozen or (wait_ms and monotonic() - began > (wait_ms + _MIN_START_WAIT_MS) / 1000):
                    late = f"The broker of {self.settings.file} did not answer before the call's deadline."
                    raise (
                        self._unknown() if doubt else FairgateError(late, "FAIRGATE_ACQUIRE_TIMEOUT")
                    ) from None
            except BaseException as interruption:
                vars(interruption)["outcome"] = "unknown"
                raise
        decoded = _from_json(answer.decode())[0]
        if kind == DONE:
            return [decode_result(result) for result in decoded]
        if doubt and not reply_flags & CHECKED_RECEIPTS:
            decoded["outcome"] = "unknown"
        raise from_broker(decoded)

    def close_files(self) -> None:
        # The reader goes first, so that a writer is the last connection, and leaves the one file complete.
        self.reader.close()
        self.direct.close()

    def complete_file(self) -> None:
        """Moves the WAL's commits into the database, where no broker has. It raises if the disk cannot."""
        connection = self.reader if self.mode == "gate" else self.direct
        file = self.settings.file
        try:
            if wal_bytes(file) and (not connection.files or connection.files.locate() == IN_PLACE):
                checkpoint(connection.connection(), "PASSIVE")
        except sqlite3.Error as error:
            if code_of(error).startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise incomplete(error, file) from None
        except (FairgateError, Outdated):
            # The file is gone, or somebody else has it open and will do the same.
            pass

    def detach(self) -> bool:
        """True if a broker has seen to the WAL, or somebody else will. It raises if the broker could not."""
        link = self.link
        try:
            if not link.is_idle:
                return False
            # The answer would wait for this thread's own turn. Hanging up detaches too.
            if _native.holding(self.settings.file):
                return True
            kind, _, body = link.ask(DETACH, 0, self.settings.acquire_timeout_ms, 0, b"")
            # A timeout means that others are writing.
            if kind != DONE and not is_overload(error := from_broker(json.loads(body))):
                raise error
            return True
        except Lost:
            return False
        finally:
            link.close()

    def _connect(self) -> bool:
        """False if there is no broker to be had."""
        settings = self.settings
        file = settings.file
        self.link.close()
        if not settings.broker:
            return False
        if file == IN_MEMORY or monotonic() < self._retry_at or gate_is_off():
            self.mode = "direct"
            return False
        self.direct.check_unmoved()
        limit_s = max(settings.acquire_timeout_ms or MAX_RETRY_S * 1000, _MIN_START_WAIT_MS) / 1000
        try:
            fault = network_fault(file)
            if fault:
                raise Unavailable(fault)
            # The broker may have stepped down for a client with fewer limits, which should start the next.
            if self.mode == "gate" and is_restricted():
                sleep(_HEAD_START_S)
            limit_s = FIRST_RETRY_S if self._retry_at else limit_s
            reach(self.link, file, limit_s, settings.max_waiting)
        except Unavailable as reason:
            if not settings.fallback:
                raise FairgateError(
                    f"There is no broker for {file}, and fallback is False: {reason}."
                ) from None
            self.mode = "direct"
            self._retry_at = monotonic() + self._retry_s
            self._retry_s = min(self._retry_s * 2, MAX_RETRY_S)
            warn_direct(file, f"There is no broker: {reason}", queues=not _lack_of_queue(file))
            return False
        self.mode = "gate"
        self._retry_at, self._retry_s = 0, FIRST_RETRY_S
        self.direct.close()
        return True

    def _unknown(self) -> FairgateError:
        return FairgateError(
            f"The broker of {self.settings.file} was lost before it answered, so the write may or may not be "
            "stored. Check before you repeat it.",
            "FAIRGATE_CONNECTION_LOST",
            "unknown",
        )


def _mode_without_broker(settings: Settings) -> Mode:
    file = settings.file
    if gate_is_off():
        return "direct"
    reason = "" if file == IN_MEMORY else _lack_of_queue(file)
    if not reason:
        return "local"
    if not settings.fallback:
        raise FairgateError(f"There is no queue for {file}, and fallback is False. {reason}.")
    if not settings.readonly:
        warn_direct(file, reason)
    return "direct"


def _lack_of_queue(file: str) -> str:
    """Why this process's own connections can take no turns, as a sentence, if they cannot."""
    fault = network_fault(file)
    if fault:
        return f"{fault[0].upper()}{fault[1:]}"
    library = _native.load()
    return "" if library and library.reaches_sqlite3() else _native.failure or _native.CANNOT_LOAD
