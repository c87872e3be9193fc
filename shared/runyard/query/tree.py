"""A filter, apart from the syntax that it came in and the table that it will run on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from uuid import UUID

from runyard.errors import InvalidInput
from runyard.values import escaped

MAX_CONDITIONS = 500
MAX_LEVELS = 50
# Each is a subquery.
MAX_LINKS = 1000


@dataclass(frozen=True)
class Property:
    """Another column of the same row, in place of a value."""

    name: str


type Value = str | int | float | bool | UUID | date | datetime | Property | None


@dataclass(frozen=True)
class Condition:
    """`property` may be a path, such as `createdby/fullname`."""

    property: str
    operator: str
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class And:
    parts: tuple[Filter, ...]


@dataclass(frozen=True)
class Or:
    parts: tuple[Filter, ...]


@dataclass(frozen=True)
class Not:
    part: Filter


@dataclass(frozen=True)
class Some:
    """A row of the collection at `path` matches `part`, in which it is called `variable`."""

    path: str
    variable: str = ""
    part: Filter | None = None


type Filter = And | Or | Not | Some | Condition


def all_of(*parts: Filter | None) -> Filter | None:
    given = tuple(filter(None, parts))
    return And(given) if len(given) > 1 else next(iter(given), None)


def check_size(*trees: Filter) -> None:
    """Refuse trees that are too big to walk by recursion, or to send to Postgres."""
    conditions = links = 0
    pending = [(tree, 0) for tree in trees]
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
            case Some(path, _, inner):
                conditions, links = conditions + 1, links + path.count("/")
                pending += [(inner, level + 1)] if inner else []
            case Condition(path, _, values):
                paths = [path, *(it.name for it in values if isinstance(it, Property))]
                conditions, links = conditions + 1, links + sum(it.count("/") for it in paths)
        if links > MAX_LINKS:
            raise refusal(f"its paths follow more than {MAX_LINKS:,} links in all")
        if conditions > MAX_CONDITIONS:
            raise refusal(f"has more than {MAX_CONDITIONS} conditions; In takes a list as one")


def check_level(level: int) -> None:
    if level > MAX_LEVELS:
        raise refusal(f"is nested more than {MAX_LEVELS} levels deep")


def refusal(problem: str) -> InvalidInput:
    return InvalidInput(f"filter: {problem}")


@contextmanager
def concerning(part: str) -> Iterator[None]:
    """Blame refusals on another part of a query than its filter."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{part}: {str(error).removeprefix('filter: ')}") from None


def shown(value: object) -> str:
    """A value as a message quotes it: short and printable."""
    return escaped(repr(value) if isinstance(value, str) else str(value), 80)
