"""Splits SQL text as SQLite's tokenizer does, as far as is needed to find keywords and parameters.

It accepts any text in linear time, and leaves syntax errors to the database.
"""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    # Its kind, its text, its start and its end. Words and quoted text are in lower case, without quotes.
    Token = tuple[str, str, int, int]

# Written as what it is not, which compiles a hundred times faster than a range up to U+10FFFF.
_NAME = r"[^\x00-#%-/:-@\[-^`{-\x7f]"
COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
# A doubled quote reads as two quoted texts side by side, which hides the same characters.
QUOTED = r"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?"""
_TOKEN = re.compile(
    rf"[ \t\n\f\r][ \t\n\v\f\r]*|\ufeff|{COMMENT}"
    # A list of `?` is one token, since it may have thousands.
    rf"|(?P<marks>\?(?:, ?\?(?![0-9])){{1,1000}})|(?P<parameter>\?[0-9]*|[:@$#]{_NAME}+)"
    rf"|(?P<word>{_NAME}+)|(?P<quoted>{QUOTED})|(?P<symbol>.)",
    re.DOTALL,
)
# Longer quoted text is data, not a name that anyone looks for, so only its start is copied.
_MAX_NAME_LENGTH = 64


def tokens(sql: str) -> Iterator[Token]:
    """The tokens of `sql`, without white space and comments."""
    for match in _TOKEN.finditer(sql):
        kind = match.lastgroup
        if kind is None:
            continue
        start, end = match.span()
        if kind == "quoted":
            yield kind, sql[start + 1 : min(end - 1, start + 1 + _MAX_NAME_LENGTH)].lower(), start, end
        else:
            yield kind, match[0].lower() if kind == "word" else match[0], start, end
