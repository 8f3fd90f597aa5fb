"""What a statement is for, as far as the switch to WAL and direct mode need to know."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

READ = "read"
WRITE = "write"
# A transaction that takes no lock yet: BEGIN, BEGIN DEFERRED, or a savepoint, which may be the outermost.
BEGIN = "begin"
SAVEPOINT = "savepoint"
# COMMIT, VACUUM, a checkpoint and the like.
OTHER = "other"
# The rest change the connection. A PRAGMA's intent is its name, if that matters here.
ATTACH = "attach"
SETTING = "setting"
_WATCHED_PRAGMAS = ("journal_mode", "synchronous", "busy_timeout", "defer_foreign_keys")
SETTINGS = frozenset([ATTACH, SETTING, *_WATCHED_PRAGMAS])

_MAX_REMEMBERED = 2000
_MAX_REMEMBERED_LENGTH = 16_384
_WRITING_VERBS = ("insert", "update", "delete", "replace")
# These spare most programs the lexer, and `re` with it.
_BY_FIRST_WORDS = {
    **dict.fromkeys(["select", "values"], READ),
    **dict.fromkeys([*_WRITING_VERBS, "drop", "alter", "create table", "begin immediate"], WRITE),
    **dict.fromkeys(["commit", "end", "rollback", "release"], OTHER),
    "savepoint": SAVEPOINT,
}

_intents: dict[str, str] = {"BEGIN": BEGIN}
# The texts that are known to be reads.
reads: set[str] = set()
NOTHING: frozenset[str] = frozenset()


def intent_of(sql: str) -> str:
    intent = _intents.get(sql)
    if intent is None:
        intent = judge(sql)
        if len(sql) <= _MAX_REMEMBERED_LENGTH:
            if len(_intents) >= _MAX_REMEMBERED:
                _intents.clear()
                reads.clear()
            _intents[sql] = intent
            if intent is READ:
                reads.add(sql)
    return intent


def judge(sql: str) -> str:
    words = sql[:64].lower().split(None, 2)[:2]
    return _BY_FIRST_WORDS.get("".join(words[:1])) or _BY_FIRST_WORDS.get(" ".join(words)) or _classify(sql)


def _classify(sql: str) -> str:
    from .._sql.classify import statements_of

    statement = next(statements_of(sql), None)
    if statement is None:
        return SETTING
    verb, kind, head = statement.verb, statement.kind, statement.head
    if kind == "read":
        return READ
    if verb == "begin":
        return WRITE if head[1:2] in (["immediate"], ["exclusive"]) else BEGIN
    if verb in (SAVEPOINT, ATTACH):
        return SAVEPOINT if verb == SAVEPOINT else ATTACH
    if kind == "session" and statement.pragma:
        of_a_file = statement.pragma in ("journal_mode", "synchronous")
        elsewhere = of_a_file and head[2:3] == ["."] and head[1] != "main"
        return statement.pragma if statement.pragma in _WATCHED_PRAGMAS and not elsewhere else SETTING
    # Any other "write" is a syntax error.
    return WRITE if kind == "schema" or verb in _WRITING_VERBS else OTHER


def immediate(begin: str) -> str:
    """The same BEGIN, taking the write lock at once."""
    from .._sql.lexer import tokens

    ends = [end for kind, text, _, end in tokens(begin) if kind == "word" and text in ("begin", "deferred")]
    return f"{begin[: ends[0]]} IMMEDIATE{begin[ends[-1] :]}"


def pieces_of(script: str) -> Iterator[str]:
    """Cuts a script after each semicolon. The pieces of a trigger are harmless to judge one by one."""
    import re

    from .._sql.lexer import COMMENT, QUOTED

    start = 0
    for match in re.finditer(f"{COMMENT}|{QUOTED}|(;)", script, re.DOTALL):
        if match.lastindex:
            yield script[start : match.end()]
            start = match.end()
    if start < len(script):
        yield script[start:]
