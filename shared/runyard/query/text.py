"""Text without regard to case, and Dataverse's wildcards."""

import re
from typing import Any

from sqlalchemy import ColumnElement, Text, cast, func, literal

MAX_BRACKETED_PATTERN = 1000

# Sigma is the one letter whose lower case depends on its place in a word.
_SIGMAS = ("\N{GREEK SMALL LETTER FINAL SIGMA}", "\N{GREEK SMALL LETTER SIGMA}")
_PIECE = re.compile(r"\[(?P<negated>\^?)(?P<members>[^\]]*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"(.)(?:-(.))?", re.DOTALL)


def folded(text: str) -> str:
    return text.lower().replace(*_SIGMAS)


def folded_column(column: ColumnElement[Any]) -> ColumnElement[str]:
    """What `folded` does, in any database: under the C locale, `lower` knows only ASCII."""
    lowered = func.lower(cast(column, Text).collate("und-x-icu"))
    return func.replace(lowered, *_SIGMAS, type_=Text).collate("C")


def text_match(column: ColumnElement[str], operator: str, pattern: str) -> ColumnElement[bool]:
    """One of `TEXT_MATCHES`, on a column and a pattern that are both folded."""
    before = "" if operator in ("startswith", "like") else "%"
    after = "" if operator in ("endswith", "like") else "%"
    if "[" not in pattern:
        return column.like(literal(before + pattern.replace("\\", "\\\\") + after))
    # LIKE has no brackets. Postgres gives up on a regular expression that is too long.
    if len(pattern) > MAX_BRACKETED_PATTERN:
        raise ValueError(f"a pattern with [ ] is limited to {MAX_BRACKETED_PATTERN:,} characters")
    pieces = _PIECE.finditer(before + pattern + after)
    return column.regexp_match(literal(f"^{''.join(map(_regex, pieces))}$"))


def _regex(piece: re.Match[str]) -> str:
    if piece[0] == "[" or piece["members"] == "":
        raise ValueError("a [ ] wildcard is open or empty; write [[] for a plain [")
    if piece["members"]:
        return f"[{piece['negated']}{_MEMBER.sub(_range, piece['members'])}]"
    return {"%": ".*", "_": "."}.get(piece[0]) or _plain(piece[0])


def _range(member: re.Match[str]) -> str:
    first, last = member[1], member[2] or member[1]
    if first > last:
        raise ValueError(f"the range {member[0]!r} runs backwards")
    return f"{_plain(first)}-{_plain(last)}"


def _plain(character: str) -> str:
    return f"\\U{ord(character):08x}"
