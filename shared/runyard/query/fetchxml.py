"""From FetchXml to a query. An element or attribute that is not understood is refused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from runyard.errors import InvalidInput, missing
from runyard.query.aggregates import PERIODS
from runyard.query.criteria import criterion
from runyard.query.entity import Entity, attribute_name
from runyard.query.options import truth, whole_number
from runyard.query.selection import MAX_PAGE, MAX_RELATED, Join, Order, Output, Query
from runyard.query.tree import Filter, Or, Property, all_of, check_level, concerning, shown
from runyard.values import escaped

_PARTS = "attribute all-attributes filter order link-entity"
# Each element's attributes and children. After the slash come hints, which change no result.
_ELEMENTS = {
    "fetch": (
        "top count page paging-cookie distinct aggregate returntotalrecordcount useraworderby / "
        "version output-format mapping no-lock latematerialize options savedqueryid userqueryid",
        "entity",
    ),
    "entity": ("name / enableprefiltering prefilterparametername", _PARTS),
    "link-entity": ("name from to alias link-type / visible intersect", _PARTS),
    "attribute": ("name alias aggregate groupby distinct dategrouping / usertimezone", ""),
    "all-attributes": ("", ""),
    "order": ("attribute alias entityname descending", ""),
    "filter": ("type / hint", "filter condition"),
    "condition": ("attribute entityname operator value valueof / uiname uitype uihidden", "value"),
    "value": ("/ uiname uitype", ""),
}
_AGGREGATES = {"countcolumn": "count"} | {it: it for it in ("count", "sum", "avg", "min", "max")}


class Fetch(NamedTuple):
    query: Query
    size: int
    page: int
    cookie: str | None
    counted: bool


def parse_fetch(text: str, entities: Mapping[str, Entity], most: int) -> Fetch:
    """`most` is the size of the largest page that the caller takes."""
    with concerning("fetchXml"):
        try:
            fetch = fromstring(text.strip(), forbid_dtd=True)
        except (ParseError, ValueError, LookupError) as error:
            raise InvalidInput(
                f"is not plain, well-formed XML: {escaped(str(error), 200)}"
            ) from None
        if fetch.tag != "fetch" or len(fetch) != 1:
            raise InvalidInput("expected a <fetch> with one <entity>")
        _check(fetch, 0)
        if fetch.get("top") and (fetch.get("count") or fetch.get("page")):
            raise InvalidInput("top does not go with count or page")
        query = _Builder(fetch, entities).query()
        if "top" in fetch.attrib:
            query = replace(query, top=whole_number("top", fetch.attrib["top"], 0, MAX_PAGE))
        size = whole_number("count", fetch.get("count", str(most)), 1, MAX_PAGE)
        if max(size, query.top or 0) > most:
            raise InvalidInput(f"its top or count is over odata.maxpagesize={most}")
        return Fetch(
            query,
            size,
            whole_number("page", fetch.get("page", "1"), 1),
            fetch.get("paging-cookie"),
            _flag(fetch, "returntotalrecordcount"),
        )


def _check(element: Element, level: int) -> None:
    check_level(level - 2)
    attributes, children = (it.split() for it in _ELEMENTS[element.tag])
    for name in element.attrib.keys() - attributes:
        raise InvalidInput(f"{shown(name)} is not supported on <{element.tag}>")
    if (
        element.tag != "value"
        and "".join([element.text or "", *(it.tail or "" for it in element)]).strip()
    ):
        raise InvalidInput(f"<{element.tag}> takes no text")
    for child in element:
        if child.tag not in children:
            raise InvalidInput(f"{shown(child.tag)} is not supported in <{element.tag}>")
        _check(child, level + 1)


def _needed(element: Element, name: str) -> str:
    if not (value := element.get(name)):
        raise InvalidInput(f"<{element.tag}> needs its {name}")
    return value


def _flag(element: Element, name: str) -> bool:
    return truth(name, element.get(name, "false"))


def _one_of(element: Element, name: str, *choices: str) -> str | None:
    if (value := element.get(name)) not in (None, *choices):
        raise InvalidInput(f"{name}={shown(value)} is not supported, only {', '.join(choices)}")
    return value


def _alias(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text):
        raise InvalidInput(f"the alias {shown(text)} must be letters, digits and underscores")
    return text


class _Source(NamedTuple):
    """The <entity>, whose alias is empty, or a <link-entity>."""

    alias: str
    entity: Entity
    element: Element

    @property
    def prefix(self) -> str:
        return self.alias and f"{self.alias}/"

    def path(self, attribute: str) -> str:
        return self.prefix + self.entity.resolve(attribute)


@dataclass
class _Builder:
    _fetch: Element
    _entities: Mapping[str, Entity]
    _sources: dict[str, _Source] = field(default_factory=dict)
    _joins: list[Join] = field(default_factory=list)

    def query(self) -> Query:
        root = self._add("", self._fetch[0])
        self._link(root)
        sources = self._sources.values()
        grouped = _flag(self._fetch, "aggregate") or _flag(self._fetch, "distinct")
        outputs = [output for source in sources for output in self._outputs(source)]
        if not grouped:
            outputs.append(Output(root.entity.key, root.entity.key))
        by_name = {it.name: it for it in outputs}
        if not outputs or len(by_name) < len(set(outputs)):
            raise InvalidInput("it needs at least one attribute, and no two with the same name")
        order = [
            self._order(source, it, by_name, grouped)
            for source in sources
            for it in source.element.iterfind("order")
        ]
        return Query(
            root.entity,
            tuple(by_name.values()),
            self._filters(root),
            tuple(self._joins),
            grouped,
            order=tuple(order),
            omits_nulls=True,
        )

    def _add(self, alias: str, element: Element) -> _Source:
        if (name := _needed(element, "name")) not in self._entities:
            listing = f"There are: {', '.join(self._entities)}."
            raise InvalidInput(str(missing("table", escaped(name, 80), self._entities, listing)))
        if alias in self._sources:
            raise InvalidInput(f"two link-entities have the alias {shown(alias)}")
        if len(self._sources) > MAX_RELATED:
            raise InvalidInput(f"a query may have at most {MAX_RELATED} link-entities")
        return self._sources.setdefault(alias, _Source(alias, self._entities[name], element))

    def _link(self, parent: _Source) -> None:
        for element in parent.element.iterfind("link-entity"):
            alias = element.get("alias", f"{_needed(element, 'name')}{len(self._sources)}")
            source = self._add(_alias(alias), element)
            here = parent.path(_needed(element, "to"))
            there = source.entity.resolve(element.get("from", source.entity.key))
            outer = _one_of(element, "link-type", "inner", "outer") == "outer"
            wanted = self._filters(source._replace(alias=""))
            self._joins.append(Join(alias, source.entity, here, there, outer, wanted))
            self._link(source)

    def _outputs(self, source: _Source) -> list[Output]:
        elements, aggregate = source.element.findall("attribute"), _flag(self._fetch, "aggregate")
        outputs = [self._output(source, it, aggregate) for it in elements]
        everything = source.element.find("all-attributes") is not None
        if everything and aggregate:
            raise InvalidInput("<all-attributes> does not go with aggregate")
        if everything or not (elements or source.alias or aggregate):
            outputs += [_plain(source, name) for name in source.entity.names]
        return outputs

    def _output(self, source: _Source, element: Element, aggregate: bool) -> Output:
        plain = _plain(source, source.entity.resolve(_needed(element, "name")))
        method = _one_of(element, "aggregate", *_AGGREGATES)
        period = _one_of(element, "dategrouping", *PERIODS)
        grouping, distinct = _flag(element, "groupby"), _flag(element, "distinct")
        if not aggregate:
            if method or period or grouping or distinct:
                raise InvalidInput("to group or aggregate, <fetch> needs aggregate='true'")
            return replace(plain, name=_alias(it)) if (it := element.get("alias")) else plain
        if grouping == bool(method) or (period and method):
            raise InvalidInput(f"{plain.name} needs either groupby='true' or an aggregate")
        path = None if method == "count" and not distinct else plain.path
        name = _alias(_needed(element, "alias"))
        return Output(name, path, _AGGREGATES.get(method or ""), distinct, period)

    def _order(
        self, source: _Source, element: Element, outputs: Mapping[str, Output], grouped: bool
    ) -> Order:
        if (alias := element.get("alias")) is None:
            path = self._named(source, element).path(_needed(element, "attribute"))
        elif alias not in outputs or element.attrib.keys() & {"attribute", "entityname"}:
            raise InvalidInput(f"<order> takes an attribute or one's alias, not {shown(alias)}")
        else:
            path = alias if grouped else str(outputs[alias].path)
        of_rows = grouped and alias is None and not _flag(self._fetch, "aggregate")
        by_label = not _flag(self._fetch, "useraworderby")
        return Order(path, _flag(element, "descending"), by_label, of_rows)

    def _filters(self, source: _Source) -> Filter | None:
        return all_of(*(self._filter(source, it) for it in source.element.iterfind("filter")))

    def _filter(self, source: _Source, element: Element) -> Filter | None:
        if element.tag == "condition":
            return self._condition(source, element)
        parts = tuple(filter(None, (self._filter(source, it) for it in element)))
        either = _one_of(element, "type", "and", "or") == "or"
        return Or(parts) if either and len(parts) > 1 else all_of(*parts)

    def _condition(self, source: _Source, element: Element) -> Filter:
        source = self._named(source, element)
        values: list[str | Property] = [it.text or "" for it in element]
        if "value" in element.attrib:
            values.append(element.attrib["value"])
        if other := element.get("valueof"):
            values.append(Property(other.replace(".", "/") if "." in other else source.path(other)))
        attribute, operator = _needed(element, "attribute"), _needed(element, "operator")
        return criterion(source.entity, attribute, operator, values, source.prefix)

    def _named(self, source: _Source, element: Element) -> _Source:
        if (name := element.get("entityname")) is None:
            return source
        found = [it for it in self._sources.values() if it.alias == name]
        found = found or [it for it in self._sources.values() if it.entity.name == name]
        if len(found) != 1 or source.element.tag != "entity":
            raise InvalidInput(f"entityname={shown(name)} must name a link-entity, from <entity>")
        return found[0]


def _plain(source: _Source, name: str) -> Output:
    shown_as = f"{source.alias}.{attribute_name(name)}" if source.alias else name
    return Output(shown_as, source.prefix + name)
