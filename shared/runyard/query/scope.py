"""One use of an entity in a statement. Other tables are reached only through here.

`Scope.visible` holds each of them to the rows that the viewer may see.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnClause, ColumnElement, FromClause, Grouping, Select, case, select, true
from sqlalchemy.sql.visitors import replacement_traverse

from runyard.query.entity import Entity, Link
from runyard.query.kinds import Kind, kind_of
from runyard.query.tree import refusal, shown

MAX_LINKS_DEEP = 10

type Statement = Select[*tuple[Any, ...]]


class Viewer(NamedTuple):
    """For whom a query runs. `ids` selects those of their "user", "business_unit" or "teams".

    `shown` is as much of a table's column as they may read.
    """

    visible: Callable[[FromClause], ColumnElement[bool]]
    ids: Callable[[str], Statement]
    shown: Callable[[ColumnClause[Any]], ColumnElement[Any]]


@dataclass(frozen=True, eq=False)
class Scope:
    entity: Entity
    viewer: Viewer | None
    # None for the entity's own table.
    alias: FromClause | None = None
    # What a path may start with besides a link: a lambda's variable, or a joined entity.
    named: Mapping[str, Scope] = field(default_factory=dict)
    depth: int = 0
    # On the far side of an outer join, where the whole row may be missing.
    optional: bool = False

    @classmethod
    def of(cls, entity: Entity, viewer: Viewer, depth: int = 0, optional: bool = False) -> Self:
        return cls(entity, viewer, entity.table.alias(), depth=depth, optional=optional)

    @property
    def who(self) -> Viewer:
        if not self.viewer:
            raise refusal("other tables, and the caller's own ids, cannot be used here")
        return self.viewer

    @property
    def table(self) -> FromClause:
        return self.entity.table if self.alias is None else self.alias

    @property
    def visible(self) -> ColumnElement[bool]:
        return true() if self.entity.public else self.who.visible(self.table)

    def select(self, *columns: ColumnElement[Any]) -> Statement:
        """A subquery on the visible rows, which may refer to any statement around it."""
        rows = select(*columns).select_from(self.table).where(self.visible)
        return rows.correlate_except(self.table)

    def across(self, link: Link) -> Scope:
        if self.depth >= MAX_LINKS_DEEP:
            raise refusal(f"follows more than {MAX_LINKS_DEEP} links, one after another")
        return Scope.of(link.target, self.who, self.depth + 1)

    def resolve(self, path: str) -> str:
        return path if "/" in path else self.entity.resolve(path)

    def start_of(self, path: str) -> tuple[Scope, str]:
        name, _, rest = path.partition("/")
        if rest and name in self.named:
            return replace(self.named[name], depth=self.depth), rest
        return self, path

    def step(self, path: str) -> tuple[Scope, Link | None, str]:
        """Where a path starts, the first link that it follows if any, and what is then left."""
        start, path = self.start_of(path)
        entity, (name, _, rest) = start.entity, path.partition("/")
        if rest and path not in entity.properties:
            if (link := entity.link(name)).many:
                raise refusal(f"{shown(name)} is a collection; use any or all on it")
            return start, link, rest
        if (name := entity.resolve(path)) in entity.properties:
            return start, None, name
        return start, entity.lookups[name], entity.lookups[name].target.key

    def end_of(self, path: str) -> tuple[Entity, str]:
        """The entity and the property at which a path ends."""
        start, link, rest = self.step(path)
        name = self.start_of(path)[1]
        if link and "/" in name:
            return start.across(link).end_of(rest)
        return start.entity, start.entity.resolve(name)

    def kind(self, path: str) -> Kind:
        entity, name = self.end_of(path)
        try:
            return kind_of(entity.column(name))
        except ValueError as error:
            raise refusal(f"{name}: {error}") from None

    def column(self, path: str) -> ColumnElement[Any]:
        start, link, rest = self.step(path)
        if link is None:
            return start._own(start.entity.properties[rest])
        far = start.across(link)
        return far._of_row(rest, link.there, start.column(link.here))

    def looked_up(self, link: Link, key: ColumnElement[Any], name: str = "") -> ColumnElement[Any]:
        """A property of the row that a lookup points at, by default the one that names it."""
        return self.across(link)._of_row(name or link.target.title, link.target.key, key)

    def _of_row(self, path: str, key: str, value: ColumnElement[Any]) -> ColumnElement[Any]:
        # Without IS TRUE, Postgres looks up each name that is shared, or scans the whole table.
        row = (self.column(key) == value) & Grouping(self.visible).is_(true())
        found = select(self.column(path)).select_from(self.table).where(row)
        return found.correlate_except(self.table).scalar_subquery()

    def _own(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        if isinstance(column, ColumnClause):
            own: Any = column if self.alias is None else self.alias.c[column.key]
            return self.viewer.shown(own) if self.viewer and not self.entity.public else own
        if self.alias is not None:
            column = replacement_traverse(column, {}, self._aliased)
        if self.optional:
            column = case((self.column(self.entity.key).is_not(None), column))
        # Left to itself, SQLAlchemy writes `NOT a IS NULL` for `(NOT a) IS NULL`.
        return Grouping(column)

    def _aliased(self, element: Any, **_: Any) -> Any:
        ours = isinstance(element, ColumnClause) and element.table is self.entity.table
        return self.table.c[element.key] if ours else None
