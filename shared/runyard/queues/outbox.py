"""The outbox: changes to runs are noted with their commit, and relayed if Redis missed them."""

from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from typing import Any
from uuid import UUID

from sqlalchemy import CTE, ColumnElement, Insert, delete, func, insert, select

from runyard.queues.entries import among
from runyard.queues.index import PAGE, Stale
from runyard.queues.queue import Queue
from runyard.stores.connect import Stores
from runyard.stores.tables import group, outbox

# The time that a writer has to tell Redis itself.
RELAY_AFTER_SECONDS = 0.5
_RELAY_AT = func.now() + timedelta(seconds=RELAY_AFTER_SECONDS)
_MARK = func.coalesce(outbox.c.mark, "").label("mark")
DUE = select(outbox.c.id, outbox.c.target).where(outbox.c.due <= func.now())


def noting(target: str, run_ids: list[UUID]) -> Insert:
    return insert(outbox).values(target=target, run_ids=run_ids, due=_RELAY_AT)


def noting_all(changed: CTE, due: ColumnElement[Any] = _RELAY_AT) -> Insert:
    """A row for each target among the runs that a statement changes."""
    notes = select(changed.c.target, func.array_agg(changed.c.id), due).group_by(changed.c.target)
    return insert(outbox).from_select(["target", "run_ids", "due"], notes).returning(outbox.c.id)


def relay(stores: Stores) -> bool:
    """Deliver and delete a page of due rows. Returns whether more may be due."""
    postgres = stores.postgres
    exists = select(group).where(group.c.name == outbox.c.target).exists().label("exists")
    rows = postgres.rows(DUE.add_columns(exists, _MARK).order_by(outbox.c.id).limit(10 * PAGE))
    for (target, has_group), notes in groupby(sorted(rows, key=_target), _target):
        marks = {note.id: note.mark for note in notes}
        # A stale queue is about to be rebuilt from Postgres, which has these changes.
        with suppress(Stale):
            if has_group:
                _deliver(stores, Queue(stores, target), marks)
        postgres.execute(delete(outbox).where(among(marks, outbox.c.id)))
    return len(rows) == 10 * PAGE


def _target(note: tuple[int, str, bool, str]) -> tuple[str, bool]:
    return note[1], note[2]


def _deliver(stores: Stores, queue: Queue, marks: dict[int, str]) -> None:
    if undelivered := queue.index.undelivered(marks):
        runs = select(func.unnest(outbox.c.run_ids)).where(among(undelivered, outbox.c.id))
        queue.sync_runs({run_id for (run_id,) in stores.postgres.rows(runs)})
