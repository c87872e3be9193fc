"""Answers "why is this job waiting?"."""

from datetime import datetime
from enum import StrEnum
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import ColumnElement, any_, exists, func, select

from runyard.jobs import reading
from runyard.jobs.changes import LIGHT_COLUMNS
from runyard.jobs.codes import JobError, StateCode, StatusCode
from runyard.jobs.endings import LOCKED
from runyard.stores.job_tables import handler, job
from runyard.stores.postgres import Postgres
from runyard.stores.tables import job_hold, worker


class JobReason(StrEnum):
    NOT_WAITING = "not_waiting"
    POSTPONED = "postponed"
    WAITING_FOR_CHILD = "waiting_for_child"
    PAUSED = "paused"
    HELD = "held"
    BLOCKED = "blocked"
    NO_WORKER = "no_worker"
    CAPPED = "capped"
    READY = "ready"


class JobExplanation(BaseModel, frozen=True):
    """`blocker` is the job that holds its token, or the child that it waits for."""

    job_id: UUID
    reason: JobReason
    message: str
    blocker: UUID | None = None
    until: datetime | None = None


def explain(postgres: Postgres, visible: ColumnElement[bool], job_id: UUID) -> JobExplanation:
    row = reading.row_of(postgres, visible, job_id, *LIGHT_COLUMNS)
    reason, message, blocker = _why(postgres, row)
    until = row.postpone_until
    return JobExplanation(
        job_id=job_id, reason=reason, message=message, blocker=blocker, until=until
    )


def served_by_a_worker(name: str | ColumnElement[str]) -> ColumnElement[bool]:
    return exists().where(any_(worker.c.handlers) == name, worker.c.lease_until > func.now())


def _why(postgres: Postgres, row: Any) -> tuple[JobReason, str, UUID | None]:
    if row.state_code > StateCode.SUSPENDED:
        status = StatusCode(row.status_code).label
        return JobReason.NOT_WAITING, f"It is not waiting: its status is {status}.", None
    if row.awaiting:
        return JobReason.WAITING_FOR_CHILD, f"It waits for {row.awaiting} to end.", row.awaiting
    if row.postpone_until:
        when = f"{row.postpone_until:%Y-%m-%d %H:%M:%S %Z}"
        return JobReason.POSTPONED, f"It is suspended until {when}.", None
    if row.state_code == StateCode.SUSPENDED:
        mismatch = row.error_code == JobError.REPLAY_MISMATCH and row.friendly_message
        return JobReason.PAUSED, mismatch or "It is suspended until it is resumed.", None
    if postgres.rows(select(job_hold)):
        advice = "An admin ends that with `runyard release-jobs`."
        return JobReason.HELD, f"All jobs are on hold after a restore. {advice}", None
    if row.blocked:
        same = (job.c.owner_id == row.owner_id, job.c.dependency_token == row.dependency_token)
        for (head,) in postgres.rows(
            select(job.c.id).where(*same, ~job.c.blocked, job.c.state_code != StateCode.COMPLETED)
        ):
            return JobReason.BLOCKED, f"Job {head} is ahead of it, with the same token.", head
        return JobReason.BLOCKED, "A scheduler has yet to give it its token.", None
    [(served, cap, running)] = postgres.rows(
        select(
            served_by_a_worker(row.handler),
            select(handler.c.concurrency).where(handler.c.name == row.handler).scalar_subquery(),
            select(func.count()).where(LOCKED, job.c.handler == row.handler).scalar_subquery(),
        )
    )
    if not served:
        advice = "Start `runyard scheduler -A` with the module that declares it."
        return JobReason.NO_WORKER, f"No worker has the handler {row.handler}. {advice}", None
    if cap is not None and running >= cap:
        return JobReason.CAPPED, f"{row.handler} is at its concurrency of {cap}.", None
    return JobReason.READY, "It starts, in its turn, as soon as a worker has a free slot.", None
