"""From a row of Postgres to Dataverse's JSON object, with the annotations that were asked for."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement

from runyard.query.entity import Link
from runyard.query.statement import Field, Plan

FORMATTED = "OData.Community.Display.V1.FormattedValue"
LOGICAL_NAME = "Microsoft.Dynamics.CRM.lookuplogicalname"
NAVIGATION = "Microsoft.Dynamics.CRM.associatednavigationproperty"
ANNOTATIONS = (FORMATTED, LOGICAL_NAME, NAVIGATION)

type Record = dict[str, Any]
type Row = Sequence[Any]


class Layout:
    """The columns that a statement must return, and how each becomes part of a record."""

    def __init__(self, plan: Plan, annotations: Collection[str], omits_nulls: bool) -> None:
        self.columns: list[ColumnElement[Any]] = []
        # Each is a name, where its value is, how to write that, and whether null is written.
        self._parts: list[tuple[str, int, Callable[[Any], Any] | None, bool]] = []
        if plan.version is not None:
            self._parts.append(("@odata.etag", self.add(plan.version), _etag, False))
        for field in plan.fields:
            at = self.add(field.sql)
            if FORMATTED in annotations:
                self._add_formatted(plan, field, at)
            if field.link and NAVIGATION in annotations:
                name = f"{field.name}@{NAVIGATION}"
                self._parts.append((name, at, _always(field.link.name), False))
            if field.link and LOGICAL_NAME in annotations:
                self._add_logical_name(plan, field, field.link, at)
            self._parts.append((field.name, at, None, not omits_nulls))

    def add(self, column: ColumnElement[Any]) -> int:
        """Have a column read, and return its place in a row."""
        self.columns.append(column.label(f"c{len(self.columns)}"))
        return len(self.columns) - 1

    def record(self, row: Row) -> Record:
        return {
            name: write(value) if write else value
            for name, at, write, keeps_null in self._parts
            if (value := row[at]) is not None or keeps_null
        }

    def _add_formatted(self, plan: Plan, field: Field, at: int) -> None:
        name = f"{field.name}@{FORMATTED}"
        if field.link:
            title = self.add(plan.scope.looked_up(field.link, field.sql))
            self._parts.append((name, title, None, False))
        elif field.labels:
            self._parts.append((name, at, partial(_label, field), False))
        elif write := _FORMATS.get(field.sql.type.python_type):
            self._parts.append((name, at, write, False))

    def _add_logical_name(self, plan: Plan, field: Field, link: Link, at: int) -> None:
        name = f"{field.name}@{LOGICAL_NAME}"
        if kind := link.target.kind:
            self._parts.append(
                (name, self.add(plan.scope.looked_up(link, field.sql, kind)), None, False)
            )
        else:
            self._parts.append((name, at, _always(link.target.name), False))


def _etag(version: int) -> str:
    return f'W/"{version % 2**63}"'


def _always(text: str) -> Callable[[Any], str]:
    return lambda _: text


def _label(field: Field, value: int) -> str:
    return (field.labels or {}).get(value) or str(value)


def _time(at: datetime) -> str:
    clock = f"{at.hour % 12 or 12}:{at.minute:02} {'AM' if at.hour < 12 else 'PM'}"
    return f"{at.month}/{at.day}/{at.year} {clock}"


_FORMATS: dict[type, Callable[[Any], str]] = {
    bool: lambda value: "Yes" if value else "No",
    int: "{:,}".format,
    float: "{:,.2f}".format,
    datetime: _time,
}
