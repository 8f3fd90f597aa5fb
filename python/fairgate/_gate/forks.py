"""What a forked child must not keep. Any thread of the program may fork, at any moment."""

from __future__ import annotations

import _thread
import os

from .._cleanup import locked

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable, Iterator

# A forked child closes these, or a dead parent's requests and locks would live on in it.
uninherited: set[_socket.socket | Uninherited] = set()

# A fork by another thread waits for this. Hold it while an open descriptor is not in `uninherited`.
no_fork = _thread.RLock()


class Uninherited:
    """The descriptor of a lock. It may be closed before it is opened, and more than once."""

    _closing: Iterator[None] | None = None

    def open(self, opener: Callable[[str], int], name: str) -> int:
        return locked(no_fork, self._open, opener, name)

    def _open(self, opener: Callable[[str], int], name: str) -> int:
        descriptor = opener(name)
        # No signal handler can come between forgetting the descriptor and closing it.
        self._closing = map(os.close, [descriptor])
        uninherited.add(self)
        return descriptor

    def close(self) -> None:
        if self._closing:
            locked(no_fork, next, self._closing, None)
        uninherited.discard(self)


def _in_child() -> None:
    try:
        no_fork.release()
    except RuntimeError:
        pass  # A server that forks from C may call this hook alone.
    while uninherited:
        uninherited.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_in_child)
