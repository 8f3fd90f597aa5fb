"""Values between a caller, the wire and sqlite3. The table of types is in docs/python.md."""

from __future__ import annotations

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping

from .._errors import FairgateError, printable
from .._gate.link import MAX_FRAME_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, Optional, Union

    from .._sql.classify import Statement

    Row = dict[str, Any]
    Params = Union[list[Any], dict[str, Any]]
    # The SQL, what it would do, its parameters, and the number of rows that it must change.
    Step = tuple[str, Statement, Params, Optional[int]]

_SAFE_INTEGERS = range(-(2**53) + 1, 2**53)
_INTEGERS = range(-(2**63), 2**63)
_MAX_BODY_BYTES = MAX_FRAME_BYTES - 1024
# JSON takes at most six bytes for a character, so no less than this much data can pass the limit.
_SURELY_SMALL = _MAX_BODY_BYTES // 8
_NUMBER_LENGTH = 5

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class Result:
    """What one statement did. `last_insert_rowid` is None unless it inserted a row that has a rowid."""

    __slots__ = ("changes", "last_insert_rowid", "rows")

    def __init__(self, changes: int, last_insert_rowid: int | None, rows: list[Row]) -> None:
        self.changes = changes
        self.last_insert_rowid = last_insert_rowid
        self.rows = rows

    def __repr__(self) -> str:
        return f"Result(changes={self.changes}, last_insert_rowid={self.last_insert_rowid}, rows={self.rows})"


def checked_params(params: object) -> Params:
    """A copy with plain types. Raises a TypeError for whatever would be stored as something else."""
    if isinstance(params, (list, tuple)):
        copy = [*params]
        for value in copy:
            kind = type(value)
            # Most need no closer look, and a list may have thousands.
            if not (value.isascii() if kind is str else kind is int and -(2**63) <= value < 2**63):
                return [_checked(value, number) for number, value in enumerate(copy, 1)]
        return copy
    if params is None:
        return []
    if isinstance(params, Mapping):
        return {str(name): _checked(value, name) for name, value in params.items()}
    raise TypeError("Parameters go in a list or tuple, as in run(sql, [value]), or in a dict by name.")


def _checked(value: object, name: object) -> object:
    if isinstance(value, str):
        if value.isascii() or is_utf8(value):
            return value if type(value) is str else str.__str__(value)
        what = "a string with half of a surrogate pair, which UTF-8 cannot hold"
    elif isinstance(value, int):
        number = int(value)
        if number in _INTEGERS:
            return number
        what = "an integer that does not fit in 64 bits"
    elif value is None:
        return None
    elif isinstance(value, float):
        if value == value:
            return float(value)
        what = "NaN, which SQLite would store as NULL"
    elif isinstance(value, (bytes, bytearray, memoryview)):
        if memoryview(value).nbytes > MAX_FRAME_BYTES:
            raise too_large("request")
        return bytes(value)
    elif hasattr(value, "isoformat"):
        what = f"a {type(value).__name__}. Pass its isoformat()"
    else:
        what = f"a {type(value).__name__}, not None, a str, an int, a float or bytes. "
        what += "For JSON, pass json.dumps(value)"
    raise TypeError(f"Parameter {printable(str(name), 40)} is {what}.")


def _encode(value: Any) -> object:
    kind = type(value)
    if kind is int and value not in _SAFE_INTEGERS:
        return ["i", str(value)]
    if kind is float and (value.is_integer() or not abs(value) < 2**53):
        return ["r", repr(value).replace("inf", "Infinity")]
    return ["b", b2a_base64(value, newline=False).decode()] if kind is bytes else value


def encode_request(steps: list[Step], *receipt: object) -> bytes:
    """The body of a write. Raises if it is too large."""
    wire: list[object] = []
    for sql, _, params, expected in steps:
        values = (
            {name: _encode(value) for name, value in params.items()}
            if isinstance(params, dict)
            else [*map(_encode, params)]
        )
        wire.append([sql, values] if expected is None else [sql, values, expected])
    body = _to_json([wire, *receipt] if receipt else wire).encode()
    if len(body) > _MAX_BODY_BYTES:
        raise too_large("request")
    return body


def check_request_size(steps: list[Step]) -> None:
    """With no broker the limits are the same, so that a program can change its mode."""
    length = 0
    for sql, _, params, _ in steps:
        length += len(sql) + _NUMBER_LENGTH * len(params)
        for value in params.values() if isinstance(params, dict) else params:
            if type(value) is str or type(value) is bytes:
                length += len(value)
    if length > _SURELY_SMALL:
        encode_request(steps)


def check_result_size(results: list[Result]) -> None:
    rows = [row.values() for result in results for row in result.rows]
    length = sum(map(_length, rows))
    if _SURELY_SMALL < length <= _MAX_BODY_BYTES:
        length = sum(len(_to_json([*map(_encode, row)]).encode()) for row in rows)
    if length > _MAX_BODY_BYTES:
        raise too_large("result")


def _length(values: Iterable[Any]) -> int:
    length = 0
    for value in values:
        length += len(value) + 1 if type(value) is str or type(value) is bytes else _NUMBER_LENGTH
    return length


def decode(value: Any) -> Any:
    if type(value) is not list:
        return value
    tag, text = value
    return int(text) if tag == "i" else float(text) if tag == "r" else a2b_base64(text)


def decode_result(result: list[Any]) -> Result:
    rows = [dict(zip(result[2], map(decode, row))) for row in result[3]] if len(result) > 3 else []
    return Result(result[0], decode(result[1]), rows)


def is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def too_large(what: str) -> FairgateError:
    return FairgateError(
        f"The {what} is over the limit of {MAX_FRAME_BYTES >> 20} MiB, in which a blob counts for four "
        "thirds of its size. Split it over several calls.",
        "FAIRGATE_TOO_LARGE",
    )
