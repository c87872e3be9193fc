"""Changes to a run by an operator: its priority, its place, and canceling it."""

from collections import defaultdict
from contextlib import suppress
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from runyard.access.policy import Policy
from runyard.errors import InvalidState, NotFound
from runyard.queues import outbox
from runyard.queues.entries import QUEUED
from runyard.queues.index import ask_to_check_stops
from runyard.queues.queue import Queue, sync_queues
from runyard.runs import reading
from runyard.runs.models import Priority, Run, State
from runyard.stores.connect import Stores
from runyard.stores.tables import machine, move_counter, run, run_event

_CANCELED = {"state": "canceled", "completed_on": func.clock_timestamp(), "retry_at": None}


class Steering:
    def __init__(self, stores: Stores, policy: Policy) -> None:
        self._stores = stores
        self._policy = policy

    def set_priority(self, run_id: UUID, priority: Priority) -> Run:
        self._require(run_id, "reprioritize")
        return self._reorder(run_id, "reprioritized", priority.value, priority=priority.value)

    def move_to_top(self, run_id: UUID) -> Run:
        self._require(run_id, "move")
        return self._reorder(run_id, "moved", "to the top", moved=move_counter.next_value())

    def undo_move_to_top(self, run_id: UUID) -> Run:
        self._require(run_id, "move")
        return self._reorder(run_id, "moved", "back to its own place", moved=None)

    def cancel(self, run_id: UUID) -> Run:
        self._require(run_id, "cancel")
        return self._cancel(run_id)

    def _cancel(self, run_id: UUID) -> Run:
        with self._stores.postgres.transaction() as connection:
            found = _locked(connection, run_id)
            if found.state == State.CANCELED or found.stop_reason == "canceled":
                return found
            if found.state.final:
                raise InvalidState(f"Run {run_id} has already {found.state}.")
            self._record(connection, run_id, "canceled", "")
            if found.state == State.RUNNING:
                changed = _update(connection, run_id, stop_reason="canceled")
                agent = select(machine.c.worker_id).where(machine.c.name == found.machine)
                worker = connection.scalar(agent)
            else:
                changed = _requeue(connection, run_id, **_CANCELED)
        if changed.state == State.RUNNING:
            self._stores.redis.attempt(ask_to_check_stops, self._stores, worker)
        else:
            sync_queues(self._stores, [changed])
        return changed

    def cancel_all(self, which: ColumnElement[bool]) -> None:
        """The queued ones at one stroke, or each cancel would make room for the next to start."""
        ending = update(run).where(which, QUEUED).returning(run.c.id, run.c.target)
        user = self._policy.user
        by_target: dict[str, list[UUID]] = defaultdict(list)
        with self._stores.postgres.transaction() as connection:
            for run_id, target in connection.execute(
                ending.values(version=run.c.version + 1, **_CANCELED)
            ):
                by_target[target].append(run_id)
            for target, ids in by_target.items():
                entries = [{"run_id": it, "event": "canceled", "actor": user} for it in ids]
                connection.execute(insert(run_event).values(at=func.now()), entries)
                connection.execute(outbox.noting(target, ids))
                self._policy.audit(connection, "canceled", "run", *ids)
        for target, ids in by_target.items():
            self._stores.redis.attempt(Queue(self._stores, target).sync_runs, ids)
        unfinished = select(run.c.id).where(which, run.c.completed_on.is_(None))
        for (run_id,) in self._stores.postgres.rows(unfinished):
            with suppress(InvalidState, NotFound):
                self._cancel(run_id)

    def _require(self, run_id: UUID, action: str) -> None:
        policy = self._policy
        if policy.grants.admin:
            return
        may = policy.steerable_runs().label("may")
        found = reading.row_of(
            self._stores.postgres, policy.visible(run), run_id, run.c.target, may
        )
        if action == "move":
            policy.require_manager(found.target, "move a run")
        policy.require(found.may, f"{action} this run", "its owner, the group's owners, and admins")

    def _reorder(self, run_id: UUID, event: str, detail: str, **values: Any) -> Run:
        with self._stores.postgres.transaction() as connection:
            found = _locked(connection, run_id)
            if found.state != State.QUEUED:
                raise InvalidState(
                    f"Run {run_id} is {found.state}. Only a queued run can be {event}."
                )
            self._record(connection, run_id, event, detail)
            changed = _requeue(connection, run_id, **values)
        sync_queues(self._stores, [changed])
        return changed

    def _record(self, connection: Connection, run_id: UUID, event: str, detail: str) -> None:
        entry = {"run_id": run_id, "event": event, "actor": self._policy.user, "detail": detail}
        connection.execute(insert(run_event).values(entry))
        self._policy.audit(connection, event, "run", run_id, detail=detail)


def _locked(connection: Connection, run_id: UUID) -> Run:
    statement = select(*reading.COLUMNS).where(run.c.id == run_id).with_for_update(key_share=True)
    for row in connection.execute(statement):
        return reading.run_of(row)
    raise NotFound(f"There is no run {run_id}.")


def _update(connection: Connection, run_id: UUID, **values: Any) -> Run:
    statement = update(run).where(run.c.id == run_id).values(values).returning(*reading.COLUMNS)
    return reading.run_of(connection.execute(statement).one())


def _requeue(connection: Connection, run_id: UUID, **values: Any) -> Run:
    """Change a queued run. Its new version voids any offer of it."""
    changed = _update(connection, run_id, version=run.c.version + 1, **values)
    connection.execute(outbox.noting(changed.target, [run_id]))
    return changed
