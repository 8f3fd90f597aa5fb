"""What a statement would do. It must agree with the broker's src/sqlite/sql/classify.ts."""

from __future__ import annotations

from .lexer import tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .lexer import Token

MAX_CACHED = 500
MAX_CACHED_LENGTH = 16_384


def _kinds(**names: str) -> dict[str, str]:
    return {name: kind for kind, text in names.items() for name in text.split()}


# Any other verb is a "write": INSERT, UPDATE, DELETE, and whatever SQLite will call a syntax error.
_VERBS = _kinds(
    read="select values",
    schema="create drop alter analyze reindex",
    maintenance="vacuum",
    control="begin commit end rollback savepoint release",
    session="attach detach",
)
_PRAGMA_ACTIONS = _kinds(
    schema="optimize incremental_vacuum",
    maintenance="wal_checkpoint",
    session="fairgate_hold fairgate_release fairgate_resume",
)
_PRAGMAS_WITH_VALUE = _kinds(
    read="table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list "
    "foreign_key_check integrity_check quick_check",
    schema="user_version application_id",
)
_TEMP = ("temp", "temporary")
# Enough for `CREATE VIRTUAL TABLE IF NOT EXISTS temp . name`.
_HEAD_LENGTH = 12


class Statement:
    """Gathers what matters of one statement as its tokens pass."""

    def __init__(self, start: int) -> None:
        self._start = start
        # Its text, without what comes before it.
        self.sql = ""
        self.kind = "write"
        # The keyword that says what it does, past any WITH clause.
        self.verb = ""
        self.pragma = ""
        self.value: str | None = None
        # How many of its parameters are a plain `?`. Unless all are, `parameters` lists them all.
        self.marks = 0
        self.parameters: list[str] = []
        self.upsert = False
        # The function that it calls, of those that report on the connection's earlier statements.
        self.reads_counters = ""
        # It calls one, or defines something that will.
        self.names_counters = False
        # Its answer is fixed when it is prepared, from the schema as the connection last saw it.
        self.introspects = False
        # It may write although it is a query, as FTS4's optimize() and pragma_optimize do.
        self.optimizes = False
        # How the name of the file begins, in VACUUM INTO.
        self.path: Token | None = None
        self.head: list[str] = []
        self._explained = False
        self._depth = 0
        self._last = self._before_last = ""

    def add(self, token: Token) -> None:
        kind, text, _, _ = token
        if not self.verb and kind == "word" and text in ("explain", "query", "plan"):
            self._explained = True
        else:
            if len(self.head) < _HEAD_LENGTH:
                self.head.append(text)
            self.verb = self.verb or (text if kind == "word" else "?")
        if self.verb == "vacuum" and self._last == "into" and not self._explained:
            self.path = token
        self.introspects |= self._explained or text.startswith("pragma")
        self.optimizes |= text in ("optimize", "pragma_optimize")
        if kind == "marks":
            self.parameters += "?" * text.count("?")
        elif kind == "parameter":
            self.parameters.append(text)
        elif kind == "word":
            if self.verb == "with" and self._depth == 0 and self._last == ")" and text != "as":
                self.verb = text
            self.upsert |= text == "update" and self._last == "do"
        elif kind == "symbol" and text == "(":
            self._depth += 1
        elif kind == "symbol" and text == ")":
            self._depth -= 1
            recalled = self._last == "(" and self.reads_counters != "total_changes"
            called = self._before_last.lstrip('"') if recalled else ""
            if called in ("last_insert_rowid", "changes", "total_changes"):
                self.reads_counters = called
        # Quoted text may spell a name, but never a keyword or punctuation.
        self._before_last, self._last = self._last, f'"{text}' if kind == "quoted" else text

    def in_trigger_body(self) -> bool:
        """A trigger's body has semicolons of its own, and ends at `; END`."""
        words = [word for word in self.head[:3] if word not in _TEMP]
        return words[:2] == ["create", "trigger"] and (self._before_last, self._last) != (";", "end")

    def finish(self, script: str, end: int) -> Statement:
        self.sql = script[self._start : end]
        self.marks = self.parameters.count("?")
        if self.marks == len(self.parameters):
            self.parameters = []
        words = [*self.head, "", "", "", "", ""]
        self.kind = _VERBS.get(self.verb, "write")
        if self.verb == "pragma":
            at = 3 if words[2] == "." else 1
            self.pragma = words[at]
            self.value = words[at + 2] if len(self.head) > at + 1 else None
            asked = "read" if self.value is None else _PRAGMAS_WITH_VALUE.get(self.pragma, "session")
            self.kind = _PRAGMA_ACTIONS.get(self.pragma, asked)
            if self.kind == "schema" and words[1] == "temp":
                self.kind = "session"
        elif self.verb == "create":
            at = 3 if words[1] in ("virtual", "unique") else 2
            at += 3 if words[at : at + 2] == ["if", "not"] else 0
            if words[1] in _TEMP or words[at : at + 2] == ["temp", "."]:
                self.kind = "session"
        # Flag PRAGMAs act when they are prepared, even under EXPLAIN.
        if self._explained and not (self.pragma and self.kind == "session"):
            self.kind = "read"
        self.names_counters = bool(self.reads_counters)
        if self.kind not in ("read", "write"):
            self.reads_counters = ""
        return self


def statements_of(script: str) -> Iterator[Statement]:
    """The statements of a script, without the empty ones."""
    statement = None
    for token in tokens(script):
        if token[:2] != ("symbol", ";") or (statement and statement.in_trigger_body()):
            statement = statement or Statement(token[2])
            statement.add(token)
        elif statement:
            yield statement.finish(script, token[3])
            statement = None
    if statement:
        yield statement.finish(script, len(script))
