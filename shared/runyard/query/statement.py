"""From a query to SQL: the rows, the columns to read of them, and their order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ARRAY,
    JSON,
    Column,
    ColumnElement,
    FromClause,
    Text,
    case,
    cast,
    func,
    select,
)

from runyard.query.aggregates import grouped
from runyard.query.compile import matching
from runyard.query.entity import Entity, Link
from runyard.query.kinds import Kind
from runyard.query.paging import SortKey
from runyard.query.scope import Scope, Statement, Viewer
from runyard.query.selection import Order, Query
from runyard.query.text import folded_column
from runyard.query.tree import concerning, refusal, shown

# Sort keys travel in the link to the next page, which has to fit in a URL.
_SORTED_CHARACTERS = 256
# These change only together with another property, and are slow to read.
_BULKY = ("data", "message", "errormessage")


class Field(NamedTuple):
    """An output, with the labels of a choice or the link of a lookup."""

    name: str
    sql: ColumnElement[Any]
    labels: Mapping[int, str] | None
    link: Link | None


@dataclass(frozen=True)
class Plan:
    """`rows` has no columns yet. `keys` give them a total order."""

    scope: Scope
    rows: Statement
    fields: list[Field]
    keys: list[SortKey]
    version: ColumnElement[int] | None


def plan_for(query: Query, viewer: Viewer) -> Plan:
    alias, version = _root(query.entity)
    scope, source = _joined(query, Scope(query.entity, viewer, alias))
    rows = select().select_from(source).where(scope.visible, matching(query.filter, scope))
    paths = {it.name: it.path or "" for it in query.outputs}
    orders = {f"k{n}": order for n, order in enumerate(query.order)}
    with concerning("order"):
        firsts = {name: _sort_key(scope, it) for name, it in orders.items() if it.of_rows}
    if query.grouped:
        with concerning("aggregate"):
            scope = grouped(rows, scope, query.outputs, firsts)
        rows = select().select_from(scope.table).where(matching(query.having, scope))
        paths = {name: name for name in paths}
    with concerning("order"):
        keys = [
            SortKey(scope.table.c[name], it.descending) if it.of_rows else _sort_key(scope, it)
            for name, it in orders.items()
        ]
    keys += _tiebreaks(query, scope, descending=bool(keys) and keys[-1].descending)
    fields = [_field(scope, name, path) for name, path in paths.items()]
    return Plan(
        scope, rows, fields, keys, None if query.grouped or query.entity.public else version
    )


@cache
def _root(entity: Entity) -> tuple[FromClause, ColumnElement[int]]:
    """An alias, and a number that changes with any of a row's properties. Both are slow to make."""
    scope = Scope(entity, None, entity.table.alias())
    row = func.row(*(scope.column(name) for name in entity.properties if name not in _BULKY))
    return scope.table, func.hashtextextended(cast(row, Text), 0)


def _joined(query: Query, scope: Scope) -> tuple[Scope, FromClause]:
    source = scope.table
    for join in query.joins:
        far = Scope.of(join.entity, scope.who, optional=join.outer)
        with concerning("link-entity"):
            if far.kind(join.there) != scope.kind(join.here):
                raise refusal(f"{shown(join.there)} and {shown(join.here)} differ in type")
        related = far.column(join.there) == scope.column(join.here)
        wanted = related & far.visible & matching(join.filter, far)
        source = source.join(far.table, wanted, isouter=join.outer)
        scope = replace(scope, named={**scope.named, join.alias: far})
    return scope, source


def _field(scope: Scope, name: str, path: str) -> Field:
    entity, own = scope.end_of(path)
    return Field(name, scope.column(path), entity.labels.get(own), entity.lookups.get(own))


def _sort_key(scope: Scope, order: Order) -> SortKey:
    kind, (_, sql, labels, link) = scope.kind(order.path), _field(scope, "", order.path)
    if link:
        sql, kind = scope.looked_up(link, sql), Kind.TEXT
    elif labels and order.by_label:
        sql, kind = case(dict(labels), value=sql), Kind.TEXT
    if kind is Kind.TEXT:
        sql = func.left(folded_column(sql), _SORTED_CHARACTERS, type_=Text)
    own = isinstance(sql, Column) and sql.table is scope.alias
    return SortKey(sql, order.descending, nullable=not own or sql.nullable)


def _tiebreaks(query: Query, scope: Scope, descending: bool) -> Iterator[SortKey]:
    if not query.grouped:
        yield SortKey(scope.column(query.entity.key), descending, nullable=False)
        for far in scope.named.values():
            yield SortKey(far.column(far.entity.key), descending, far.optional)
        return
    for name in (it.name for it in query.outputs if not it.aggregate):
        column = scope.column(name)
        if isinstance(column.type, ARRAY | JSON):
            column = func.md5(cast(column, Text), type_=Text)
        elif scope.kind(name) is Kind.TEXT:
            yield _sort_key(scope, Order(name))
            column = func.md5(column, type_=Text)
        yield SortKey(column)
