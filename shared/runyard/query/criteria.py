"""The conditions of FetchXml and QueryExpression, whose values are all text."""

from collections.abc import Sequence

from runyard.query.entity import Entity
from runyard.query.kinds import READERS, kind_of
from runyard.query.operators import COMPARISONS, NAMED_FUNCTIONS, TEXT_MATCHES
from runyard.query.tree import Condition, Filter, Not, Property, Value, refusal, shown

# The two spell most operators alike, once hyphens and capitals are set aside.
_OPERATORS = {name.lower(): name for name in (*NAMED_FUNCTIONS, *COMPARISONS, *TEXT_MATCHES)} | {
    "equal": "eq",
    "notequal": "ne",
    "neq": "ne",
    "greaterthan": "gt",
    "greaterequal": "ge",
    "lessthan": "lt",
    "lessequal": "le",
    "null": "eq",
    "notnull": "ne",
    "beginswith": "startswith",
    "lastsevendays": "Last7Days",
    "nextsevendays": "Next7Days",
    "equserid": "EqualUserId",
    "neuserid": "NotEqualUserId",
    "eqbusinessid": "EqualBusinessId",
    "nebusinessid": "NotEqualBusinessId",
    "equserteams": "EqualUserTeams",
    "equseroruserteams": "EqualUserOrUserTeams",
}
_NEGATIONS = {
    "notlike": "like",
    "doesnotcontain": "contains",
    **dict.fromkeys(("notbeginwith", "doesnotbeginwith"), "beginswith"),
    **dict.fromkeys(("notendwith", "doesnotendwith"), "endswith"),
}


def criterion(
    entity: Entity, attribute: str, operator: str, given: Sequence[str | Property], prefix: str = ""
) -> Filter:
    """`prefix` is the start of the path to the entity, if it is a joined one."""
    spelling = operator.lower().replace("-", "")
    if spelling in _NEGATIONS:
        return Not(criterion(entity, attribute, _NEGATIONS[spelling], given, prefix))
    if spelling not in _OPERATORS:
        raise refusal(f"the operator {shown(operator)} is not supported")
    name, known = entity.resolve(attribute), _OPERATORS[spelling]
    values: list[Value] = [*given, None] if spelling.endswith("null") else [*given]
    if known in COMPARISONS:
        try:
            read = READERS[kind_of(entity.column(name))] if given else str
            values = [read(it) if isinstance(it, str) else it for it in values]
        except ValueError as error:
            raise refusal(f"{name} {operator}: {error}") from None
    return Condition(prefix + name, known, tuple(values))
