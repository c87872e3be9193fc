"""From a tree back to the text of a `$filter`, which is how a bulk delete keeps its filter."""

from datetime import date

from runyard.query.operators import COMPARISONS, NAMED_FUNCTIONS, TEXT_MATCHES
from runyard.query.tree import And, Condition, Filter, Not, Or, Property, Some, Value


def filter_text(tree: Filter) -> str:
    """For a tree that compiles."""
    match tree:
        case And(parts):
            return " and ".join(map(_grouped, parts))
        case Or(parts):
            return " or ".join(map(_grouped, parts))
        case Not(part):
            return f"not ({filter_text(part)})"
        case Some(path, variable, inner):
            return f"{path}/any({f'{variable}:{filter_text(inner)}' if inner else ''})"
        case Condition(name, operator, values):
            return _condition(name, operator, ",".join(map(_value, values)))


def _grouped(tree: Filter) -> str:
    return f"({filter_text(tree)})" if isinstance(tree, And | Or) else filter_text(tree)


def _condition(name: str, operator: str, values: str) -> str:
    if operator in COMPARISONS:
        return f"{name} {operator} {values}"
    if operator in TEXT_MATCHES:
        return f"{operator}({name},{values})"
    forms: dict[int | None, str] = {0: "", 1: f",PropertyValue={values}"}
    rest = forms.get(NAMED_FUNCTIONS[operator], f",PropertyValues=[{values}]")
    return f"{operator}(PropertyName='{name}'{rest})"


def _value(value: Value) -> str:
    match value:
        case None:
            return "null"
        case str():
            return "'" + value.replace("'", "''") + "'"
        case Property(name):
            return name
        case date():
            return value.isoformat()
    return str(value).lower()
