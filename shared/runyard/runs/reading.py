"""Reads runs, queues and histories from Postgres."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic_core import from_json
from sqlalchemy import (
    Row,
    Subquery,
    Text,
    TypeDecorator,
    cast,
    func,
    literal,
    null,
    select,
    union_all,
)

from runyard.access.policy import Condition
from runyard.errors import NotFound
from runyard.queues.entries import IN_QUEUE, QUEUED, RUNNING
from runyard.runs.models import HistoryEntry, QueueEntry, QueueStatus, Run, RunRef, State
from runyard.stores.postgres import Postgres
from runyard.stores.tables import SYSTEM_USER, run, run_event
from runyard.values import Count, Moment, Name, checked

COLUMNS = (
    *(run.c[name] for name in Run.model_fields if name in run.c),
    run.c.moved.is_not(None).label("moved_to_top"),
)
_NAMES = [it.name for it in COLUMNS]
_BRIEF_CHARACTERS = 2000


class _StartOfJson(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        # A number that is cut short would be a wrong one.
        return from_json(value.rstrip("0123456789.eE+-"), allow_partial="trailing-strings")


_CUT = {
    "inputs": func.left(cast(run.c.inputs, Text), _BRIEF_CHARACTERS, type_=_StartOfJson),
    "output": null(),
}
# For lists, which would otherwise carry up to 4 MiB for each line.
BRIEF_COLUMNS = tuple(_CUT[it.name].label(it.name) if it.name in _CUT else it for it in COLUMNS)


def id_of(ref: RunRef) -> UUID:
    run_id: UUID = ref.id if isinstance(ref, Run) else checked("id", UUID, ref)
    return run_id


def run_of(row: Row[*tuple[Any, ...]]) -> Run:
    """For a row that starts with `COLUMNS` or `BRIEF_COLUMNS`."""
    return Run.model_validate(dict(zip(_NAMES, row, strict=False)))


def row_of(postgres: Postgres, visible: Condition, run_id: UUID, *columns: Any) -> Any:
    for row in postgres.rows(select(*columns).where(run.c.id == run_id, visible)):
        return row
    raise NotFound(f"There is no run {run_id}.")


def get(postgres: Postgres, visible: Condition, run_id: UUID) -> Run:
    return run_of(row_of(postgres, visible, run_id, *COLUMNS))


def filters(
    state: State | str | None, since: datetime | None, until: datetime | None, **names: str | None
) -> list[Condition]:
    wanted = [
        run.c[field] == checked(field, Name, name)
        for field, name in names.items()
        if name is not None
    ]
    if state is not None:
        wanted.append(run.c.state == checked("state", State, state).value)
    if since is not None:
        wanted.append(run.c.enqueued_on >= checked("since", Moment, since))
    if until is not None:
        wanted.append(run.c.enqueued_on < checked("until", Moment, until))
    return wanted


def search(
    postgres: Postgres, wanted: list[Condition], limit: int, offset: int, brief: bool
) -> list[Run]:
    columns = select(*(BRIEF_COLUMNS if brief else COLUMNS))
    page = columns.where(*wanted).order_by(run.c.id.desc()).limit(checked("limit", Count, limit))
    return [run_of(row) for row in postgres.rows(page.offset(checked("offset", Count, offset)))]


def queue_ids(visible: Condition, target: str, limit: int, offset: int) -> Subquery:
    """Running runs, then the queue, then runs that are waiting out a retry delay."""
    sections = union_all(
        *(
            select(run.c.id, literal(number).label("section"), run.c.place)
            .where(run.c.target == target, visible, condition)
            .order_by(run.c.place)
            .limit(offset + limit)
            for number, condition in enumerate(
                (RUNNING, IN_QUEUE, QUEUED & run.c.retry_at.is_not(None))
            )
        )
    )
    return sections.order_by("section", "place").limit(limit).offset(offset).subquery()


def queue_page(
    postgres: Postgres, visible: Condition, target: str, limit: int, offset: int, brief: bool
) -> list[QueueEntry]:
    """Positions count what is visible. Only the true head of the queue is next to run."""
    here, page = run.c.target == target, queue_ids(visible, target, limit, offset)
    first = select(run.c.id).where(here, IN_QUEUE).order_by(run.c.place).limit(1)
    running = select(func.count()).where(here, visible, RUNNING)
    rows = postgres.rows(
        select(*(BRIEF_COLUMNS if brief else COLUMNS))
        .add_columns(running.correlate(None).label("running"), first.correlate(None).label("first"))
        .join_from(page, run, run.c.id == page.c.id)
        .order_by(page.c.section, page.c.place)
    )
    return [
        _entry(run_of(row), line - row.running, row.first)
        for line, row in enumerate(rows, offset + 1)
    ]


def _entry(found: Run, position: int, first: UUID | None) -> QueueEntry:
    if found.state == State.RUNNING:
        return QueueEntry(run=found, status=QueueStatus.RUNNING, position=None)
    status = QueueStatus.NEXT_TO_RUN if found.id == first else QueueStatus.QUEUED
    return QueueEntry(run=found, status=status, position=position)


def history(postgres: Postgres, found: Run) -> list[HistoryEntry]:
    events = select(run_event).where(run_event.c.run_id == found.id).order_by(run_event.c.id)
    stored = [HistoryEntry.model_validate(row._asdict()) for row in postgres.rows(events)]
    return sorted([*_told_by_columns(found), *stored], key=lambda entry: entry.at)


def _told_by_columns(found: Run) -> Sequence[HistoryEntry]:
    actor, attempt = found.machine or SYSTEM_USER, found.attempt or None
    entries = [HistoryEntry(at=found.enqueued_on, event="queued", actor=found.owner)]
    if found.started_on:
        entries.append(
            HistoryEntry(at=found.started_on, event="assigned", actor=actor, attempt=attempt)
        )
    if found.completed_on:
        detail = ": ".join(filter(None, (found.state, found.error_code, found.error_message)))
        entries.append(
            HistoryEntry(
                at=found.completed_on, event="ended", actor=actor, attempt=attempt, detail=detail
            )
        )
    return entries
