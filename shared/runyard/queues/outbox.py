"""The outbox: changes to runs are noted with their commit, and relayed if Redis missed them."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import CTE, ColumnElement, Insert, delete, func, insert, select

from runyard.queues.index import PAGE, Stale
from runyard.queues.queue import Queue
from runyard.stores.connect import Stores
from runyard.stores.postgres import array_text, in_first_argument
from runyard.stores.tables import group, outbox

# The time that a writer has to tell Redis itself.
RELAY_AFTER_SECONDS = 0.5
_RELAY_AT = func.now() + timedelta(seconds=RELAY_AFTER_SECONDS)
_MARK = func.coalesce(outbox.c.mark, "")
DUE = select(outbox.c.id, outbox.c.target).where(outbox.c.due <= func.now())
_HAS_GROUP = select(group).where(group.c.name == outbox.c.target).exists()
_MOST_AT_ONCE = 10 * PAGE
_DUE_PAGE = DUE.add_columns(_HAS_GROUP, _MARK).order_by(outbox.c.id).limit(_MOST_AT_ONCE)
_LISTED = in_first_argument(outbox.c.id)
_RUNS = select(func.unnest(outbox.c.run_ids)).where(_LISTED)
_DELETING = delete(outbox).where(_LISTED)


def noting(target: str, run_ids: list[UUID]) -> Insert:
    return insert(outbox).values(target=target, run_ids=run_ids, due=_RELAY_AT)


def noting_all(changed: CTE, due: ColumnElement[Any] = _RELAY_AT) -> Insert:
    """A row for each target among the runs that a statement changes."""
    notes = select(changed.c.target, func.array_agg(changed.c.id), due).group_by(changed.c.target)
    return insert(outbox).from_select(["target", "run_ids", "due"], notes).returning(outbox.c.id)


def relay(stores: Stores) -> bool:
    """Deliver and delete a page of due rows. Returns whether more may be due."""
    rows = stores.postgres.poll(_DUE_PAGE)
    by_target: dict[tuple[str, bool], dict[int, str]] = defaultdict(dict)
    for outbox_id, target, has_group, mark in rows:
        by_target[target, has_group][outbox_id] = mark
    for (target, has_group), marks in by_target.items():
        # A stale queue is about to be rebuilt from Postgres, which has these changes.
        with suppress(Stale):
            if has_group:
                _deliver(stores, Queue(stores, target), marks)
        stores.postgres.poll(_DELETING, array_text(marks))
    return len(rows) == _MOST_AT_ONCE


def _deliver(stores: Stores, queue: Queue, marks: dict[int, str]) -> None:
    if undelivered := queue.index.undelivered(marks):
        runs = stores.postgres.poll(_RUNS, array_text(undelivered))
        queue.sync_runs({run_id for (run_id,) in runs})
