"""What a query may name: an entity's properties and links, and the columns behind them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, FromClause

from runyard.errors import missing
from runyard.query.tree import refusal, shown
from runyard.values import escaped


@dataclass(frozen=True, eq=False)
class Link:
    """A navigation property: it leads to the rows of `target` whose `there` equals our `here`.

    `lookup` is the property that holds the target's key. Where it is not `here`, as when rows
    refer to each other by name, it is read from the target.
    """

    name: str
    target: Entity
    here: str
    there: str
    lookup: str | None = None
    many: bool = False


@dataclass(frozen=True, eq=False)
class Entity:
    """Its first property is its key. `title` is the one that names a row."""

    name: str
    properties: Mapping[str, ColumnElement[Any]]
    title: str = "name"
    labels: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)
    # Whether a name tells a row from all others, and so can stand for its key.
    unique_titles: bool = False
    # Where its rows come from several tables, the property that says from which.
    kind: str | None = None
    # A description of the schema is the same for everyone, and has no versions.
    public: bool = False

    @property
    def key(self) -> str:
        return next(iter(self.properties))

    @property
    def set_name(self) -> str:
        return f"{self.name}s"

    @property
    def table(self) -> FromClause:
        table: FromClause = self.properties[self.key].table
        return table

    @cached_property
    def lookups(self) -> Mapping[str, Link]:
        return {link.lookup: link for link in self.links.values() if link.lookup}

    @cached_property
    def names(self) -> Collection[str]:
        return dict.fromkeys((*self.properties, *self.lookups)).keys()

    def resolve(self, name: str) -> str:
        """The one of `names` that a name means, however it is spelled."""
        if name in self.names:
            return name
        if name.lower() == "id" and not self.public and self.key.endswith("id"):
            return self.key
        return _meant(name, self.names, f"{self.name} property")

    def link(self, name: str) -> Link:
        return self.links[_meant(name, self.links, f"{self.name} navigation property")]

    def column(self, name: str) -> ColumnElement[Any]:
        """A column of the property's type. For its value in a query, see `Scope`."""
        name = self.resolve(name)
        if name in self.properties:
            return self.properties[name]
        target = self.lookups[name].target
        return target.properties[target.key]


def relate(
    child: Entity, name: str, parent: Entity, lookup: str, by: str = "", back: str = ""
) -> None:
    """Link two entities by the parent's key in `lookup`, or else by its name in `by`."""
    here, there = (by, parent.title) if by else (lookup, parent.key)
    child.links[name] = Link(name, parent, here, there, lookup)
    if back:
        parent.links[back] = Link(back, child, there, here, many=True)


def attribute_name(name: str) -> str:
    """What FetchXml and the definitions call a property: `ownerid` for `_ownerid_value`."""
    return re.sub(r"\A_(.+)_value\Z", r"\1", name)


def _meant(name: str, known: Collection[str], kind: str) -> str:
    if name in known:
        return name
    wanted = _bare(name)
    found = [it for it in known if _bare(it) == wanted]
    if len(found) > 1:
        raise refusal(f"{shown(name)} could be {' or '.join(map(repr, found))}")
    if not found:
        listing = f"There are: {', '.join(sorted(known)) or 'none'}."
        raise refusal(str(missing(kind, escaped(name, 80), known, listing)))
    return found[0]


def _bare(name: str) -> str:
    return attribute_name(name.lower()).replace("_", "")
