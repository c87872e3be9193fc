"""Searches runs, a stretch at a time, so that a search that finds nothing is quick too."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Text, cast, func, select, tuple_

from runyard.client import Client
from runyard.overview import MOST_ROWS
from runyard.runs.models import Run, State
from runyard.runs.reading import BRIEF_COLUMNS, run_of
from runyard.stores.tables import run
from runyard.values import Moment, Name

_SEARCHED = (
    *("id", "flow", "run_as", "machine", "owner", "key", "batch"),
    *("error_code", "error_message", "inputs"),
)
_TEXT = func.concat_ws("\n", *(cast(run.c[name], Text) for name in _SEARCHED))


class Search(BaseModel, frozen=True):
    """Ended runs are ordered and dated by their end, and any other selection by its submit."""

    text: Name | None = None
    state: State | Literal["ended"] | None = None
    flow: Name | None = None
    target: Name | None = None
    machine: Name | None = None
    batch: Name | None = None
    since: Moment | None = None
    until: Moment | None = None
    # The `rest` of the page before.
    before: UUID | None = None

    @property
    def ended(self) -> bool:
        return self.state not in (None, State.QUEUED, State.RUNNING)


@dataclass(frozen=True)
class Found:
    runs: list[Run]
    # Where the search goes on, if there are runs that it has not looked at.
    rest: UUID | None


def search(yard: Client, wanted: Search, limit: int) -> Found:
    postgres = yard.stores.postgres
    keys = (run.c.completed_on, run.c.id) if wanted.ended else (run.c.id,)
    if wanted.batch:  # No index has this order, so Postgres goes by the batch's.
        keys = (run.c.rank, run.c.id)
    order = [key.desc() for key in keys]
    stretch = [yard.policy.visible(run), *_indexed(wanted)]
    if wanted.before:
        its_keys = select(*keys).where(run.c.id == wanted.before, yard.policy.visible(run))
        for start in postgres.rows(its_keys):
            stretch.append(tuple_(*keys) < tuple(start))
    last = None
    if others := _unindexed(wanted):
        far_end = select(*keys).where(*stretch).order_by(*order).offset(MOST_ROWS - 1).limit(1)
        for last in postgres.rows(far_end):
            stretch.append(tuple_(*keys) >= tuple(last))
    rows = postgres.rows(
        select(*BRIEF_COLUMNS).where(*stretch, *others).order_by(*order).limit(limit + 1)
    )
    if len(rows) > limit:
        last = rows[limit - 1]
    return Found([run_of(row) for row in rows[:limit]], last.id if last else None)


def _indexed(wanted: Search) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if wanted.batch:
        conditions.append(run.c.batch == wanted.batch)
    if wanted.state == State.RUNNING:
        conditions.append(run.c.state == "running")
    if whole_id := _as_id(wanted.text):
        conditions.append(run.c.id == whole_id)
    if wanted.ended:
        conditions.append(run.c.completed_on.is_not(None))
    clock: Any = run.c.completed_on if wanted.ended else run.c.id
    if wanted.since:
        conditions.append(clock >= (wanted.since if wanted.ended else _first_id(wanted.since)))
    if wanted.until:
        conditions.append(clock < (wanted.until if wanted.ended else _first_id(wanted.until)))
    return conditions


def _unindexed(wanted: Search) -> list[ColumnElement[bool]]:
    names = wanted.model_dump(include={"flow", "target", "machine"}, exclude_none=True)
    conditions = [run.c[column] == name for column, name in names.items()]
    if wanted.state not in (None, "ended", State.RUNNING):
        conditions.append(run.c.state == str(wanted.state))
    if wanted.text:
        conditions.append(func.strpos(func.lower(_TEXT), func.lower(wanted.text)) > 0)
    return conditions


def _as_id(text: str | None) -> UUID | None:
    with suppress(ValueError):
        found = UUID(text or "")
        return found if str(found) == (text or "").lower() and found.version == 7 else None
    return None


def _first_id(moment: datetime) -> UUID:
    """Ids begin with the millisecond in which they were made."""
    return UUID(int=max(0, int(moment.timestamp() * 1000)) << 80)
