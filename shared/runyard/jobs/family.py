"""A parent flow and what is under it."""

from functools import partial
from uuid import UUID

from sqlalchemy import select

from runyard.access.policy import Policy
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import StateCode
from runyard.jobs.transitions import Action
from runyard.queues.entries import among
from runyard.runs.steering import Steering
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job, series
from runyard.stores.tables import run

_PAGE = 200


def cancel_family(stores: Stores, policy: Policy, parent_id: UUID) -> None:
    """Cancel whatever is unfinished, from the top down: a canceled parent adds no more children."""
    level, family = [parent_id], []
    while level:
        for start in range(0, len(level), _PAGE):
            change_jobs(stores, policy.user, partial(_cancel, policy, level[start : start + _PAGE]))
        family += level
        # The last first, or each cancel would make room for the next to start.
        children = select(job.c.id).where(among(level, job.c.parent_id))
        level = [id for (id,) in stores.postgres.rows(children.order_by(job.c.sequence.desc()))]
    # A recurring child may have been followed by its next occurrence meanwhile.
    recurring = select(job.c.id).where(among(family, job.c.parent_id), job.c.id == series.c.job_id)
    while ids := [id for (id,) in stores.postgres.rows(recurring)]:
        change_jobs(stores, policy.user, partial(_cancel, policy, ids))
    Steering(stores, policy).cancel_all(among(family, run.c.parent_id))


def _cancel(policy: Policy, ids: list[UUID], change: JobChange) -> None:
    for row in change.lock_all(among(ids, job.c.id), job.c.state_code != StateCode.COMPLETED):
        change.act(row, Action.CANCEL)
        policy.audit(change.connection, Action.CANCEL, "job", row.id, detail="with its family")
