"""One writing process of `fairgate bench sqlite --client python`.

src/bench/sqlite/worker/protocol.ts has its protocol.
"""

from __future__ import annotations

import json
import sys

from load import run_load
from writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def receive() -> Any:
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit()
    return json.loads(line)


def send(message: object) -> None:
    print(json.dumps(message), flush=True)


def serve(plan: dict[str, Any]) -> None:
    writer = Writer(plan)
    writer.verify()
    send({})

    tally = run_load(writer.write, plan, receive())
    send({})

    receive()
    writer.verify()
    send(tally())

    receive()
    writer.close()
    send({})


if __name__ == "__main__":
    try:
        while True:
            serve(receive())
    except Exception as error:
        sys.exit(str(error) or repr(error))
