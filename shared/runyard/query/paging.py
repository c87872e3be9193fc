"""Keyset paging: a page starts after the sort keys of the last row before it."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, and_, false, literal, or_, true

from runyard.errors import InvalidInput
from runyard.query.kinds import BOUND_AS, converted, kind_of


class SortKey(NamedTuple):
    """As in OData, null comes before every value."""

    sql: ColumnElement[Any]
    descending: bool = False
    nullable: bool = True

    def ordering(self) -> ColumnElement[Any]:
        plain = self.sql.desc() if self.descending else self.sql.asc()
        if not self.nullable:  # An index has its nulls at the other end, and would go unused.
            return plain
        return plain.nulls_last() if self.descending else plain.nulls_first()

    def from_on(self, value: Any) -> ColumnElement[bool]:
        if value is None:
            return self.sql.is_(None) if self.descending else true()
        return self._or_null(self.sql <= value) if self.descending else self.sql >= value

    def past(self, value: Any) -> ColumnElement[bool]:
        if value is None:
            return false() if self.descending else self.sql.is_not(None)
        return self._or_null(self.sql < value) if self.descending else self.sql > value

    def _or_null(self, sql: ColumnElement[bool]) -> ColumnElement[bool]:
        return sql | self.sql.is_(None) if self.nullable else sql


def token_for(given: int, values: Sequence[Any]) -> str:
    """`given` is how many rows the pages so far have had."""
    return urlsafe_b64encode(orjson.dumps([given, *values])).decode().rstrip("=")


def after(token: str, keys: Sequence[SortKey]) -> tuple[int, ColumnElement[bool]]:
    """How many rows came before the token, and a condition for those after it."""
    try:
        given, *values = orjson.loads(urlsafe_b64decode(token + "=="))
        marks = [(key, _bound(key, value)) for key, value in zip(keys, values, strict=True)]
        if type(given) is not int or not 0 <= given < 2**53 or not marks:
            raise ValueError
    except ValueError, TypeError:
        raise InvalidInput("The paging token is damaged, or is that of another query.") from None
    level = [key.sql == value for key, value in marks]
    ways = [and_(*level[:n], key.past(value)) for n, (key, value) in enumerate(marks)]
    # The first part follows from the second, and gives an index somewhere to start.
    first, value = marks[0]
    return given, ways[0] if len(ways) == 1 else first.from_on(value) & or_(*ways)


def _bound(key: SortKey, value: Any) -> ColumnElement[Any] | None:
    kind = kind_of(key.sql)
    return None if value is None else literal(converted(value, kind, fold=False), BOUND_AS[kind])
