"""From the text of a `$filter` to a tree. Nothing here knows of tables or SQL."""

import json
from collections.abc import Sequence

from lark import Token, Tree

from runyard.errors import missing
from runyard.query.literals import read_guid, read_numeral
from runyard.query.operators import COMPARISONS, NAMED_FUNCTIONS, TEXT_MATCHES
from runyard.query.syntax import Node, fault_at, syntax_of
from runyard.query.tree import (
    And,
    Condition,
    Filter,
    Not,
    Or,
    Property,
    Some,
    Value,
    check_level,
    check_size,
)
from runyard.values import escaped

_PREFIX = "microsoft.dynamics.crm."
_FUNCTIONS = {name.lower(): name for name in NAMED_FUNCTIONS}
_LIST = ',PropertyValues=["a","b"]'
_CONSTANTS = {"true": True, "false": False, "null": None}


def parse_filter(text: str) -> Filter:
    tree = _filter(syntax_of(text), 0)
    check_size(tree)
    return tree


def _filter(node: Node, level: int) -> Filter:
    check_level(level)
    match node:
        case Tree(data="any_of", children=parts):
            return Or(tuple(_filter(part, level) for part in parts))
        case Tree(data="all_of", children=parts):
            return And(tuple(_filter(part, level) for part in parts))
        case Tree(data="negation", children=[Tree(data="group", children=[part]) | part]):
            return Not(_filter(part, level + 1))
        case Tree(data="group", children=[part]):
            return _filter(part, level + 1)
        case Tree(data="comparison", children=[left, operator, right]):
            return _comparison(left, str(operator).lower(), right)
        case Tree(data="lambda", children=[Token() as name, variable, part]):
            return _lambda(name, str(variable), _filter(part, level + 1))
        case Tree(data="call", children=[Token() as name]) if name.lower().endswith("/any"):
            return Some(name.rpartition("/")[0])
        case Tree(data="call", children=[Token() as name, *arguments]):
            call = _text_match if name.lower() in TEXT_MATCHES else _named_function
            return call(name, arguments)
    return _comparison(node, "eq", Token("NAME", "true"))


def _lambda(name: Token, variable: str, part: Filter) -> Filter:
    path, _, quantifier = name.rpartition("/")
    if not path or quantifier.lower() not in ("any", "all"):
        raise fault_at(name, "write collection/any(x:x/property eq value), or the same with all")
    if quantifier.lower() == "any":
        return Some(path, variable, part)
    return Not(Some(path, variable, Not(part)))


def _comparison(left: Node, operator: str, right: Node) -> Condition:
    match _value(left), _value(right):
        case Property(name), value:
            return Condition(name, operator, (value,))
        case value, Property(name):
            return Condition(name, COMPARISONS[operator], (value,))
    raise fault_at(left, "a condition must name a property")


def _text_match(function: Token, arguments: Sequence[Node]) -> Condition:
    match [_value(argument) for argument in arguments]:
        case [Property(name), str(pattern)]:
            return Condition(name, function.lower(), (pattern,))
    raise fault_at(function, f"write {function.lower()}(property,'text')")


def _named_function(function: Token, arguments: Sequence[Node]) -> Condition:
    folded = function.lower().removeprefix(_PREFIX)
    operator = _FUNCTIONS.get(folded)
    if operator is None:
        name = escaped(function[-len(folded) :], 80)
        known = (*NAMED_FUNCTIONS, *TEXT_MATCHES)
        raise fault_at(function, str(missing("function", name, known, "It is not supported.")))

    count = NAMED_FUNCTIONS[operator]
    match count, sorted(map(_argument, arguments), key=lambda argument: argument[0]):
        case 0, [("propertyname", str(name))]:
            return Condition(name, operator, ())
        case 1, [("propertyname", str(name)), ("propertyvalue", value)] if not isinstance(
            value, tuple
        ):
            return Condition(name, operator, (value,))
        case 2 | None, [("propertyname", str(name)), ("propertyvalues", tuple(values))]:
            return Condition(name, operator, values)
    rest = {0: "", 1: ",PropertyValue=value", 2: _LIST, None: _LIST}[count]
    raise fault_at(function, f"write {operator}(PropertyName='name'{rest})")


def _argument(node: Node) -> tuple[str, Value | tuple[Value, ...]]:
    match node:
        case Tree(data="named", children=[name, Tree(data="list", children=items)]):
            return str(name).lower(), tuple(map(_value, items))
        case Tree(data="named", children=[name, value]):
            return str(name).lower(), _value(value)
    return "", None


def _value(node: Node) -> Value:
    if isinstance(node, Tree):
        raise fault_at(node, "expected a property or a value; functions are not supported here")
    text = str(node)
    try:
        match node.type:
            case "NAME":
                return _CONSTANTS.get(text.lower(), Property(text))
            case "TEXT":
                return text[1:-1].replace("''", "'")
            case "JSON_TEXT":
                return str(json.loads(text))
            case "GUID":
                return read_guid(text)
        return read_numeral(text)
    except ValueError as error:
        raise fault_at(node, str(error)) from None
