"""The SQL for one condition. It is true where the row matches, and false or null elsewhere."""

from collections.abc import Callable
from operator import eq, ge, gt, le, lt
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, any_, literal, or_, true

from runyard.query.kinds import BOUND_AS, NUMBERS, Kind, converted, kind_of
from runyard.query.operators import (
    CALLERS,
    COMPARISONS,
    DAYS,
    EXACTLY,
    OPPOSITES,
    SPANS,
    TEXT_MATCHES,
    VALUE_COUNTS,
)
from runyard.query.scope import Scope
from runyard.query.text import folded_column, text_match
from runyard.query.times import on_day, within
from runyard.query.tree import Condition, Property, Value, refusal, shown

type Sql = ColumnElement[bool]

_SIGNS: dict[str, Callable[[Any, Any], Sql]] = {"eq": eq, "gt": gt, "ge": ge, "lt": lt, "le": le}
_SUITED_KINDS = {
    **dict.fromkeys(TEXT_MATCHES, frozenset({Kind.TEXT})),
    **dict.fromkeys(CALLERS, frozenset({Kind.GUID})),
    **dict.fromkeys((*SPANS, *DAYS), frozenset({Kind.TIME})),
    **dict.fromkeys(("gt", "ge", "lt", "le", "Between"), frozenset(Kind) - {Kind.BOOLEAN}),
}


def compile_condition(condition: Condition, scope: Scope) -> Sql:
    name, operator = scope.resolve(condition.property), condition.operator
    if operator not in VALUE_COUNTS:
        raise refusal(f"{name}: the operator {shown(operator)} is not supported")
    try:
        _check_count(VALUE_COUNTS[operator], len(condition.values))
        sql = _sql(scope, name, OPPOSITES.get(operator, operator), condition.values)
    except ValueError as error:
        raise refusal(f"{name} {operator}: {error}") from None
    return negated(sql) if operator in OPPOSITES else sql


def negated(sql: Sql) -> Sql:
    """OData has no unknown: what does not match, nulls included, matches the opposite."""
    return sql.is_not(true())


def _check_count(wanted: int | None, given: int) -> None:
    if wanted is None and not given:
        raise ValueError("the list of values is empty")
    if wanted not in (None, given):
        raise ValueError(f"takes {wanted} value{'' if wanted == 1 else 's'}, not {given}")


def _sql(scope: Scope, name: str, operator: str, values: tuple[Value, ...]) -> Sql:
    if (operator, values) == ("eq", (None,)):
        return scope.column(name).is_(None)
    start, link, rest = scope.step(name)
    if link and not isinstance(next(iter(values), None), Property):
        # The same as comparing the path's value, but the far table is read once, not for each row.
        far = start.across(link)
        matches = far.select(far.column(link.there)).where(_sql(far, rest, operator, values))
        return start.column(link.here).in_(matches)
    if operator == EXACTLY:
        column = scope.column(name)
        return _among(column, [converted(it, kind_of(column), fold=False) for it in values])
    column, kind = _comparable(scope, name)
    if kind not in _SUITED_KINDS.get(operator, Kind):
        raise ValueError(f"does not apply to a property that is {kind.value}")

    if operator in COMPARISONS:
        if isinstance(values[0], Property):
            return _against_column(column, kind, operator, scope, values[0].name)
        return _SIGNS[operator](column, literal(converted(values[0], kind), BOUND_AS[kind]))
    if operator in CALLERS:
        return or_(*(column.in_(scope.who.ids(what)) for what in CALLERS[operator]))
    if operator in SPANS:
        counts = [converted(value, Kind.INTEGER, from_text=True) for value in values]
        return within(column, SPANS[operator], *counts)

    bound = [converted(value, kind, from_text=True) for value in values]
    if operator in TEXT_MATCHES:
        return text_match(column, operator, *bound)
    if operator in DAYS:
        return on_day(column, operator, *bound)
    if operator == "In":
        return _among(column, bound)
    low, high = bound
    if low > high:
        raise ValueError("the lower bound must come first")
    return column.between(literal(low, BOUND_AS[kind]), literal(high, BOUND_AS[kind]))


def _among(column: ColumnElement[Any], values: list[Any]) -> Sql:
    return column == any_(literal(values, ARRAY(BOUND_AS[kind_of(column)])))


def _against_column(
    column: ColumnElement[Any], kind: Kind, operator: str, scope: Scope, other_name: str
) -> Sql:
    other, other_kind = _comparable(scope, other_name)
    if kind != other_kind and {kind, other_kind} != NUMBERS:
        raise ValueError(f"expected {kind.value}, but {shown(other_name)} is {other_kind.value}")
    if operator == "eq":
        return column.is_not_distinct_from(other)
    return _SIGNS[operator](column, other)


def _comparable(scope: Scope, name: str) -> tuple[ColumnElement[Any], Kind]:
    column = scope.column(name)
    kind = kind_of(column)
    return (folded_column(column) if kind is Kind.TEXT else column), kind
