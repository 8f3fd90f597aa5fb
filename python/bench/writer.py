"""Goes round the plan's cycle of writes, on one connection or on a new one for each."""

from __future__ import annotations

from connections import Gated, Stock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Writer:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._done = self._job = 0
        self._kept = None if plan["reconnect"] else self._connect()

    def write(self) -> int:
        """Gives the rows changed. A write that fails has stored nothing, so the next makes the same step."""
        cycle = self._plan["cycle"]
        write = cycle[self._done % len(cycle)]
        connection = self._kept or self._connect()
        changes = 1
        try:
            if write["kind"] == "run":
                changes = connection.run(write["sql"], write["params"])
            elif write["kind"] == "claim":
                self._job = connection.claim(write["sql"], write["params"])
            else:
                connection.batch(write["statements"], self._job)
        finally:
            if not self._kept:
                connection.close()
        self._done += 1
        return changes

    def verify(self) -> None:
        """Raises unless the writer is what it claims to be."""
        connection = self._kept or self._connect()
        connection.verify()
        if not self._kept:
            connection.close()

    def close(self) -> None:
        if self._kept:
            self._kept.close()

    def _connect(self) -> Gated | Stock:
        return Gated(self._plan) if self._plan["contender"] in ("fairgate", "local") else Stock(self._plan)
