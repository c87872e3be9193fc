"""A parent flow and what is under it."""

from contextlib import suppress
from uuid import UUID

from sqlalchemy import select

from runyard.errors import InvalidState, NotFound
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import StateCode
from runyard.jobs.transitions import Action
from runyard.queues.entries import among
from runyard.runs.steering import Steering
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.tables import run


def cancel_family(stores: Stores, user: str, parent_id: UUID) -> None:
    """Cancel whatever is unfinished, from the top down: a canceled parent adds no more children."""
    level, runs = [parent_id], Steering(stores, user)
    while level:
        for job_id in level:
            change_jobs(stores, user, lambda change: _cancel(change, job_id))  # noqa: B023
        unfinished = select(run.c.id).where(
            among(level, run.c.parent_id), run.c.completed_on.is_(None)
        )
        # The last first, or each cancel would make room for the next to start.
        for (run_id,) in stores.postgres.rows(unfinished.order_by(run.c.place.desc())):
            with suppress(InvalidState, NotFound):
                runs.cancel(run_id)
        children = (
            select(job.c.id).where(among(level, job.c.parent_id)).order_by(job.c.sequence.desc())
        )
        level = [child for (child,) in stores.postgres.rows(children)]


def _cancel(change: JobChange, job_id: UUID) -> None:
    for row in change.lock_all(job.c.id == job_id, job.c.state_code != StateCode.COMPLETED):
        change.act(row, Action.CANCEL)
