"""A filter, apart from the syntax that it came in and the table that it will run on."""

from dataclasses import dataclass
from datetime import date, datetime
from uuid import UUID

from runyard.errors import InvalidInput
from runyard.values import escaped

MAX_CONDITIONS = 500
MAX_LEVELS = 50


@dataclass(frozen=True)
class Property:
    """Another column of the same row, in place of a value."""

    name: str


Value = str | int | float | bool | UUID | date | datetime | Property | None


@dataclass(frozen=True)
class Condition:
    property: str
    operator: str
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class And:
    parts: tuple["Filter", ...]


@dataclass(frozen=True)
class Or:
    parts: tuple["Filter", ...]


@dataclass(frozen=True)
class Not:
    part: "Filter"


Filter = And | Or | Not | Condition


def check_size(tree: Filter) -> None:
    """Refuse a tree that is too big to walk by recursion, or to send to Postgres."""
    conditions = 0
    pending = [(tree, 0)]
    while pending:
        node, level = pending.pop()
        check_level(level)
        match node:
            case And(parts) | Or(parts):
                if not parts:
                    raise refusal("a group of conditions is empty")
                pending += [(part, level + 1) for part in parts]
            case Not(part):
                pending.append((part, level + 1))
            case Condition():
                conditions += 1
        if conditions > MAX_CONDITIONS:
            raise refusal(f"has more than {MAX_CONDITIONS} conditions; In takes a list as one")


def check_level(level: int) -> None:
    if level > MAX_LEVELS:
        raise refusal(f"is nested more than {MAX_LEVELS} levels deep")


def refusal(problem: str) -> InvalidInput:
    return InvalidInput(f"filter: {problem}")


def shown(value: object) -> str:
    """A value as a message quotes it: short and printable."""
    return escaped(repr(value) if isinstance(value, str) else str(value), 80)
