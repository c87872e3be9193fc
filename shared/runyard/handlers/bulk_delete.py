"""Bulk delete: a walk along the primary key, in small transactions that save their progress."""

from collections.abc import Mapping
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import ColumnElement, Table, delete, func, select, update

from runyard.access.models import Privilege
from runyard.access.policy import Policy
from runyard.handlers.context import JobContext
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.entities import JOBS, RUNS, matching, viewer_of
from runyard.query.compile import selected_by
from runyard.query.parse import parse_filter
from runyard.query.tree import Condition
from runyard.stores.job_tables import job
from runyard.stores.postgres import as_json
from runyard.stores.tables import run

type Where = ColumnElement[bool]
_BATCH = 500
_START = frozendict[str, Any](after=None, deleted=0)


def bulk_delete(ctx: JobContext, filter: str, table: Literal["jobs", "runs"]) -> dict[str, int]:
    purge = ctx.record.patiently(lambda: _Purge(ctx, filter, table))
    state = ctx.saved or _START
    while state["after"] != "end":
        state = ctx.record.patiently(lambda: change_jobs(ctx.client.stores, None, purge.next_batch))
    ctx.progress(f"Deleted {state['deleted']:,} {table}.")
    return {"deleted": state["deleted"]}


def selection(policy: Policy, filter: str, table: str) -> tuple[Table, Where, Where | None]:
    """The table, the finished rows that a bulk delete takes from it, and the unfinished ones."""
    rows, parent = job if table == "jobs" else run, job.alias("parent")
    parent_ended = select(parent.c.completed_on.is_not(None)).where(parent.c.id == rows.c.parent_id)
    free = rows.c.parent_id.is_(None) | func.coalesce(parent_ended.scalar_subquery(), True)
    if rows is run:
        policy.require_admin("delete runs")
        return run, free & run.c.completed_on.is_not(None) & matching(policy, RUNS, filter), None
    free &= policy.jobs_open_to(Privilege.DELETE)
    finished = job.c.completed_on.is_not(None) & matching(policy, JOBS, filter)
    named = selected_by(parse_filter(filter), JOBS, _names_state_or_id, viewer_of(policy))
    return job, free & finished, free & job.c.completed_on.is_(None) & named


class _Purge:
    def __init__(self, ctx: JobContext, filter: str, table: str) -> None:
        self._ctx = ctx
        self._asked = f"{table}: {filter}"
        self._table, self._finished, self._unfinished = selection(ctx.client.policy, filter, table)
        created = job.c.created_on if table == "jobs" else run.c.enqueued_on
        [(began,)] = ctx.client.stores.postgres.rows(select(job.c.started_on).filter_by(id=ctx.id))
        self._not_spared = (self._table.c.id != ctx.id) & (created < began)

    def next_batch(self, change: JobChange) -> Mapping[str, Any]:
        connection, ids = change.connection, self._table.c.id
        self._ctx.record.hold(connection)
        saved = connection.scalar(select(job.c.saved).where(job.c.id == self._ctx.id))
        state: Mapping[str, Any] = saved or _START
        if state["after"] == "end":
            return state
        ahead = ids > UUID(state["after"]) if state["after"] else ids.is_not(None)
        last = connection.scalar(select(ids).where(ahead).order_by(ids).offset(_BATCH - 1).limit(1))
        here = (ahead & (ids <= last) if last else ahead) & self._not_spared
        deleted = list(
            connection.scalars(delete(self._table).where(here, self._finished).returning(ids))
        )
        if self._unfinished is not None:
            rows = change.lock_all(here, self._unfinished)
            change.delete(*rows)
            deleted += [row.id for row in rows]
        if deleted:  # An entry for each row would keep much of what the delete is to free.
            what = f"{len(deleted):,} from {min(deleted)} to {max(deleted)}, of {self._asked}"
            self._ctx.client.policy.audit(
                connection, "delete batch", "job", self._ctx.id, detail=what
            )
        state = {"after": str(last or "end"), "deleted": state["deleted"] + len(deleted)}
        connection.execute(update(job).filter_by(id=self._ctx.id).values(saved=as_json(state)))
        return state


def _names_state_or_id(condition: Condition) -> bool:
    """`statuscode ne 30` is how people ask for failures, and must not take running jobs."""
    if condition.property == "statecode":
        return True
    exact = condition.operator in ("eq", "In")
    return exact and condition.property in ("statuscode", "asyncoperationid", "id")
