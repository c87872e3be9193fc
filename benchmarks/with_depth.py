"""What a backlog costs the runs that pass it, and what it costs Redis."""

import time
from itertools import cycle, islice
from statistics import median

import redis

from benchmarks import measures
from benchmarks.with_runyard import Runyard

_BATCH = 1000
_CALLS = 500


class Shallow(Runyard):
    """A limit of zero holds the backlog until the drain, which is then of its own flow."""

    name, backlog, users = "1,000 queued", 1_000, 1_000
    # The drain is timed on runs of this priority. High ones leave the backlog as it is.
    drain_jobs, priority = 20_000, "high"

    def waiting_run(self, user):
        return {"flow": "nothing", "target": "g", "run_as": user}

    def fill(self):
        self.yard.groups.set_limit("g", "held", 0, ["nothing"])
        users = cycle([f"user{number}" for number in range(self.users)])
        for _ in range(self.backlog // _BATCH):
            self._newest = self.yard.runs.submit_many(map(self.waiting_run, islice(users, _BATCH)))
        self.sql("VACUUM ANALYZE bench.run")
        self.sql("CHECKPOINT")

    def calls(self):
        runs = self.yard.runs
        actions = {
            "Reorder, ms": lambda run: runs.set_priority(run, "high"),
            "Explain, ms": lambda _: runs.explain(self._newest[-1]),
            "Queue page, ms": lambda _: runs.queue("g"),
        }
        some = self._newest[:_CALLS]
        return {
            name: median(1000 * measures.seconds(action, run) for run in some)
            for name, action in actions.items()
        }

    def drain(self):
        yard, run = self.yard, {"flow": "nothing", "target": "g", "priority": self.priority}
        yard.groups.set_maintenance("g", True)
        yard.groups.set_limit("g", "held", None)
        for _ in range(self.drain_jobs // _BATCH):
            ahead = yard.runs.submit_many(
                run | {"run_as": it} for it in islice(self.user_names, _BATCH)
            )
        self.release()
        self.until(lambda: yard.runs.get(ahead[-1]).completed_on)
        yard.groups.set_maintenance("g", True)
        [rate] = self.sql(
            "SELECT count(*) / date_part('epoch', max(completed_on) - min(started_on)) "
            "FROM bench.run WHERE flow = 'nothing' AND state = 'succeeded' "
            f"AND priority = '{self.priority}'"
        )
        return {"Drain/s": rate}


class Deep(Shallow):
    name, backlog = "1,000,000 queued", 1_000_000


class BehindAttended(Shallow):
    name, backlog, users = "100,000 attended, nobody signed in", 100_000, 10_000
    priority = "normal"

    def waiting_run(self, user):
        return {"flow": "stamp", "target": "g", "run_as": user, "mode": "attended"}


class BehindLabel(BehindAttended):
    name = "100,000 that need a missing label"

    def waiting_run(self, user):
        return {"flow": "stamp", "target": "g", "run_as": user, "requires": ["missing"]}


def depth(system):
    system.fill()
    return measures.latency(system) | system.calls() | system.drain()


class _Rebuilt(Deep):
    def figures(self):
        self.fill()
        cache = self.enter_context(redis.Redis.from_url(self.urls.redis_url))
        full = cache.info()["used_memory"]
        seen = len(self.log())
        cache.flushdb()
        began, empty = time.perf_counter(), cache.info()["used_memory"]
        cache.config_set("slowlog-log-slower-than", 1000)
        cache.config_set("slowlog-max-len", 100_000)
        cache.slowlog_reset()
        self.until(lambda: "Rebuilt the queue" in self.log()[seen:])
        assert self.queued() == self.backlog
        return {
            "Rebuilding Redis for 1,000,000 queued, s": time.perf_counter() - began,
            "Its longest script, ms": max(it["duration"] for it in cache.slowlog_get(-1)) / 1000,
            "Bytes of Redis for a queued run": (full - empty) / self.backlog,
        }


def measure(urls):
    with _Rebuilt(urls) as system:
        return system.figures()
