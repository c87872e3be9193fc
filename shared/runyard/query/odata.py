"""From OData's query options to a query."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from runyard.errors import InvalidInput
from runyard.query.entity import Entity
from runyard.query.options import call_of, options_of, split, whole_number
from runyard.query.parse import parse_filter
from runyard.query.selection import MAX_RELATED, Expansion, Order, Output, Query, outputs_of
from runyard.query.tree import all_of, concerning, shown

OF_A_ROW = ("$select", "$expand")
OF_RELATED_ROWS = (*OF_A_ROW, "$filter", "$orderby", "$top")
OF_ROWS = (*OF_RELATED_ROWS, "$apply")

_PATH = r"\w+(?:/\w+)*"
_ORDER = re.compile(rf"({_PATH})(?:\s+(asc|desc))?", re.IGNORECASE)
_AGGREGATE = re.compile(rf"(?:\$count|({_PATH})\s+with\s+(\w+))\s+as\s+([^\W\d]\w*)")
_METHODS = {"sum": "sum", "average": "avg", "min": "min", "max": "max", "countdistinct": "count"}


def parse_query(entity: Entity, options: Mapping[str, str], level: int = 0) -> Query:
    """As OData says, `$apply` comes first, and the other options apply to its result."""
    query = Query(entity, outputs_of(entity))
    if "$apply" in options:
        with concerning("$apply"):
            for step in split(options["$apply"], "/"):
                query = _applied(query, step)
    if "$filter" in options:
        query = _filtered(query, options["$filter"])
    if query.grouped and (other := next((it for it in OF_A_ROW if it in options), None)):
        raise InvalidInput(f"{other}: does not apply to groups and aggregates")
    if "$select" in options:
        with concerning("$select"):
            names = split(options["$select"], ",")
            chosen = outputs_of(entity, [name for name in names if name != "*"])
            query = query if "*" in names else replace(query, outputs=chosen)
    if "$orderby" in options:
        with concerning("$orderby"):
            query = replace(query, order=tuple(map(_order, split(options["$orderby"], ","))))
    if "$top" in options:
        query = replace(query, top=whole_number("$top", options["$top"]))
    if "$expand" in options:
        with concerning("$expand"):
            query = replace(query, expansions=_expansions(entity, options["$expand"], level))
    return query


def _filtered(query: Query, text: str) -> Query:
    if query.grouped:
        return replace(query, having=all_of(query.having, parse_filter(text)))
    return replace(query, filter=all_of(query.filter, parse_filter(text)))


def _order(text: str) -> Order:
    if not (found := _ORDER.fullmatch(text)):
        raise InvalidInput(f"expected a property, and then asc or desc, not {shown(text)}")
    return Order(found[1], descending=(found[2] or "").lower() == "desc")


def _expansions(entity: Entity, text: str, level: int) -> tuple[Expansion, ...]:
    items = split(text, ",")
    if level + len(items) > MAX_RELATED:
        raise InvalidInput(f"a query may have at most {MAX_RELATED} expansions")
    expansions: dict[str, Expansion] = {}
    for name, inside in map(call_of, items):
        link, references = entity.link(name.removesuffix("/$ref")), name.endswith("/$ref")
        if link.name in expansions:
            raise InvalidInput(f"{link.name} is expanded twice")
        possible = OF_RELATED_ROWS if link.many else OF_A_ROW
        allowed = [it for it in possible if not (references and it in OF_A_ROW)]
        parts = (it.partition("=") for it in (split(inside, ";") if inside is not None else ()))
        options = options_of(((option.strip(), value) for option, _, value in parts), allowed)
        query = parse_query(link.target, options, level + 1)
        # Clients read a user's or a team's `ownerid` whether or not they selected it.
        if "ownerid" in link.target.properties:
            owner = Output("ownerid", "ownerid")
            query = replace(query, outputs=tuple(dict.fromkeys((*query.outputs, owner))))
        expansions[link.name] = Expansion(link, query, references)
    return tuple(expansions.values())


def _applied(query: Query, step: str) -> Query:
    match call_of(step):
        case "filter", str(text):
            return _filtered(query, text)
        case "aggregate" | "groupby", str() if query.grouped:
            raise InvalidInput("groups cannot be grouped or aggregated again")
        case "aggregate", str(text):
            outputs = _aggregates(text)
        case "groupby", str(text):
            outputs = _groups(query.entity, text)
        case _:
            known = "filter(...), groupby(...) and aggregate(...)"
            raise InvalidInput(f"{shown(step)} is not supported. The steps are {known}")
    if len({it.name for it in outputs}) < len(outputs):
        raise InvalidInput("two of its results have the same name")
    return replace(query, outputs=tuple(outputs), grouped=True, omits_nulls=True)


def _groups(entity: Entity, text: str) -> list[Output]:
    match [call_of(part) for part in split(text, ",")]:
        case [("", str(keys))]:
            aggregates = []
        case [("", str(keys)), ("aggregate", str(items))]:
            aggregates = _aggregates(items)
        case _:
            raise InvalidInput("write groupby((a,b)) or groupby((a,b),aggregate(...))")
    outputs = [_group_key(entity, path) for path in split(keys, ",")]
    # Dataverse's name for a key has its table and not its link, so two links can give the same.
    uses = Counter(it.name for it in outputs)
    return [
        replace(it, name=str(it.path).replace("/", "_")) if uses[it.name] > 1 else it
        for it in outputs
    ] + aggregates


def _group_key(entity: Entity, path: str) -> Output:
    *names, name = path.split("/")
    links = []
    for it in names:
        links.append(entity.link(it))
        entity = links[-1].target
    name = entity.resolve(name)
    path = "/".join([*(link.name for link in links), name])
    return Output(f"{entity.name}_{name}" if links else name, path)


def _aggregates(text: str) -> list[Output]:
    outputs = []
    for item in split(text, ","):
        found = _AGGREGATE.fullmatch(item)
        if not found or (found[1] and found[2] not in _METHODS):
            forms = f"`$count as name` or `property with {'|'.join(_METHODS)} as name`"
            raise InvalidInput(f"expected {forms}, not {shown(item)}")
        path, method, name = found.groups()
        outputs.append(Output(name, path, _METHODS.get(method, "count"), method == "countdistinct"))
    return outputs
