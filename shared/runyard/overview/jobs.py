"""A token's chain, a parent flow's tree, and what a bulk delete would take."""

from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

from sqlalchemy import func, select, union_all

from runyard.client import Client
from runyard.handlers.bulk_delete import selection
from runyard.jobs import reading
from runyard.jobs.codes import StateCode
from runyard.jobs.models import Job
from runyard.queues.entries import among
from runyard.runs import reading as run_reading
from runyard.runs.models import Run
from runyard.stores.access_tables import system_user, team
from runyard.stores.job_tables import job
from runyard.stores.tables import run


@dataclass(frozen=True)
class Branch:
    job: Job
    runs: list[Run] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)


def chain(yard: Client, member: Job, limit: int) -> list[Job]:
    """The unfinished jobs that share its token, the one that holds it first."""
    if member.dependency_token is None:
        return []
    same = select(*reading.COLUMNS).where(
        job.c.owner_id == member.owner_id,
        job.c.dependency_token == member.dependency_token,
        yard.policy.visible(job),
    )
    # One query for each of the two partial indexes.
    head = same.where(~job.c.blocked, job.c.state_code != StateCode.COMPLETED.value)
    rest = same.where(job.c.blocked).order_by(job.c.sequence).limit(limit)
    found = [*yard.stores.postgres.rows(head), *yard.stores.postgres.rows(rest)]
    return [reading.job_of(row) for row in found[:limit]]


def tree(yard: Client, member: Job, limit: int) -> tuple[Branch, bool]:
    """From the topmost parent that is visible, and whether some runs or jobs are left out."""
    rows, visible = yard.stores.postgres.rows, yard.policy.visible
    jobs = select(*reading.COLUMNS).where(visible(job))
    while member.parent_id and (above := rows(jobs.where(job.c.id == member.parent_id))):
        member = reading.job_of(above[0])
    branches, level = {member.id: Branch(member)}, [member.id]
    while level and len(branches) <= limit:
        below = jobs.where(among(level, job.c.parent_id)).order_by(job.c.sequence)
        children = rows(below.limit(limit + 1 - len(branches)))
        for child in children:
            branches[child.id] = Branch(reading.job_of(child))
            branches[child.parent_id].branches.append(branches[child.id])
        level = [child.id for child in children]
    under = select(*run_reading.BRIEF_COLUMNS).where(among(branches, run.c.parent_id), visible(run))
    runs = rows(under.order_by(run.c.rank).limit(limit + 1))
    for row in runs[:limit]:
        branches[row.parent_id].runs.append(run_reading.run_of(row))
    return branches[member.id], max(len(runs), len(branches)) > limit


def owners(yard: Client, jobs: list[Job]) -> dict[UUID, str]:
    """The names of the users and teams that own them."""
    ids = {it.owner_id for it in jobs}
    named = (
        select(table.c.id, table.c.name).where(among(ids, table.c.id), yard.policy.visible(table))
        for table in (system_user, team)
    )
    return dict(yard.stores.postgres.rows(union_all(*named)))


def deletable(yard: Client, filter: str, table: Literal["jobs", "runs"]) -> tuple[int, int]:
    """How many finished and unfinished rows `jobs.bulk_delete` would take if it started now."""
    rows, finished, unfinished = selection(yard.policy, filter, table)
    taken = finished if unfinished is None else finished | unfinished
    counts = select(func.count(rows.c.completed_on), func.count()).where(taken)
    [(ended, total)] = yard.stores.postgres.rows(counts)
    return ended, total - ended
