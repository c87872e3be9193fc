"""The SQL for one condition. It is true where the row matches, and false or null elsewhere."""

from collections.abc import Callable
from operator import eq, ge, gt, le, lt
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, any_, literal, true

from runyard.query.entity import Entity
from runyard.query.kinds import BOUND_AS, Kind, converted, kind_of
from runyard.query.operators import COMPARISONS, DAYS, SPANS, TEXT_MATCHES, VALUE_COUNTS
from runyard.query.text import folded_column, text_match
from runyard.query.times import on_day, within
from runyard.query.tree import Condition, Property, Value, refusal, shown

Sql = ColumnElement[bool]

_OPPOSITES = {"ne": "eq", "NotIn": "In", "NotBetween": "Between"}
_SIGNS: dict[str, Callable[[Any, Any], Sql]] = {"eq": eq, "gt": gt, "ge": ge, "lt": lt, "le": le}
_NUMBERS = {Kind.INTEGER, Kind.FLOAT}
_SUITED_KINDS = {
    **dict.fromkeys(TEXT_MATCHES, frozenset({Kind.TEXT})),
    **dict.fromkeys((*SPANS, *DAYS), frozenset({Kind.TIME})),
    **dict.fromkeys(("gt", "ge", "lt", "le", "Between"), frozenset(Kind) - {Kind.BOOLEAN}),
}


def compile_condition(condition: Condition, entity: Entity) -> Sql:
    name, operator = entity.resolve(condition.property), condition.operator
    if operator not in VALUE_COUNTS:
        raise refusal(f"{name}: the operator {shown(operator)} is not supported")
    try:
        _check_count(VALUE_COUNTS[operator], len(condition.values))
        sql = _sql(entity, name, _OPPOSITES.get(operator, operator), condition.values)
    except ValueError as error:
        raise refusal(f"{name} {operator}: {error}") from None
    return negated(sql) if operator in _OPPOSITES else sql


def negated(sql: Sql) -> Sql:
    """OData has no unknown: what does not match, nulls included, matches the opposite."""
    return sql.is_not(true())


def _check_count(wanted: int | None, given: int) -> None:
    if wanted is None and not given:
        raise ValueError("the list of values is empty")
    if wanted not in (None, given):
        raise ValueError(f"takes {wanted} value{'' if wanted == 1 else 's'}, not {given}")


def _sql(entity: Entity, name: str, operator: str, values: tuple[Value, ...]) -> Sql:
    if (operator, values) == ("eq", (None,)):
        return entity.column(name).is_(None)
    column, kind = _comparable(entity, name)
    if kind not in _SUITED_KINDS.get(operator, Kind):
        raise ValueError(f"does not apply to a property that is {kind.value}")

    if operator in COMPARISONS:
        if isinstance(values[0], Property):
            return _against_column(column, kind, operator, entity, values[0].name)
        return _SIGNS[operator](column, literal(converted(values[0], kind), BOUND_AS[kind]))
    if operator in SPANS:
        counts = [converted(value, Kind.INTEGER, from_text=True) for value in values]
        return within(column, SPANS[operator], *counts)

    bound = [converted(value, kind, from_text=True) for value in values]
    if operator in TEXT_MATCHES:
        return text_match(column, operator, *bound)
    if operator in DAYS:
        return on_day(column, operator, *bound)
    if operator == "In":
        return column == any_(literal(bound, ARRAY(BOUND_AS[kind])))
    low, high = bound
    if low > high:
        raise ValueError("the lower bound must come first")
    return column.between(literal(low, BOUND_AS[kind]), literal(high, BOUND_AS[kind]))


def _against_column(
    column: ColumnElement[Any], kind: Kind, operator: str, entity: Entity, other_name: str
) -> Sql:
    other, other_kind = _comparable(entity, other_name)
    if kind != other_kind and {kind, other_kind} != _NUMBERS:
        raise ValueError(f"expected {kind.value}, but {shown(other_name)} is {other_kind.value}")
    if operator == "eq":
        return column.is_not_distinct_from(other)
    return _SIGNS[operator](column, other)


def _comparable(entity: Entity, name: str) -> tuple[ColumnElement[Any], Kind]:
    column = entity.column(name)
    kind = kind_of(column)
    return (folded_column(column) if kind is Kind.TEXT else column), kind
