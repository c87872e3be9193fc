"""Bulk delete: a walk along the primary key, in small transactions that save their progress."""

from typing import Any, Literal
from uuid import UUID

from sqlalchemy import ColumnElement, Table, delete, func, select

from runyard.access.models import Privilege
from runyard.handlers.context import JobContext
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.entities import JOBS, RUNS, viewer_of
from runyard.query.compile import compile_filter, selected_by
from runyard.query.parse import parse_filter
from runyard.query.tree import Condition, Filter
from runyard.stores.job_tables import job
from runyard.stores.postgres import as_json
from runyard.stores.tables import run

_BATCH = 500


def bulk_delete(ctx: JobContext, filter: str, table: Literal["jobs", "runs"]) -> dict[str, int]:
    purge, state = (
        _Purge(ctx, parse_filter(filter), table),
        ctx.saved or {"after": None, "deleted": 0},
    )
    while state["after"] != "end":
        state = ctx.record.patiently(lambda: change_jobs(ctx.client.stores, None, purge.next_batch))
    policy, summary = ctx.client.policy, f"{state['deleted']:,} {table}: {filter}"
    with ctx.client.stores.postgres.transaction() as connection:
        policy.audit(connection, "bulk delete", "job", ctx.id, detail=summary)
    ctx.progress(f"Deleted {state['deleted']:,} {table}.")
    return {"deleted": state["deleted"]}


class _Purge:
    def __init__(self, ctx: JobContext, tree: Filter, table: str) -> None:
        self._ctx, policy = ctx, ctx.client.policy
        self._table: Table = job if table == "jobs" else run
        rows, parent = self._table.c, job.alias("parent")
        created = job.c.created_on if table == "jobs" else run.c.enqueued_on
        parent_ended = select(parent.c.completed_on.is_not(None)).where(
            parent.c.id == rows.parent_id
        )
        self._not_spared = (
            (rows.id != ctx.id)
            & (created < ctx.record.patiently(lambda: ctx.client.jobs.get(ctx.id).started_on))
            & (rows.parent_id.is_(None) | func.coalesce(parent_ended.scalar_subquery(), True))
        )
        if table == "jobs":
            self._not_spared &= ctx.record.patiently(lambda: policy.jobs_open_to(Privilege.DELETE))
        else:
            ctx.record.patiently(lambda: policy.require_admin("delete runs"))
        matches = compile_filter(tree, JOBS if table == "jobs" else RUNS, viewer_of(policy))
        self._finished = rows.completed_on.is_not(None) & matches
        self._unfinished: ColumnElement[bool] | None = None
        if table == "jobs":
            named = selected_by(tree, JOBS, _names_state_or_id, viewer_of(policy))
            self._unfinished = job.c.completed_on.is_(None) & ~job.c.deleted & named

    def next_batch(self, change: JobChange) -> dict[str, Any]:
        connection, ids = change.connection, self._table.c.id
        self._ctx.record.hold(connection)
        saved = connection.scalar(select(job.c.saved).where(job.c.id == self._ctx.id))
        state: dict[str, Any] = saved or {"after": None, "deleted": 0}
        if state["after"] == "end":
            return state
        ahead = ids > UUID(state["after"]) if state["after"] else ids.is_not(None)
        last = connection.scalar(select(ids).where(ahead).order_by(ids).offset(_BATCH - 1).limit(1))
        here = (ahead & (ids <= last) if last else ahead) & self._not_spared
        deleted = connection.execute(delete(self._table).where(here, self._finished)).rowcount
        if self._unfinished is not None:
            for row in change.lock_all(here, self._unfinished):
                change.delete(row)
                deleted += 1
        state = {"after": str(last or "end"), "deleted": state["deleted"] + deleted}
        self._ctx.record.hold(connection, saved=as_json(state))
        return state


def _names_state_or_id(condition: Condition) -> bool:
    """`statuscode ne 30` is how people ask for failures, and must not take running jobs."""
    if condition.property == "statecode":
        return True
    exact = condition.operator in ("eq", "In")
    return exact and condition.property in ("statuscode", "asyncoperationid", "id")
