"""What a filter may name: an entity's properties, and the columns behind them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnClause, ColumnElement, Grouping

from runyard.errors import missing
from runyard.query.tree import refusal, shown
from runyard.values import escaped


@dataclass(frozen=True, eq=False)
class Entity:
    name: str
    properties: Mapping[str, ColumnElement[Any]]

    def resolve(self, name: str) -> str:
        """The key in `properties` that a name means, however it is spelled."""
        if name in self.properties:
            return name
        wanted = _bare(name)
        found = [known for known in self.properties if _bare(known) == wanted]
        if len(found) > 1:
            raise refusal(f"{shown(name)} could be {' or '.join(map(repr, found))}")
        if not found:
            listing = f"There are: {', '.join(sorted(self.properties))}."
            kind = f"{self.name} property"
            raise refusal(str(missing(kind, escaped(name, 80), self.properties, listing)))
        return found[0]

    def column(self, name: str) -> ColumnElement[Any]:
        column = self.properties[self.resolve(name)]
        # Left to itself, SQLAlchemy writes `NOT a IS NULL` for `(NOT a) IS NULL`.
        return column if isinstance(column, ColumnClause) else Grouping(column)


def _bare(name: str) -> str:
    return re.sub(r"\A_(.+)_value\Z", r"\1", name.lower()).replace("_", "")
