"""What an operator should look at: no scheduler, a blocked queue, a machine out of service."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import exists, func, select

from runyard.client import Client
from runyard.errors import NotFound, Unavailable
from runyard.fleet.models import Machine
from runyard.overview.actions import sees_whole_queue
from runyard.queues.entries import IN_QUEUE
from runyard.runs.explain import Reason
from runyard.stores.tables import installation, job_hold, run

_SILENCE = timedelta(seconds=10)
_PASSING = {Reason.ASSIGNED, Reason.ENTERING, Reason.NOT_QUEUED, Reason.RETRY_DELAY}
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


def concerns(yard: Client, waiting: list[str], machines: list[Machine]) -> list[Concern]:
    """The gravest first. `waiting` names the groups that have queued runs."""
    found = list(stoppages(yard))
    busy = {it.group for it in machines if it.running}
    for target in waiting:
        if why := blockage(yard, target, target in busy):
            found.append(Concern("blocked", target, why))
    return [*found, *sorted(_out_of_service(machines), key=lambda it: it.kind == "offline")]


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


def blockage(yard: Client, target: str, busy: bool) -> str | None:
    """Why the first run cannot start, unless it is only waiting for its turn."""
    if not sees_whole_queue(yard, target):  # Their first run may be anywhere in it.
        return None
    queued = select(run.c.id).where(run.c.target == target, IN_QUEUE, yard.policy.visible(run))
    for (first,) in yard.stores.postgres.rows(queued.order_by(run.c.place).limit(1)):
        try:
            why = yard.runs.explain(first)
        except NotFound:
            return None
        except Unavailable as error:
            return str(error)
        if why.reason not in _PASSING and not (busy and why.reason in _BUSY):
            return why.message
    return None


def _out_of_service(machines: list[Machine]) -> Iterator[Concern]:
    for it in machines:
        if it.quarantined:
            yield Concern("quarantined", it.name, it.maintenance_reason or "")
        elif not (it.online or it.maintenance):
            yield Concern("offline", it.name, "Its agent has stopped, or was lost.")
