"""From rows to groups. The groups are an entity too, which is filtered and sorted as any other."""

from dataclasses import replace
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Double, Integer, cast, func, select, true

from runyard.query.entity import Entity
from runyard.query.kinds import NUMBERS, Kind
from runyard.query.scope import Scope, Statement
from runyard.query.selection import Output
from runyard.query.tree import refusal, shown

PERIODS = ("day", "week", "month", "quarter", "year")
_ORDERED = NUMBERS | {Kind.TIME}
_SUITED_KINDS = {"sum": NUMBERS, "avg": NUMBERS, "min": _ORDERED, "max": _ORDERED}


def grouped(rows: Statement, scope: Scope, outputs: tuple[Output, ...]) -> Scope:
    # Labels are numbered, because a caller's alias may be too long for Postgres.
    values = [_value(scope, it).label(f"v{n}") for n, it in enumerate(outputs)]
    pairs = list(zip(outputs, rows.add_columns(*values).subquery().c, strict=True))
    results = [_result(it, value).label(value.name) for it, value in pairs]
    keys = [value for it, value in pairs if not it.aggregate]
    groups = select(*results).select_from(pairs[0][1].table).group_by(*keys).subquery()

    columns = list(zip(outputs, groups.c, strict=True))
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
    column, kind = scope.column(output.path), scope.kind(output.path)
    suited = {Kind.TIME} if output.period else _SUITED_KINDS.get(output.aggregate or "", Kind)
    if kind not in suited:
        what = output.period or output.aggregate
        raise refusal(f"{shown(output.path)} is {kind.value}, which has no {what}")
    return _period(output.period, column) if output.period else column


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
