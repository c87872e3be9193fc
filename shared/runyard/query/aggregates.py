"""From rows to groups. The groups are an entity too, which is filtered and sorted as any other."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import JSON, BigInteger, ColumnElement, Double, Integer, cast, func, select, true
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, aggregate_order_by

from runyard.query.entity import Entity
from runyard.query.kinds import NUMBERS, Kind
from runyard.query.paging import SortKey
from runyard.query.scope import Scope, Statement
from runyard.query.selection import Output
from runyard.query.tree import refusal, shown

PERIODS = ("day", "week", "month", "quarter", "year")
_ORDERED = NUMBERS | {Kind.TIME}
_SUITED_KINDS = {"sum": NUMBERS, "avg": NUMBERS, "min": _ORDERED, "max": _ORDERED}


def grouped(
    rows: Statement, scope: Scope, outputs: tuple[Output, ...], firsts: Mapping[str, SortKey]
) -> Scope:
    """The groups' table also has a column for each of `firsts`: the value that sorts first."""
    # Labels are numbered, because a caller's alias may be too long for Postgres.
    values = [_value(scope, it).label(f"v{n}") for n, it in enumerate(outputs)]
    inner = rows.add_columns(
        *values, *(it.sql.label(name) for name, it in firsts.items())
    ).subquery()
    pairs = [(it, inner.c[value.name]) for it, value in zip(outputs, values, strict=True)]
    results = [_result(it, value).label(value.name) for it, value in pairs]
    results += [_first(it._replace(sql=inner.c[name])).label(name) for name, it in firsts.items()]
    keys = [value for it, value in pairs if not it.aggregate]
    groups = select(*results).select_from(inner).group_by(*keys).subquery()

    columns = [(it, groups.c[value.name]) for it, value in pairs]
    properties = {it.name: column for it, column in columns}
    labels, links = {}, {}
    for output, column in columns:
        if output.aggregate or output.period or not output.path:
            continue
        entity, name = scope.end_of(output.path)
        # A key goes by its path too, unless an output has that name.
        for known in {output.name, output.path}:
            if properties.setdefault(known, column) is not column:
                continue
            if name in entity.labels:
                labels[known] = entity.labels[name]
            if link := entity.lookups.get(name):
                links[known] = replace(link, here=known, there=link.target.key, lookup=known)
    return Scope(Entity("result", properties, "", labels, links, public=True), scope.viewer)


def _value(scope: Scope, output: Output) -> ColumnElement[Any]:
    if output.path is None:
        return true()
    column = scope.column(output.path)
    if not (output.aggregate or output.period):
        # Postgres can compare jsonb, and not json.
        return cast(column, JSONB) if isinstance(column.type, JSON) else column
    kind = scope.kind(output.path)
    suited = {Kind.TIME} if output.period else _SUITED_KINDS.get(output.aggregate or "", Kind)
    if kind not in suited:
        what = output.period or output.aggregate
        raise refusal(f"{shown(output.path)} is {kind.value}, which has no {what}")
    return _period(output.period, column) if output.period else column


def _first(key: SortKey) -> ColumnElement[Any]:
    """`min` and `max` would skip nulls, and do not take every type."""
    in_order = func.array_agg(
        aggregate_order_by(key.sql, key.ordering()), type_=ARRAY(key.sql.type)
    )
    first: ColumnElement[Any] = in_order[1]
    return first


def _period(period: str, column: ColumnElement[Any]) -> ColumnElement[int]:
    def part(name: str) -> ColumnElement[int]:
        return cast(func.date_part(name, func.timezone("UTC", column)), Integer)

    # Dataverse's weeks begin on Sunday, and the first is the one with 1 January.
    return (part("doy") - part("dow") + 12) // 7 if period == "week" else part(period)


def _result(output: Output, value: ColumnElement[Any]) -> ColumnElement[Any]:
    if not output.aggregate:
        return value
    if output.path is None:
        return func.count()
    result: ColumnElement[Any] = getattr(func, output.aggregate)(
        value.distinct() if output.distinct else value
    )
    if output.aggregate == "avg":
        return cast(result, Double)
    whole = output.aggregate == "sum" and isinstance(value.type, Integer)
    return cast(result, BigInteger) if whole else result
