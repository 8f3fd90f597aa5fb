"""The wait between two tries of something that gives no notice when it is free."""

from __future__ import annotations

import os
from time import sleep


def back_off(waited_s: float, at_most_s: float) -> None:
    """The wait before the next look grows with the wait so far, or a crowd would take all the CPU."""
    jitter = 0.5 + os.urandom(1)[0] / 256
    sleep(max(min(min(max(waited_s / 4, 0.01), 1) * jitter, at_most_s), 0))
