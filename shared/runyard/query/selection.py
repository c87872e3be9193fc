"""A whole query, apart from the syntax that it came in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from runyard.errors import InvalidInput
from runyard.query.entity import Entity, Link
from runyard.query.operators import EXACTLY
from runyard.query.tree import Condition, Filter, Value, all_of, check_size

MAX_PAGE = 5000
MAX_RELATED = 15
MAX_OUTPUTS = 250
MAX_ORDERS = 10


@dataclass(frozen=True)
class Output:
    """A property of the results. `aggregate` is count, sum, avg, min or max.

    A count with no path is of rows. `period` stands a time for its number, such as its month's.
    """

    name: str
    path: str | None
    aggregate: str | None = None
    distinct: bool = False
    period: str | None = None


@dataclass(frozen=True)
class Order:
    """With `of_rows`, the path need be no output: a group sorts where its first row would."""

    path: str
    descending: bool = False
    by_label: bool = False
    of_rows: bool = False


@dataclass(frozen=True)
class Join:
    """Paths that start with `alias` lead to its rows. `here` is such a path, or the root's."""

    alias: str
    entity: Entity
    here: str
    there: str
    outer: bool = False
    filter: Filter | None = None


@dataclass(frozen=True)
class Expansion:
    link: Link
    query: Query
    # Only the related rows' addresses.
    references: bool = False


@dataclass(frozen=True)
class Query:
    """If `grouped`, a result is a group of the rows that agree on the outputs with no aggregate.

    `having` and `order` then name outputs.
    """

    entity: Entity
    outputs: tuple[Output, ...]
    filter: Filter | None = None
    joins: tuple[Join, ...] = ()
    grouped: bool = False
    having: Filter | None = None
    order: tuple[Order, ...] = ()
    top: int | None = None
    expansions: tuple[Expansion, ...] = ()
    omits_nulls: bool = False

    def narrowed(self, name: str, value: Value) -> Self:
        """To the rows that have exactly this value."""
        return replace(self, filter=all_of(Condition(name, EXACTLY, (value,)), self.filter))

    def with_nested(self) -> Iterator[Query]:
        yield self
        for expansion in self.expansions:
            yield from expansion.query.with_nested()


def outputs_of(entity: Entity, names: list[str] | None = None) -> tuple[Output, ...]:
    """These properties and the key, or all of them."""
    chosen = entity.names if names is None else [*map(entity.resolve, names), entity.key]
    return tuple(Output(name, name) for name in dict.fromkeys(chosen))


def check_limits(query: Query) -> None:
    queries = list(query.with_nested())
    joins = [join for it in queries for join in it.joins]
    filters = [it.filter for it in joins] + [
        part for it in queries for part in (it.filter, it.having)
    ]
    check_size(*filter(None, filters))
    for count, limit, what in (
        (len(queries) - 1 + len(joins), MAX_RELATED, "expansions or link-entities"),
        (max(len(it.outputs) for it in queries), MAX_OUTPUTS, "columns"),
        (max(len(it.order) for it in queries), MAX_ORDERS, "columns to order by"),
    ):
        if count > limit:
            raise InvalidInput(f"A query may have at most {limit} {what}.")
