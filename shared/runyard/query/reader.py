"""Runs queries for one viewer, on one snapshot and within one time limit."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from psycopg.errors import QueryCanceled
from sqlalchemy import Connection, exc, func, select

from runyard.errors import InvalidInput
from runyard.query import paging
from runyard.query.compile import matching
from runyard.query.operators import EXACTLY
from runyard.query.records import Layout, Record, Row
from runyard.query.scope import Statement, Viewer
from runyard.query.selection import MAX_PAGE, Expansion, Query, check_limits
from runyard.query.statement import plan_for
from runyard.query.tree import Condition
from runyard.stores.postgres import Postgres

MAX_SECONDS = 30.0
MAX_EXPANDED = 100_000
# Compiling a plan to machine code takes longer than most of these queries do.
_SETTINGS = (
    "SELECT set_config('statement_timeout', %s, true), set_config('TimeZone', 'UTC', true), "
    "set_config('jit', 'off', true)"
)


class Page(NamedTuple):
    """`token` leads to the next page, if there is one."""

    records: list[Record]
    token: str | None


@contextmanager
def reading(
    postgres: Postgres,
    viewer: Viewer,
    annotations: Collection[str] = (),
    root: str = "",
    seconds: float = MAX_SECONDS,
) -> Iterator[Reader]:
    """`root` is the address to which those of rows are relative."""
    with postgres.transaction("REPEATABLE READ", patient=True) as connection:
        try:
            yield Reader(connection, viewer, annotations, root, time.monotonic() + seconds)
        except exc.OperationalError as error:
            if not isinstance(error.orig, QueryCanceled):
                raise
            raise InvalidInput(f"The query took more than {seconds:g} s. Narrow it.") from None


class _Prepared:
    """A query's statement and those of its expansions, so that a fault shows without any rows."""

    def __init__(self, query: Query, viewer: Viewer, annotations: Collection[str]) -> None:
        self.plan = plan = plan_for(query, viewer)
        self.layout = Layout(plan, annotations, query.omits_nulls)
        self.ordering = [key.ordering() for key in plan.keys]
        self.expansions = [
            (
                it,
                self.layout.add(plan.scope.column(it.link.here)),
                _Prepared(it.query, viewer, annotations),
            )
            for it in query.expansions
        ]


@dataclass
class Reader:
    _connection: Connection
    _viewer: Viewer
    _annotations: Collection[str]
    _root: str
    _deadline: float
    _expanded: int = 0

    def page(
        self, query: Query, size: int = MAX_PAGE, token: str | None = None, skip: int = 0
    ) -> Page:
        check_limits(query)
        prepared = _Prepared(query, self._viewer, self._annotations)
        plan, layout = prepared.plan, prepared.layout
        places = [layout.add(key.sql) for key in plan.keys]
        statement, given = plan.rows.add_columns(*layout.columns), 0
        if token is not None:
            given, later = paging.after(token, plan.keys)
            statement = statement.where(later)
        # One row more than fits shows that there is another page.
        wanted = size + 1 if query.top is None else min(size + 1, max(query.top - given, 0))
        rows = self._rows(statement.order_by(*prepared.ordering).limit(wanted).offset(skip or None))
        token = None
        if len(rows) > size:
            rows = rows[:size]
            token = paging.token_for(given + size, [rows[-1][at] for at in places])
        return Page(self._records(prepared, rows, [1] * len(rows)), token)

    def count(self, query: Query) -> int:
        check_limits(query)
        counted = plan_for(query, self._viewer).rows.add_columns(func.count())
        return int(self._rows(counted)[0][0])

    def _records(self, prepared: _Prepared, rows: Sequence[Row], times: list[int]) -> list[Record]:
        """`times` is how often each row will appear in the answer."""
        records = [prepared.layout.record(row) for row in rows]
        for expansion, at, nested in prepared.expansions:
            parents: Counter[Any] = Counter()
            for row, count in zip(rows, times, strict=True):
                parents[row[at]] += count
            related, link = self._related(expansion, nested, parents), expansion.link
            for row, record in zip(rows, records, strict=True):
                found = related[row[at]]
                record[link.name] = found if link.many else next(iter(found), None)
        return records

    def _related(
        self, expansion: Expansion, prepared: _Prepared, parents: Counter[Any]
    ) -> dict[Any, list[Record]]:
        related: dict[Any, list[Record]] = defaultdict(list)
        if not (keys := tuple(key for key in parents if key is not None)):
            return related
        plan, layout, link = prepared.plan, prepared.layout, expansion.link
        there = plan.scope.column(link.there)
        at = layout.add(there)
        place = (
            func.row_number().over(partition_by=there, order_by=prepared.ordering).label("place")
        )
        ranked = plan.rows.where(matching(Condition(link.there, EXACTLY, keys), plan.scope))
        inner = ranked.add_columns(*layout.columns, place).subquery()
        statement = select(inner).order_by(inner.c.place).limit(MAX_EXPANDED + 1)
        if (top := expansion.query.top) is not None:
            statement = statement.where(inner.c.place <= top)
        rows = self._rows(statement)
        times = [parents[row[at]] for row in rows]
        self._expanded += sum(times)
        if self._expanded > MAX_EXPANDED:
            advice = "Give the collections a $top or a $filter, or ask for smaller pages."
            raise InvalidInput(f"$expand: gives more than {MAX_EXPANDED:,} rows. {advice}")
        for row, record in zip(rows, self._records(prepared, rows, times), strict=True):
            if expansion.references:
                address = f"{self._root}{link.target.set_name}({record[link.target.key]})"
                record = {"@odata.id": address}
            related[row[at]].append(record)
        return related

    def _rows(self, statement: Statement) -> Sequence[Row]:
        left = max(round((self._deadline - time.monotonic()) * 1000), 1)
        self._connection.exec_driver_sql(_SETTINGS, (str(left),))
        return self._connection.execute(statement).all()
