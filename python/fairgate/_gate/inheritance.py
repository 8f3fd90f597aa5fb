"""What a broker would inherit from this process, and could not shed. See src/daemon/inheritance.ts."""

from __future__ import annotations

import os

_UNLIMITED = 2**53
# No broker needs more descriptors than this, so a higher limit is no better.
_FREEST = [_UNLIMITED, _UNLIMITED, _UNLIMITED, _UNLIMITED, 65_536, 0]


def own_limits() -> list[int]:
    """The most harmful first: its hard limits, and then its niceness. More is freer."""
    import resource

    names = ("FSIZE", "CPU", "AS", "DATA", "NOFILE")
    hard = [resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[1] for name in names]
    limits = [most if limit < 0 else min(limit, most) for limit, most in zip(hard, _FREEST)]
    return [*limits, -max(os.getpriority(os.PRIO_PROCESS, 0), 0)]


def is_restricted() -> bool:
    return os.name == "posix" and own_limits() < _FREEST


def time_zone() -> str | None:
    zone = os.environ.get("TZ")
    return zone and zone[:500]
