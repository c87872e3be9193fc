"""Runs the grammar, and words the faults that it finds."""

import re
from functools import cache
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from runyard.errors import InvalidInput
from runyard.query.literals import UNSTORABLE
from runyard.query.tree import refusal, shown

MAX_BYTES = 32 * 1024

type Node = Tree[Token] | Token

# What the text starts with where it stops making sense, and what to say about it.
_HINTS = {
    r"!=|<>|[<>=]": "compare with eq, ne, gt, ge, lt or le",
    r"[&|!]": "combine conditions with and, or and not",
    r"/": "a path is names with / between them",
    r"@": "parameter aliases work only in a URL",
    r'"': "text goes in single quotes",
    r"'[^']*$": "this quote is never closed; a quote inside text is doubled",
    r"in\b": """write In(PropertyName='name',PropertyValues=["a","b"])""",
    r"(add|sub|mul|div|mod)\b": "arithmetic is not supported",
    r"(eq|ne|gt|ge|lt|le)\b": "a comparison has one value on each side, "
    "and after `not` it needs parentheses",
}
_EXPECTED = {"EQ": "a comparison such as eq", "AND": "`and` or `or`", "NAME": "a name or a value"}


def syntax_of(text: str) -> Node:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise refusal("is over the limit of 32 KiB")
    if found := UNSTORABLE.search(text):
        raise _fault(found.start(), "NUL and lone surrogates are not allowed")
    if not text.strip():
        raise refusal("is empty")
    try:
        return _parser().parse(text)
    except UnexpectedCharacters as error:
        raise _unexpected(text, error.pos_in_stream or 0, error.char, set()) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            cause = "a parenthesis is open" if error.accepts >= {"RPAR"} else "more must follow"
            raise _fault(len(text), f"ends too soon; {cause}") from None
        raise _unexpected(text, error.token.start_pos or 0, error.token, error.accepts) from None


def fault_at(node: Node, problem: str) -> InvalidInput:
    position = node.start_pos if isinstance(node, Token) else node.meta.start_pos
    return _fault(position or 0, problem)


@cache
def _parser() -> Lark:
    grammar = files("runyard.query").joinpath("filter.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True)


def _unexpected(text: str, position: int, found: str, accepted: set[str]) -> InvalidInput:
    hints = [hint for start, hint in _HINTS.items() if re.match(start, text[position:], re.I)]
    hints += [f"expected {words}" for kind, words in _EXPECTED.items() if kind in accepted]
    return _fault(position, "; ".join([f"unexpected {shown(str(found))}", *hints[:1]]))


def _fault(position: int, problem: str) -> InvalidInput:
    return refusal(f"at character {position + 1}: {problem}")
