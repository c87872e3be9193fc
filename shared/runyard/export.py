"""Runs and jobs as CSV that is safe to open in a spreadsheet.

Each function checks its arguments at once, and then yields the text a page at a time, oldest first.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

import orjson
from sqlalchemy import JSON, Column, ColumnElement, DateTime, Table, Text, Uuid, cast, func, select

from runyard.jobs import reading as job_reading
from runyard.jobs.models import JobRef
from runyard.runs import reading as run_reading
from runyard.runs.models import State
from runyard.stores.job_tables import job
from runyard.stores.tables import run
lazy from runyard.client import Client

PAGE_ROWS = 500
_RUN_COLUMNS = (
    *("id", "flow", "batch", "key", "state", "error_code", "error_message", "inputs", "output"),
    *("target", "machine", "run_as", "mode", "priority", "attempt", "owner", "parent_id"),
    *("retry_of", "retried_as", "enqueued_on", "started_on", "completed_on"),
)
_JOB_COLUMNS = (
    *("id", "name", "handler", "operation_type", "key", "state_code", "status_code", "error_code"),
    *("friendly_message", "data", "data_blob_id", "output", "attempt", "retry_count", "owner_id"),
    *("parent_id", "dependency_token", "recurrence_pattern", "postpone_until", "created_on"),
    *("started_on", "completed_on", "execution_time_span"),
)
# Where lists are separated by semicolons, a spreadsheet disregards this file's quotes, and starts
# a cell after each semicolon and line break.
_BLANKS, _SIGNS = ' "\xa0', "-=+@\uff0b\uff0d\uff1d\uff20"
_FORMULA = re.compile(rf"(?:^|(?<=[;\t\r\n]))(?=[{_BLANKS}]*[{_SIGNS}])|^(?=[\t\r])")


def runs_csv(
    yard: Client,
    *,
    target: str | None = None,
    flow: str | None = None,
    state: State | str | None = None,
    machine: str | None = None,
    batch: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Iterator[str]:
    """The filters are those of `runs.list`."""
    wanted = run_reading.filters(
        state, since, until, target=target, flow=flow, machine=machine, batch=batch
    )
    return _pages(yard, run, _RUN_COLUMNS, wanted)


def jobs_csv(
    yard: Client,
    filter: str | None = None,
    *,
    name: str | None = None,
    parent: JobRef | None = None,
) -> Iterator[str]:
    """The filters are those of `jobs.list`."""
    wanted = job_reading.filters(yard.policy, filter, name, parent)
    return _pages(yard, job, _JOB_COLUMNS, wanted)


def _pages(
    yard: Client, table: Table, names: Sequence[str], wanted: list[ColumnElement[bool]]
) -> Iterator[str]:
    columns = [table.c[name] for name in names]
    wanted = [yard.policy.visible(table), *wanted]
    page = select(*map(_spelled, columns)).where(*wanted).order_by(table.c.id).limit(PAGE_ROWS)
    free = [at for at, it in enumerate(columns) if isinstance(it.type, Text | JSON)]
    rows = yard.stores.postgres.rows(page)
    yield "\ufeff" + _lines([names, *rows], free)  # Without the mark, Excel does not read UTF-8.
    while len(rows) == PAGE_ROWS:
        rows = yard.stores.postgres.rows(page.where(table.c.id > UUID(rows[-1][0])))
        yield _lines(rows, free)


def _spelled(column: Column[Any]) -> ColumnElement[Any]:
    """Postgres writes ids and times faster than Python reads them."""
    if isinstance(column.type, DateTime):
        return func.to_char(func.timezone("UTC", column), 'YYYY-MM-DD HH24:MI:SS.MS"+00:00"')
    return cast(column, Text).label(None) if isinstance(column.type, Uuid) else column


def _lines(rows: Sequence[Sequence[Any]], free: list[int]) -> str:
    """`free` has the places of the cells that users can fill."""
    lines, text = [list(row) for row in rows], io.StringIO()
    for cells in lines:
        for at in free:
            if cells[at] is not None:
                cells[at] = _harmless(cells[at])
    csv.writer(text).writerows(lines)
    return text.getvalue()


def _harmless(value: Any) -> Any:
    if type(value) is not str:
        if not isinstance(value, dict | list | bool):
            return value
        value = orjson.dumps(value).decode()
    may_be_formula = value[:1] in _BLANKS + _SIGNS or ";" in value or not value.isprintable()
    return _FORMULA.sub("'", value) if may_be_formula else value
