"""What an operator should look at: no scheduler, a blocked queue, a machine out of service."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import exists, func, select, true

from runyard.access.policy import Condition, one_of
from runyard.client import Client
from runyard.errors import Unavailable
from runyard.fleet.machines import ONLINE
from runyard.fleet.models import QUARANTINED_AFTER
from runyard.queues.entries import IN_QUEUE, RUNNING
from runyard.queues.index import Stale
from runyard.runs.explain import EXPLAINED, Reason, whole_explanation
from runyard.stores.tables import group, installation, job_hold, machine, run, worker

_SILENCE = timedelta(seconds=10)
_PASSING = {Reason.ASSIGNED, Reason.ENTERING}
# These end with a run that is under way, if there is one.
_BUSY = {
    *(Reason.NO_FREE_SLOT, Reason.SESSION_BUSY, Reason.SESSION_OPEN),
    *(Reason.LIMIT, Reason.BEHIND_EARLIER_RUN),
}


@dataclass(frozen=True)
class Concern:
    """`subject` is the name of the group or the machine, or else a headline."""

    kind: Literal["scheduler", "hold", "blocked", "quarantined", "offline"]
    subject: str
    message: str


def concerns(yard: Client) -> list[Concern]:
    """The gravest first."""
    blocked = (Concern("blocked", *it) for it in blockages(yard).items())
    return [*stoppages(yard), *blocked, *out_of_service(yard)]


def stoppages(yard: Client) -> Iterator[Concern]:
    """What holds up the whole installation."""
    if not yard.policy.grants.sees_all:
        return
    unwatched = exists().where(installation.c.watched_on < func.now() - _SILENCE)
    [(silent, held)] = yard.stores.postgres.rows(select(unwatched, select(job_hold).exists()))
    if silent:
        advice = "Jobs, retries and recovery all wait for one. Start `runyard scheduler`."
        yield Concern("scheduler", "No scheduler is running", advice)
    if held:
        advice = "They have been since a restore. End that with `runyard release-jobs`."
        yield Concern("hold", "All jobs are on hold", advice)


def blockages(yard: Client, *groups: Condition) -> dict[str, str]:
    """By group, why its first run cannot start, unless that is only waiting for its turn."""
    grants = yard.policy.grants
    queued = select(*EXPLAINED).where(run.c.target == group.c.name, IN_QUEUE)
    first = queued.order_by(run.c.place).limit(1).lateral()
    busy = group.c.name.in_(select(run.c.target).where(RUNNING))
    heads = select(first, busy.label("busy")).join_from(group, first, true()).where(*groups)
    if not grants.sees_all:  # In any other queue, their first run may be anywhere.
        heads = heads.where(one_of(group.c.name, grants.managed_groups))
    found, outage = {}, None
    for head in yard.stores.postgres.rows(heads.order_by(group.c.name)):
        if outage:  # A silent Redis would take its timeout for each group.
            found[head.target] = outage
            continue
        try:
            why = whole_explanation(yard.stores, head)
        except Unavailable as error:
            found[head.target] = str(error)
            outage = None if isinstance(error, Stale) else str(error)
        else:
            if why.reason not in _PASSING and not (head.busy and why.reason in _BUSY):
                found[head.target] = why.message
    return found


def out_of_service(yard: Client) -> list[Concern]:
    """Quarantined machines, and then those that are offline without being in maintenance."""
    policy = yard.policy
    reason = policy.shown(machine.c.maintenance_reason)
    quarantined = func.coalesce(reason.startswith(QUARANTINED_AFTER), False)
    troubled = select(machine.c.name, quarantined, reason).outerjoin_from(machine, worker)
    wanted = troubled.where(
        policy.visible(machine), quarantined | ~(ONLINE | machine.c.maintenance)
    )
    rows = yard.stores.postgres.rows(wanted.order_by(~quarantined, machine.c.name))
    return [
        Concern("quarantined", name, why)
        if is_quarantined
        else Concern("offline", name, "Its agent has stopped, or was lost.")
        for name, is_quarantined, why in rows
    ]
