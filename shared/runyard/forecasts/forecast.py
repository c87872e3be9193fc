"""Reads a group as it is now, rehearses its queue, and words the result."""

from datetime import datetime, timedelta
from math import ceil, inf
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import Text, cast, func, select, true

from runyard.access.policy import Condition, Policy
from runyard.caller import Caller
from runyard.fleet.groups import Groups
from runyard.fleet.machines import read_machines
from runyard.forecasts.durations import means
from runyard.forecasts.rehearsal import Rehearsal
from runyard.queues.entries import QUEUED, RUNNING
from runyard.stores.connect import Stores
from runyard.stores.tables import SYSTEM_USER, machine, run

_HORIZON = 100_000
# A deeper queue is rehearsed on a sample of about this many runs.
_SAMPLE, _SAMPLE_FOR_A_SLOT = 2000, 10
_LONGEST_SECONDS = 10 * 365 * 86_400
_NEEDS = run.c["id", "flow", "mode", "account", "requires", "place", "batch"]


class Forecast(BaseModel, frozen=True):
    """`at` is None if it cannot be told, and `message` then says why."""

    at: datetime | None
    message: str


class _Outlook:
    """The rehearsal of a group's queue down to a place. `spans` has the starts and the ends."""

    def __init__(self, stores: Stores, target: str, through: int | None, kept: Condition) -> None:
        # What is ahead takes its time whether or not the caller may see it.
        postgres, policy = stores.postgres, Policy(stores, Caller(SYSTEM_USER))
        ahead = (run.c.target == target, QUEUED, run.c.place <= (through or -(2**62)))
        some = select(run.c.place).where(*ahead).order_by(run.c.place).limit(_HORIZON + 1)
        [(self.now, count)] = postgres.rows(
            select(func.now(), func.count()).select_from(some.subquery())
        )
        self.spans: list[tuple[Any, float, float]] = []
        self.too_deep = count > _HORIZON
        if self.too_deep:
            return
        machines = read_machines(postgres, policy, machine.c.group_name == target)
        group = Groups(stores, policy).get(target)
        self._rehearsal = rehearsal = Rehearsal(group, machines, means(postgres, target))
        running = select(*_NEEDS, run.c.machine, run.c.started_on).where(RUNNING)
        for row in postgres.rows(running.where(run.c.target == target)):
            self.spans.append((row, 0, rehearsal.hold(row, -self._seconds(row.started_on))))
        every = ceil(count / max(_SAMPLE, _SAMPLE_FOR_A_SLOT * sum(it.slots for it in machines)))
        drawn = func.hashtext(cast(run.c.id, Text)) % every == 0 if every > 1 else true()
        queued = select(*_NEEDS, run.c.retry_at, run.c.waiting_since).where(*ahead, drawn | kept)
        rows = postgres.rows(queued.order_by(run.c.place))
        self._timeout = group.queue_timeout or inf
        for row in rows:
            delay = max(0, self._seconds(row.retry_at)) if row.retry_at else 0
            deadline = self._seconds(row.waiting_since) + self._timeout
            self.spans.append((row, *rehearsal.play(row, delay, deadline, count / len(rows))))

    def tell(self, seconds: float, what: str) -> Forecast:
        """A moment rests on the durations of all that starts before it."""
        if self.too_deep:
            return Forecast(at=None, message=f"More than {_HORIZON:,} runs are ahead.")
        if self._rehearsal.blind_from < seconds:
            return Forecast(
                at=None, message="A flow that it depends on has too few past runs here."
            )
        if seconds > _LONGEST_SECONDS:
            timed = ", or for longer than the queue timeout" if self._timeout < inf else ""
            return Forecast(at=None, message=f"It waits for something other than its turn{timed}.")
        at = self.now + timedelta(seconds=seconds)
        return Forecast(at=at, message=f"It is likely to {what} {_in_words(seconds)}.")

    def _seconds(self, moment: datetime) -> float:
        return float((moment - self.now).total_seconds())


def starts(stores: Stores, target: str, which: Condition) -> dict[UUID, Forecast]:
    """Of some queued runs of one group."""
    places = dict(stores.postgres.rows(select(run.c.id, run.c.place).where(which, QUEUED)))
    if not places:
        return {}
    outlook = _Outlook(stores, target, max(places.values()), which)
    found = {row.id: start for row, start, _ in outlook.spans}
    return {it: outlook.tell(found.get(it, 0), "start") for it in places}


def end_of_batch(stores: Stores, name: str, members: Condition) -> Forecast | None:
    """None if it has ended."""
    last = select(run.c.target, func.max(run.c.place).filter(QUEUED)).group_by(run.c.target)
    forecasts = []
    for target, place in stores.postgres.rows(last.where(members, run.c.completed_on.is_(None))):
        outlook = _Outlook(stores, target, place, run.c.place == place)
        end = max((end for row, _, end in outlook.spans if row.batch == name), default=0)
        forecasts.append(outlook.tell(end, "end"))
    return max(forecasts, key=lambda it: it.at.timestamp() if it.at else inf, default=None)


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 1.5 * length:
            return f"in about {round(seconds / length):,} {unit}"
    return "at any moment"
