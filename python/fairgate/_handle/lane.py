"""What one thread at a time needs in order to use a handle: a link, a reader, and a session of receipts.

Invariants:
 L1. A write is sent again only if it provably never ran, or if a receipt would stop it from running twice.
 L2. A lane has one write in flight, so each write's number is also the floor of its session's receipts.
 L3. Once a write may have run, only an answer that was checked against the receipts says that it did not.
"""

from __future__ import annotations

import json
import os
from _thread import RLock
from time import monotonic, time

from .. import _native
from .._cleanup import always
from .._errors import FairgateError, warn_direct
from .._gate.home import Unavailable, file_id, gate_is_off, network_fault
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
from .direct import Direct
from .failures import from_broker
from .reader import Reader
from .settings import IN_MEMORY, Settings
from .values import Result, decode_result, encode_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from .statements import Step

    Mode = Literal["gate", "local", "direct"]

# A start takes a tenth of a second, but far longer while a thousand processes start beside it.
_MIN_START_WAIT_MS = 10_000
# The broker prunes receipts after an hour.
_MAX_RESEND_S = 30 * 60

_from_json = json.JSONDecoder().raw_decode


class Lane:
    def __init__(self, settings: Settings) -> None:
        self.in_use: Any = RLock()
        self.settings = settings
        self.link = Link()
        self.direct = Direct(settings)
        one_connection = not settings.readonly and (settings.file == IN_MEMORY or not settings.broker)
        self.reader = self.direct if one_connection else Reader(settings)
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
        self.direct.patiently(wait_ms, "open", self.direct.connection)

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
            if not link.is_idle:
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

    def detach(self) -> bool:
        """False if there was a broker, and it may have left a WAL behind."""
        link = self.link
        try:
            if not link.is_idle:
                return self.mode != "gate"
            # The answer would wait for this thread's own turn. Hanging up detaches too.
            if _native.holding(self.settings.file):
                return True
            return link.ask(DETACH, 0, self.settings.acquire_timeout_ms, 0, b"")[0] == DONE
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
            warn_direct(file, f"There is no broker: {reason}")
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
    if file == IN_MEMORY or gate_is_off():
        return "direct"
    fault = network_fault(file)
    library = _native.load()
    if not fault and library and library.reaches_sqlite3():
        return "local"
    reason = f"{fault[0].upper()}{fault[1:]}" if fault else _native.failure or _native.CANNOT_LOAD
    if not settings.fallback:
        raise FairgateError(f"There is no queue for {file}, and fallback is False. {reason}.")
    if not settings.readonly:
        warn_direct(file, reason)
    return "direct"
