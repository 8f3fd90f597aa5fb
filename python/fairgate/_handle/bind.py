"""Matches a caller's parameters to a statement's, by the broker's rules."""

from __future__ import annotations

from .._errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._sql.classify import Statement
    from .values import Params


def bind(statement: Statement, params: Params) -> Params:
    """Arguments for sqlite3. `$2` is the second value wherever it stands, as on PostgreSQL."""
    if not statement.parameters and type(params) is list and len(params) == statement.marks:
        return params
    return match(statement.parameters or ["?"] * statement.marks, params)


def match(parameters: list[str], params: Params) -> Params:
    styles = {name[0] if name[0] == "?" or _is_dollar(name) else "name" for name in parameters}
    if len(styles) > 1:
        raise TypeError("The statement mixes styles of parameter. Use only ? and ?1, only $1, or only names.")
    if "name" in styles:
        # sqlite3 knows `:a` and `@a` both as `a`, and would give them one value.
        names_collide = len({name[1:] for name in parameters}) < len(set(parameters))
        if names_collide and any(name in params for name in parameters):
            raise TypeError("Two parameters differ only in their prefix, as :a and @a do. Rename one.")
        return {name[1:]: _named(params, name) for name in parameters}
    count = 0
    for name in parameters:
        # SQLite gives `?` the slot after the highest so far.
        position = count + 1 if name == "?" else int(name[1:])
        if position == 0:
            raise TypeError("Parameters are numbered from $1.")
        count = max(count, position)
    if isinstance(params, dict) and count == 0:
        return []
    if isinstance(params, dict) or len(params) != count:
        got = "a dict" if isinstance(params, dict) else len(params)
        raise TypeError(f"The statement takes a list of {count} parameter(s), but got {got}.")
    return {name[1:]: params[int(name[1:]) - 1] for name in parameters} if "$" in styles else params


def _is_dollar(name: str) -> bool:
    return name[0] == "$" and name.isascii() and name[1:].isdigit()


def _named(params: Params, name: str) -> object:
    if isinstance(params, dict):
        for spelling in (name[1:], name):
            if spelling in params:
                return params[spelling]
    raise TypeError(f"No value for {printable(name, 40)}. Named parameters go in a dict.")
