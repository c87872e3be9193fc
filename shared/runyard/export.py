"""Runs and jobs as CSV that is safe to open in a spreadsheet.

Each function checks its arguments at once, and then yields the text a page at a time, oldest first.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Table, select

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
_FORMULA = re.compile(
    r'(?:^|(?<=[;\t\r\n]))(?=[ "\xa0]*[-=+@\uff0b\uff0d\uff1d\uff20])|^(?=[\t\r])'
)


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
    columns = select(*(table.c[name] for name in names))
    page = columns.where(yard.policy.visible(table), *wanted).order_by(table.c.id).limit(PAGE_ROWS)
    rows = yard.stores.postgres.rows(page)
    yield "\ufeff" + _lines([names, *rows])  # Without the mark, Excel does not read UTF-8.
    while len(rows) == PAGE_ROWS:
        rows = yard.stores.postgres.rows(page.where(table.c.id > rows[-1][0]))
        yield _lines(rows)


def _lines(rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    match value:
        case str():
            return _FORMULA.sub("'", value)
        case dict() | list() | bool():
            return _cell(orjson.dumps(value).decode())
        case datetime():
            return value.astimezone(UTC).isoformat(" ", "milliseconds")
    return value
