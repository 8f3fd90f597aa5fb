"""What a forked child must not keep. Any thread of the program may fork, at any moment."""

from __future__ import annotations

import _thread
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable

# A forked child closes these, or a dead parent's requests and locks would live on in it.
uninherited: set[_socket.socket | Uninherited] = set()

# A fork by another thread waits for this. Hold it while an open descriptor is not in `uninherited`.
no_fork = _thread.RLock()


class Uninherited:
    """The descriptor of a lock."""

    def __init__(self, opener: Callable[[str], int], name: str) -> None:
        with no_fork:
            self.descriptor = opener(name)
            uninherited.add(self)

    def close(self) -> None:
        with no_fork:
            descriptor, self.descriptor = self.descriptor, -1
            uninherited.discard(self)
            if descriptor >= 0:
                os.close(descriptor)


def _in_child() -> None:
    try:
        no_fork.release()
    except RuntimeError:
        pass  # A server that forks from C may call this hook alone.
    while uninherited:
        uninherited.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_in_child)
