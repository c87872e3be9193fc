"""A parent flow and what is under it."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from uuid import UUID

from sqlalchemy import select

from runyard.access.policy import Policy
from runyard.jobs import reading
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import StateCode, StatusCode
from runyard.jobs.transitions import Action, after
from runyard.queues.entries import among
from runyard.runs.steering import Steering
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job, series
from runyard.stores.tables import run

_PAGE = 200


def require_owner(stores: Stores, policy: Policy, parent_id: UUID, action: str) -> None:
    grants = policy.grants
    [owner] = reading.row_of(stores.postgres, policy.visible(job), parent_id, job.c.owner_id)
    owns = grants.admin or owner in grants.principals
    policy.require(owns, f"{action} this parent flow", "its owner and admins")


def cancel_family(stores: Stores, policy: Policy, parent_id: UUID) -> None:
    """Cancel whatever is unfinished, from the top down: a canceled parent adds no more children."""
    level, family = [parent_id], []
    while level:
        for page in batched(level, _PAGE, strict=False):
            change_jobs(stores, policy.user, partial(_cancel, policy, page))
        family += level
        # The last first, or each cancel would make room for the next to start.
        children = select(job.c.id).where(among(level, job.c.parent_id))
        level = [id for (id,) in stores.postgres.rows(children.order_by(job.c.sequence.desc()))]
    # A recurring child may have been followed by its next occurrence meanwhile.
    recurring = select(job.c.id).where(among(family, job.c.parent_id), job.c.id == series.c.job_id)
    while ids := [id for (id,) in stores.postgres.rows(recurring)]:
        change_jobs(stores, policy.user, partial(_cancel, policy, ids))
    Steering(stores, policy).cancel_all(among(family, run.c.parent_id))


def _cancel(policy: Policy, ids: Sequence[UUID], change: JobChange) -> None:
    rows = change.lock_all(among(ids, job.c.id), job.c.state_code != StateCode.COMPLETED)
    for row in rows:  # It refuses a platform job.
        after(Action.CANCEL, StatusCode(row.status_code), row.operation_type)
    change.cancel(rows)
    canceled = (row.id for row in rows)
    policy.audit(change.connection, Action.CANCEL, "job", *canceled, detail="with its family")
