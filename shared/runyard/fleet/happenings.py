"""Makes jobs of the fleet's own events, for the steps that listen to them."""

from datetime import timedelta
from typing import Any

from sqlalchemy import (
    Connection,
    any_,
    exists,
    func,
    select,
    update,
)

from runyard.caller import Caller
from runyard.fleet.announcing import RUN_FAILED
from runyard.ids import give_ids
from runyard.jobs.changes import JobChange
from runyard.jobs.events import step_row
from runyard.jobs.inserting import insert_jobs
from runyard.jobs.models import Event
from runyard.jobs.requests import MAX_DEPTH
from runyard.queues.entries import among
from runyard.slots.threads import logger
from runyard.stores.job_tables import handler
from runyard.stores.postgres import taking_page
from runyard.stores.tables import SYSTEM_USER, fleet_event, run, worker

_PAGE = 500
# A step goes on listening while its schedulers restart, but not once it has left the code.
_LISTENS_FOR = timedelta(days=1)
_OF_A_RUN = (
    *("id", "flow", "target", "machine", "run_as", "batch", "key", "owner", "attempt"),
    *("error_code", "error_message"),
)


def note_listeners(connection: Connection) -> None:
    served = exists().where(handler.c.name == any_(worker.c.handlers))
    steps = select(handler.c.name).where(handler.c.message.is_not(None), served)
    unlocked = handler.c.name.in_(steps.with_for_update(skip_locked=True).correlate(None))
    connection.execute(update(handler).where(unlocked).values(served_on=func.now()))


def relay_page(change: JobChange) -> bool:
    """Returns whether there may be more."""
    connection = change.connection
    noted = sorted(connection.execute(taking_page(fleet_event, _PAGE).returning(fleet_event)))
    listening = select(handler).where(handler.c.served_on > func.now() - _LISTENS_FOR)
    steps = connection.execute(listening.order_by(handler.c.name)).all()
    rows = [
        step_row(Caller(SYSTEM_USER, depth=event.depth - 1), step.name, event)
        for event in (_events(connection, noted) if steps else ())
        for step in steps
        if step.message == event.message.casefold() and step.entity in ("", event.entity)
    ]
    if rows:
        give_ids(rows)
        change.woke(insert_jobs(change.stores.postgres, connection, SYSTEM_USER, rows)[1])
    return len(noted) == _PAGE


def _events(connection: Connection, noted: list[Any]) -> list[Event]:
    failed = select(*run.c[_OF_A_RUN], run.c.depth).where(among(it.regarding for it in noted))
    runs = {row.id: row._asdict() for row in connection.execute(failed)}
    events = []
    for it in noted:
        if not (payload := it.payload or runs.get(it.regarding)):
            continue
        if (depth := (payload.pop("depth", None) or 0) + 1) > MAX_DEPTH:
            logger.warning("No event for run %s: steps and runs are in a loop.", it.regarding)
            continue
        events.append(
            Event(
                message=it.message,
                entity="run" if it.message == RUN_FAILED else "machine",
                payload=payload,
                regarding=it.regarding,
                depth=depth,
                published_by=SYSTEM_USER,
                published_on=it.at,
            )
        )
    return events
