"""Answers "why is this run waiting?" with the verdicts of the assignment's own filters."""

from enum import StrEnum
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import func, select

from runyard.access.policy import Policy
from runyard.queues.entries import IN_QUEUE
from runyard.queues.index import Index, kind_of
from runyard.runs import reading
from runyard.runs.models import State
from runyard.stores.connect import Stores
from runyard.stores.tables import group, run


class Reason(StrEnum):
    # Why a machine is no candidate, in the order in which the filters apply.
    OFFLINE = "offline"
    SHUTTING_DOWN = "shutting_down"
    MAINTENANCE = "maintenance"
    NOT_RESPONDING = "not_responding"
    MISSING_FLOW = "missing_flow"
    MISSING_LABEL = "missing_label"
    NOT_SIGNED_IN = "not_signed_in"
    SESSION_BUSY = "session_busy"
    NO_FREE_SLOT = "no_free_slot"
    SESSION_OPEN = "session_open"
    # Reasons that concern the run as a whole.
    NO_MACHINES = "no_machines"
    LIMIT = "limit"
    BEHIND_EARLIER_RUN = "behind_earlier_run"
    RETRY_DELAY = "retry_delay"
    ENTERING = "entering"
    ASSIGNED = "assigned"
    NOT_QUEUED = "not_queued"


class Explanation(BaseModel, frozen=True):
    """`machines` has the first filter that rejects each member, or None for a candidate.

    `limit` names the one that holds it back.
    """

    run_id: UUID
    position: int | None = None
    reason: Reason
    message: str
    limit: str | None = None
    machines: dict[str, Reason | None] = {}


_ORDER = list(Reason)
_MESSAGES = {
    Reason.OFFLINE: "Every machine that could run it is offline.",
    Reason.SHUTTING_DOWN: "The machines that could run it are shutting down or offline.",
    Reason.MAINTENANCE: "The machines that could run it are in maintenance, or otherwise away.",
    Reason.NOT_RESPONDING: "No agent that could run it is responding.",
    Reason.MISSING_FLOW: "No machine in {target} offers the flow {flow}.",
    Reason.MISSING_LABEL: "No machine that offers {flow} has every label it requires: {labels}.",
    Reason.NOT_SIGNED_IN: "{run_as} is not signed in on a ready machine that can run it.",
    Reason.SESSION_BUSY: "{run_as}'s session is executing another run.",
    Reason.NO_FREE_SLOT: "No ready machine that can run it has a free slot.",
    Reason.SESSION_OPEN: "{run_as} already has a session on every machine with a free slot.",
    Reason.NO_MACHINES: "{target} has no machines yet.",
    Reason.LIMIT: "The limit {limit[name]!r} allows {limit[at_most]} at once.",
    Reason.BEHIND_EARLIER_RUN: "An earlier run is waiting, and extended prioritization is off.",
    Reason.RETRY_DELAY: "It will be tried again from {retry_at:%Y-%m-%d %H:%M:%S %Z}.",
    Reason.ENTERING: "It is stored, and a scheduler has yet to put it in the queue.",
    Reason.ASSIGNED: "It has been assigned, and is about to start.",
    Reason.NOT_QUEUED: "It is not waiting: its state is {state}.",
}
EXPLAINED = run.c[
    "id", "state", "target", "flow", "mode", "run_as", "account", "requires", "version", "retry_at"
]


def explain(stores: Stores, policy: Policy, run_id: UUID) -> Explanation:
    visible = policy.visible(run)
    row = reading.row_of(stores.postgres, visible, run_id, *EXPLAINED, run.c.place)
    why = whole_explanation(stores, row)
    if policy.grants.sees_all or not (why.position or why.machines):
        return why
    ahead = (run.c.target == row.target, IN_QUEUE, run.c.place <= row.place, visible)
    its_group = select(group).where(group.c.name == row.target, policy.visible(group))
    [(count, shown)] = stores.postgres.rows(
        select(func.count(), its_group.exists()).select_from(run).where(*ahead)
    )
    return why.model_copy(
        update={"position": why.position and count, "machines": why.machines if shown else {}}
    )


def whole_explanation(stores: Stores, row: Any) -> Explanation:
    """For a row of `EXPLAINED`, and for someone who may see all of its queue."""
    position, machines, limit = None, {}, None
    if row.state != State.QUEUED:
        reason = Reason.NOT_QUEUED
    elif row.retry_at:
        reason = Reason.RETRY_DELAY
    else:
        kind = kind_of(row.mode, row.flow, row.requires)
        seen = Index(stores, row.target).run(
            "explain", id=str(row.id), kind=kind, account=row.account
        )
        machines = {name: it["obstacle"] or None for name, it in sorted(seen["machines"].items())}
        if seen["position"] is False:
            reason = Reason.ASSIGNED if seen["seen"] == str(row.version) else Reason.ENTERING
        else:
            position, reason = seen["position"] + 1, _overall(list(seen["machines"].values()))
            if seen["limit"] and _ORDER.index(reason) > _ORDER.index(Reason.MISSING_LABEL):
                reason, limit = Reason.LIMIT, seen["limit"]
    message = _MESSAGES[reason].format(**row._asdict(), labels=", ".join(row.requires), limit=limit)
    return Explanation(
        run_id=row.id,
        position=position,
        reason=reason,
        message=message,
        limit=limit and limit["name"],
        machines=machines,
    )


def _overall(verdicts: list[dict[str, Any]]) -> Reason:
    """What stops the machine that comes closest to taking the run."""
    capable = [verdict["obstacle"] for verdict in verdicts if not verdict["incapable"]]
    if not all(capable):
        return Reason.BEHIND_EARLIER_RUN
    obstacles = capable or [verdict["incapable"] for verdict in verdicts]
    return max(map(Reason, obstacles), key=_ORDER.index, default=Reason.NO_MACHINES)
