"""The installation's state as Prometheus metrics. Any web process gives the same ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, literal, select, union_all

from runyard.client import Client
from runyard.errors import Unavailable
from runyard.fleet.models import MACHINE_STATUSES
from runyard.queues.entries import IN_QUEUE, QUEUED, RUNNING
from runyard.stores.job_tables import job
from runyard.stores.tables import flow_duration, group, installation, outbox, run

# Each has an index of its own, so that history is never read.
_JOB_STATES = {
    "ready": (job.c.state_code == 0) & ~job.c.blocked,
    "blocked": (job.c.state_code == 0) & job.c.blocked,
    "suspended": job.c.state_code == 1,
    "locked": job.c.state_code == 2,
}


def exposition(yard: Client) -> bytes:
    yard.policy.require_reader("read the metrics")
    return generate_latest(_Installation(yard))


class _Installation(Collector):
    def __init__(self, yard: Client) -> None:
        self._yard = yard
        self._rows = yard.stores.postgres.rows

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        yield from self._machines()
        yield from self._flows()
        yield from self._services()

    def _queues(self) -> Iterator[Metric]:
        here = run.c.target == group.c.name
        for name, state in (("queued", QUEUED), ("running", RUNNING)):
            counts = select(group.c.name, select(func.count()).where(here, state).label("runs"))
            yield _family(f"runs_{name}", f"Runs that are {name}.", ["group"], self._rows(counts))
        since = select(func.min(run.c.waiting_since)).where(here, IN_QUEUE).scalar_subquery()
        waits = self._rows(select(group.c.name, func.coalesce(_seconds_since(since), 0)))
        yield _family("oldest_wait_seconds", "Of any run in the queue.", ["group"], waits)
        jobs = union_all(
            *(
                select(job.c.handler, literal(name), func.count())
                .where(state)
                .group_by(job.c.handler)
                for name, state in _JOB_STATES.items()
            )
        )
        yield _family("jobs", "Unfinished jobs.", ["handler", "state"], self._rows(jobs))

    def _machines(self) -> Iterator[Metric]:
        machines = self._yard.machines.list()
        counts = Counter((it.group, it.status) for it in machines)
        slots = Counter({it.group: 0 for it in machines})
        for machine in machines:
            slots[machine.group] += machine.slots * machine.ready
        rows = [(name, it, counts[name, it]) for name in slots for it in MACHINE_STATUSES]
        yield _family("machines", "Machines.", ["group", "status"], rows)
        yield _family("ready_slots", "The slots of ready machines.", ["group"], slots.items())

    def _flows(self) -> Iterator[Metric]:
        rows, labels = self._rows(select(flow_duration)), ["group", "flow"]
        means = ((it.group_name, it.flow, it.mean) for it in rows)
        yield _family("flow_mean_seconds", "Of the flow's recent attempts.", labels, means)
        ends = [(it.group_name, it.flow, "succeeded", it.ended - it.failed) for it in rows]
        ends += [(it.group_name, it.flow, "failed", it.failed) for it in rows]
        yield _family("attempts_total", "As agents report them.", [*labels, "outcome"], ends)

    def _services(self) -> Iterator[Metric]:
        silence = self._rows(select(_seconds_since(installation.c.watched_on)))
        yield _family("scheduler_silence_seconds", "Since any scheduler's last tick.", [], silence)
        lag = select(func.greatest(_seconds_since(func.min(outbox.c.due)), 0))
        yield _family(
            "relay_lag_seconds", "How far the relay to Redis is behind.", [], self._rows(lag)
        )
        try:
            self._yard.stores.check()
            up = 1
        except Unavailable:
            up = 0
        yield _family("redis_up", "Whether Redis answers.", [], [(up,)])


def _family(name: str, help: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"runyard_{name}", help, labels=labels)
    for *values, number in rows:
        family.add_metric(values, number)
    return family


def _seconds_since(moment: Any) -> Any:
    return func.date_part("epoch", func.now() - moment)
