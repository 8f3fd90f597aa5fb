"""A caller's statements, checked before they are sent, so that every mode refuses the same ones."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._errors import FairgateError
from .._sql.classify import MAX_CACHED, MAX_CACHED_LENGTH, Statement, statements_of
from .bind import match
from .values import checked_params, is_utf8

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._sql.lexer import Token
    from .settings import Settings
    from .values import Params, Step

_OWN_CONNECTION = "For a connection of your own, use fairgate.connect."
_OPTION_FOR = {
    "foreign_keys": "foreign_keys",
    "synchronous": "synchronous",
    "busy_timeout": "acquire_timeout_ms",
}
_BATCH_SHAPE = "batch takes a list of (sql, params) or of {'sql': …, 'params': …, 'expect_changes': …}."
_classified: dict[str, Statement] = {}


def classify(sql: object) -> Statement:
    """The one statement in `sql`. Raises a TypeError if there is none, or more."""
    if not isinstance(sql, str):
        raise TypeError("The SQL must be a string.")
    statement = _classified.get(sql)
    if statement:
        return statement
    if "\0" in sql:
        raise TypeError("The SQL holds a NUL character, past which SQLite would read nothing.")
    if not is_utf8(sql):
        raise TypeError("The SQL holds half of a surrogate pair, which UTF-8 cannot hold.")
    found = statements_of(sql)
    statement = next(found, None)
    if statement is None:
        raise TypeError("The SQL holds no statement.")
    if next(found, None):
        raise TypeError("The SQL holds more than one statement. Use batch.")
    if len(sql) <= MAX_CACHED_LENGTH:
        if len(_classified) >= MAX_CACHED:
            _classified.clear()
        _classified[sql] = statement
    return statement


def step_of(sql: str, params: object, settings: Settings, alone: bool) -> Step:
    statement = (type(sql) is str and _classified.get(sql)) or classify(sql)
    if statement.kind != "write" or statement.reads_counters:
        # Many programs begin by asking for the settings that they already have here.
        if statement.value in settings.in_force.get(statement.pragma, ()):
            return own_step(f"PRAGMA {statement.pragma}")
        _refuse_misplaced(statement, alone)
        if statement.path:
            _refuse_relative(statement.path, checked_params(params))
    return sql, statement, checked_params(params), None


def own_step(sql: str) -> Step:
    return sql, classify(sql), [], None


TOUCH = own_step("SELECT 1 FROM sqlite_master LIMIT 1")


def steps_of(statements: object, settings: Settings) -> list[Step]:
    if not isinstance(statements, (list, tuple)):
        raise TypeError(_BATCH_SHAPE)
    steps = []
    for given in statements:
        if isinstance(given, (list, tuple)) and len(given) <= 2:
            given = dict(zip(("sql", "params"), given))
        if not isinstance(given, Mapping):
            raise TypeError(_BATCH_SHAPE)
        # A misspelt expect_changes would otherwise drop its check in silence.
        for stray in given.keys() - {"sql", "params", "expect_changes"}:
            raise TypeError(f"A batch statement has sql, params and expect_changes, but no {stray!r}.")
        step = step_of(given.get("sql", 0), given.get("params"), settings, len(statements) == 1)
        expected = given.get("expect_changes")
        if expected is not None:
            if type(expected) is not int or not 0 <= expected < 2**53:
                raise TypeError("expect_changes must be a count of rows.")
        steps.append((*step[:3], expected))
    return steps


def _refuse_misplaced(statement: Statement, alone: bool) -> None:
    """What may not run on a connection that callers share. The broker refuses the same."""
    kind, verb, pragma, counter = (
        statement.kind,
        statement.verb,
        statement.pragma,
        statement.reads_counters,
    )
    if kind == "control":
        why = f"{verb.upper()} cannot be run as a statement. Use batch, which is atomic. {_OWN_CONNECTION}"
    elif kind == "maintenance" and not alone:
        why = "VACUUM and checkpoints cannot run in a batch. Use run."
    elif kind == "session" and (alone or pragma != "defer_foreign_keys"):
        what = "This PRAGMA" if pragma else "A TEMP object" if verb == "create" else verb.upper()
        advice = f"Pass the option {_OPTION_FOR[pragma]} to open(). " if pragma in _OPTION_FOR else ""
        why = f"{what} would outlive the call, on a connection that all writers share. "
        why += advice + _OWN_CONNECTION
    elif counter == "total_changes" or (counter and alone):
        why = (
            f"{counter}() would not describe your own earlier calls. Use the result of run() or RETURNING. "
            "last_insert_rowid() and changes() work within one batch."
        )
    else:
        return
    raise FairgateError(why, "FAIRGATE_UNSUPPORTED")


def _refuse_relative(path: Token, params: Params) -> None:
    name: object = path[1] if path[0] == "quoted" else None
    if path[0] == "parameter":
        values = match([path[1]], params)
        name = values[path[1][1:]] if isinstance(values, dict) else values[-1]
    if not isinstance(name, str) or not (os.path.isabs(name) or name in ("", ":memory:")):
        raise FairgateError(
            "VACUUM INTO needs an absolute path, since the broker has a working directory of its own. "
            "Write the path out, as os.path.abspath(name) gives it.",
            "FAIRGATE_UNSUPPORTED",
        )
