"""The actions that are worth offering: those that the policy and the state allow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from sqlalchemy import select

from runyard.access.models import Privilege
from runyard.client import Client
from runyard.errors import InvalidState, PermissionDenied
from runyard.jobs import transitions
from runyard.jobs.models import Job
from runyard.queues.entries import among
from runyard.runs.models import Batch, Run, State
from runyard.stores.job_tables import job
from runyard.stores.tables import run
from runyard.values import account_of


def run_actions(yard: Client, runs: Sequence[Run]) -> dict[UUID, set[str]]:
    """Of "priority", "move", "cancel", "again", "view_parent" and "cancel_parent"."""
    policy = yard.policy
    rights = select(
        run.c.id,
        policy.steerable_runs().label("steers"),
        policy.own_runs().label("owns"),
        job.c.owner_id.label("parent_owner"),
        job.c.completed_on.label("parent_ended"),
    ).outerjoin_from(run, job, (job.c.id == run.c.parent_id) & policy.visible(job))
    listed = rights.where(among(it.id for it in runs), policy.visible(run))
    rows = {row.id: row for row in yard.stores.postgres.rows(listed)}
    return {it.id: set(_on_run(yard, it, rows[it.id]) if it.id in rows else ()) for it in runs}


def batch_actions(yard: Client, batch: Batch) -> set[str]:
    """Of "retry" and "cancel"."""
    policy = yard.policy
    members = select(run.c.id).where(run.c.batch == batch.name, policy.visible(run))
    rights = (members.where(it).exists() for it in (policy.own_runs(), policy.steerable_runs()))
    [(owns, steers)] = yard.stores.postgres.rows(select(*rights))
    offered = {
        "retry": owns and (batch.failed or batch.canceled),
        "cancel": steers and not batch.done,
    }
    return {action for action, allowed in offered.items() if allowed}


def job_actions(yard: Client, jobs: Sequence[Job]) -> dict[UUID, set[str]]:
    """Of the values of `transitions.Action`, "delete" and "cancel_family"."""
    policy, grants = yard.policy, yard.policy.grants
    rights = select(
        job.c.id, policy.jobs_open_to(Privilege.WRITE), policy.jobs_open_to(Privilege.DELETE)
    ).where(among((it.id for it in jobs), job.c.id), policy.visible(job))
    rows = {id: may for id, *may in yard.stores.postgres.rows(rights)}
    offered = {}
    for it in jobs:
        writes, deletes = rows.get(it.id, (False, False))
        allowed = set(_transitions(it))
        offered[it.id] = (allowed if writes else set()) | ({"delete"} if deletes else set())
        if "cancel" in allowed and (grants.admin or it.owner_id in grants.principals):
            offered[it.id].add("cancel_family")
    return offered


def _on_run(yard: Client, found: Run, rights: Any) -> Iterator[str]:
    if found.state == State.QUEUED and rights.steers:
        yield "priority"
    if found.state == State.QUEUED and yard.policy.grants.manages(found.target):
        yield "move"
    if not found.state.final and not found.stop_reason and rights.steers:
        yield "cancel"
    if _may_run_again(yard, found, rights.owns):
        yield "again"
    if rights.parent_owner:
        yield "view_parent"
        grants = yard.policy.grants
        if not rights.parent_ended and (grants.admin or rights.parent_owner in grants.principals):
            yield "cancel_parent"


def _may_run_again(yard: Client, found: Run, owns: bool) -> bool:
    succeeded_late = found.late_result and found.late_result.state == State.SUCCEEDED
    retryable = found.state.final and owns and not (found.retried_as or succeeded_late)
    if found.state == State.SUCCEEDED or retryable:
        request = {"flow": found.flow, "target": found.target, "account": account_of(found.run_as)}
        with suppress(PermissionDenied):
            yard.policy.require_submit([request])
            return True
    return False


def _transitions(found: Job) -> Iterator[str]:
    for action in transitions.Action:
        with suppress(InvalidState):
            transitions.after(action, found.status_code, found.operation_type)
            yield action.value
