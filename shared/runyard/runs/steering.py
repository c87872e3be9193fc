"""Changes to a run by an operator: its priority, its place, and canceling it."""

from contextlib import suppress
from functools import cache
from typing import Any
from uuid import UUID

from sqlalchemy import (
    CTE,
    ColumnElement,
    Select,
    Text,
    bindparam,
    cast,
    func,
    insert,
    select,
    true,
    update,
)

from runyard.access.policy import Condition, Policy, auditing
from runyard.errors import InvalidState, NotFound
from runyard.queues.entries import QUEUED, RUNNING
from runyard.queues.index import ask_to_check_stops
from runyard.queues.outbox import noting_all
from runyard.queues.queue import sync_queues
from runyard.runs import reading
from runyard.runs.models import Priority, Run, State
from runyard.stores.connect import Stores
from runyard.stores.postgres import Rows
from runyard.stores.tables import machine, move_counter, run, run_event

type _Statement = Select[*tuple[Any, ...]]

_NOT_YET_TOLD = RUNNING & run.c.stop_reason.is_distinct_from("canceled")
# The changes to a queued run: what each is called, its detail, and what it sets.
_CHANGES: dict[str, tuple[str, str, dict[str, Any]]] = {
    **{it: ("reprioritized", it.value, {"priority": it.value}) for it in Priority},
    "top": ("moved", "to the top", {"moved": move_counter.next_value()}),
    "back": ("moved", "back to its own place", {"moved": None}),
    "cancel": (
        "canceled",
        "",
        {"state": "canceled", "completed_on": func.clock_timestamp(), "retry_at": None},
    ),
}


class Steering:
    def __init__(self, stores: Stores, policy: Policy) -> None:
        self._stores = stores
        self._policy = policy

    def set_priority(self, run_id: UUID, priority: Priority) -> Run:
        self._require(run_id, "reprioritize")
        return self._reorder(run_id, priority)

    def move_to_top(self, run_id: UUID) -> Run:
        self._require(run_id, "move")
        return self._reorder(run_id, "top")

    def undo_move_to_top(self, run_id: UUID) -> Run:
        self._require(run_id, "move")
        return self._reorder(run_id, "back")

    def cancel(self, run_id: UUID) -> Run:
        self._require(run_id, "cancel")
        return self._cancel(run_id)

    def cancel_all(self, which: Condition) -> None:
        """The queued ones at one stroke, or each cancel would make room for the next to start."""
        postgres = self._stores.postgres
        self._requeue("cancel", _requeuing("cancel", which, run.c.id, run.c.target))
        # To wait for an agent's locks while holding others could be a deadlock.
        running = select(run.c.id).where(which, RUNNING).correlate(None)
        self._stop(run.c.id.in_(running.with_for_update(key_share=True, skip_locked=True)))
        for (run_id,) in postgres.rows(select(run.c.id).where(which, QUEUED | _NOT_YET_TOLD)):
            with suppress(InvalidState, NotFound):
                self._cancel(run_id)

    def _require(self, run_id: UUID, action: str) -> None:
        policy = self._policy.pinned()
        if policy.grants.admin:
            return
        may = policy.steerable_runs().label("may")
        found = reading.row_of(
            self._stores.postgres, policy.visible(run), run_id, run.c.target, may
        )
        if action == "move":
            policy.require_manager(found.target, "move a run")
        policy.require(found.may, f"{action} this run", "its owner, the group's owners, and admins")

    def _reorder(self, run_id: UUID, change: str) -> Run:
        while not (rows := self._requeue(change, _requeuing_one(change), run_id=run_id)):
            if (state := self._get(run_id).state) != State.QUEUED:
                event = _CHANGES[change][0]
                raise InvalidState(f"Run {run_id} is {state}. Only a queued run can be {event}.")
        return reading.run_of(rows[0])

    def _cancel(self, run_id: UUID) -> Run:
        while not (
            rows := self._requeue("cancel", _requeuing_one("cancel"), run_id=run_id)
            or self._stop(run.c.id == run_id, *reading.COLUMNS)
        ):
            found = self._get(run_id)
            if found.state == State.CANCELED or found.stop_reason == "canceled":
                return found
            if found.state.final:
                raise InvalidState(f"Run {run_id} has already {found.state}.")
        return reading.run_of(rows[0])

    def _requeue(self, change: str, statement: _Statement, **parameters: Any) -> Rows:
        event, detail, _ = _CHANGES[change]
        rows = self._execute(statement, event, detail, **parameters)
        sync_queues(self._stores, rows)
        return rows

    def _stop(self, which: Condition, *columns: Any) -> Rows:
        agent = select(machine.c.worker_id).where(machine.c.name == run.c.machine)
        told = update(run).where(which, _NOT_YET_TOLD).values(stop_reason="canceled")
        changed = told.returning(*columns or [run.c.id], agent.correlate(run).label("agent")).cte()
        rows = self._execute(_recorded(changed, func.clock_timestamp()), "canceled", "")
        for worker in {it.agent for it in rows}:
            self._stores.redis.attempt(ask_to_check_stops, self._stores, worker)
        return rows

    def _execute(self, statement: _Statement, event: str, detail: str, **parameters: Any) -> Rows:
        entry = {"actor": self._policy.user, "action": event, "kind": "run", "detail": detail}
        with self._stores.postgres.connect() as connection:
            return connection.execute(statement, entry | parameters).all()

    def _get(self, run_id: UUID) -> Run:
        return reading.get(self._stores.postgres, true(), run_id)


@cache
def _requeuing_one(change: str) -> _Statement:
    return _requeuing(change, run.c.id == bindparam("run_id"), *reading.COLUMNS)


def _requeuing(change: str, which: Condition, *columns: Any) -> _Statement:
    """Changes those that are queued. Their new versions void any offers of them."""
    values = _CHANGES[change][2] | {"version": run.c.version + 1}
    changed = update(run).where(which, QUEUED).values(values).returning(*columns).cte()
    # In a history, a cancel comes before the end that it brings.
    at = func.now() if "completed_on" in values else func.clock_timestamp()
    return _recorded(changed, at).add_cte(noting_all(changed).cte())


def _recorded(changed: CTE, at: ColumnElement[Any]) -> _Statement:
    """The changed runs, with an entry for each in its history and in the audit trail."""
    said = (bindparam(name, type_=Text) for name in ("action", "actor", "detail"))
    events = select(changed.c.id, at, *said)
    history = insert(run_event).from_select(["run_id", "at", "event", "actor", "detail"], events)
    return select(changed).add_cte(history.cte(), auditing(cast(changed.c.id, Text)).cte())
