"""The punctuation of OData's options: lists, parentheses, numbers and parameter aliases."""

import re
from collections.abc import Collection, Iterable, Mapping

from runyard.errors import InvalidInput
from runyard.query.literals import read_boolean
from runyard.query.syntax import MAX_BYTES
from runyard.query.tree import MAX_LEVELS, shown

# A quote that is left open takes all the rest, or every later one would be scanned from again.
_QUOTED = r"""'[^']*'?|"(?:[^"\\]|\\.)*+"?"""
_LITERAL = re.compile(rf"""(?:'[^']*')+|[\w.:+-]+|\[(?>{_QUOTED}|[^]'"])*+]""")


def split(text: str, separator: str) -> list[str]:
    """At the separators that are outside quotes and parentheses."""
    parts, start, level = [], 0, 0
    for found in re.finditer(rf"{_QUOTED}|[(){separator}]", text):
        level += (found[0] == "(") - (found[0] == ")")
        if level < 0:
            break
        if level > 2 * MAX_LEVELS:
            raise InvalidInput(f"is nested more than {MAX_LEVELS} levels deep")
        if found[0] == separator and not level:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    parts.append(text[start:].strip())
    if level:
        raise InvalidInput(f"the parentheses in {shown(text)} do not pair up")
    if not all(parts):
        raise InvalidInput(f"an item is missing in {shown(text)}")
    return parts


def call_of(text: str) -> tuple[str, str | None]:
    """`name(inside)` as its two parts. A bare name has None inside."""
    name, opened, rest = text.partition("(")
    if opened and not rest.endswith(")"):
        raise InvalidInput(f"expected {shown(text)} to end with its closing parenthesis")
    return name.strip(), rest[:-1] if opened else None


def whole_number(name: str, text: str, least: int = 0, most: int = 2**31 - 1) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or not least <= int(text) <= most:
        raise InvalidInput(f"{name}: expected a whole number from {least} to {most:,}")
    return int(text)


def truth(name: str, text: str) -> bool:
    try:
        return read_boolean(text.strip())
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None


def options_of(pairs: Iterable[tuple[str, str]], allowed: Collection[str]) -> dict[str, str]:
    """Each option once, with its aliases filled in. None is ignored: it applies, or is refused."""
    given: dict[str, str] = {}
    for name, text in pairs:
        if name in given:
            raise InvalidInput(f"The option {shown(name)} is given twice.")
        if name not in allowed and not (allowed and name.startswith("@")):
            others = f"There are: {', '.join(allowed)}." if allowed else "None applies."
            raise InvalidInput(f"The option {shown(name)} is not supported here. {others}")
        given[name] = text
    return {
        name: _filled(text, given) if name.startswith("$") else text
        for name, text in given.items()
        if name in allowed
    }


def _filled(text: str, aliases: Mapping[str, str]) -> str:
    size = len(text)

    def fill(found: re.Match[str]) -> str:
        nonlocal size
        if not found[0].startswith("@"):
            return found[0]
        value = aliases.get(found[0], "null").strip()
        if (size := size + len(value)) > 2 * MAX_BYTES:
            raise InvalidInput("With its aliases filled in, the query is over the limit of 32 KiB.")
        if not _LITERAL.fullmatch(value):
            raise InvalidInput(f"The alias {shown(found[0])} must be one value, or a list of them.")
        return f" {value} "

    return re.sub(rf"{_QUOTED}|@\w+", fill, text)
