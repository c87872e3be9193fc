"""Runyard, through its client, with real agents and a scheduler."""

from itertools import cycle

import httpx2

from benchmarks.installation import Installation
from benchmarks.system import WORKERS
from runyard_cli.embedded.stack import free_port


class Runyard(Installation):
    name, pool = "Runyard runs, threads", "threads"

    def __init__(self, urls):
        super().__init__(urls)
        self.user_names = cycle([f"user{number}" for number in range(1000)])
        self.yard.groups.create("g", extended=True)
        self.yard.groups.set_maintenance("g", True)
        self.start("scheduler")
        self.until(lambda: "running" in self.log())

    def start_workers(self, in_flight):
        options = ["--group=g", f"--slots={in_flight // WORKERS}", f"--pool={self.pool}"]
        for number in range(WORKERS):
            self.start("agent", "--app=benchmarks.flows", f"--name=m{number}", *options)
        self.until(lambda: len(self.yard.machines.list()) == WORKERS)

    def release(self):
        self.yard.groups.set_maintenance("g", False)

    def submit(self, task):
        self.yard.runs.submit(task, target="g", run_as=next(self.user_names))

    def submit_many(self, task, count):
        rows = [
            {"flow": task, "target": "g", "run_as": next(self.user_names)} for _ in range(count)
        ]
        self._last = self.yard.runs.submit_many(rows)[-1]

    def queued(self):
        return self.yard.stores.redis.client.zcard("bench:{g}:queue")

    def last_end(self, jobs):
        # As light a look as the peers get, since it shares their cores.
        if not self.yard.runs.get(self._last).completed_on:
            return None
        count, last = self.sql(
            "SELECT count(*), max(completed_on) FROM bench.run WHERE state = 'succeeded'"
        )
        return count == jobs and last.timestamp()


class RunyardUnderLimit(Runyard):
    name = "Runyard runs, under a limit"

    def start_workers(self, in_flight):
        super().start_workers(in_flight)
        self.yard.groups.set_limit("g", "never reached", in_flight + 1, ["nothing", "stamp"])


class RunyardProcesses(Runyard):
    name, pool = "Runyard runs, processes", "processes"
    drain_jobs = 20_000


class RunyardWatched(Runyard):
    name = "Runyard runs, with Flower watching"

    def start_workers(self, in_flight):
        super().start_workers(in_flight)
        port = free_port()
        self.start("flower", f"--port={port}", RUNYARD_FLOWER_PASSWORD="bench")
        self.until(lambda: "Flower is at" in self.log())
        self.release()
        self._flower = f"http://admin:bench@127.0.0.1:{port}"

        def has_seen_every_agent():
            self.submit_many("nothing", 50)
            tasks = self._ask_flower("api/tasks").json()
            return {task["worker"] for task in tasks.values()} >= {"agent@m0", "agent@m1"}

        self.until(has_seen_every_agent)
        self.until(lambda: not self.yard.runs.queue("g", limit=1))
        self.yard.groups.set_maintenance("g", True)
        self.sql("DELETE FROM bench.run")

    def last_end(self, jobs):
        if end := super().last_end(jobs):
            began = self.stamps()[0]
            newest = self._ask_flower("api/tasks?sort_by=-started&limit=1").json().popitem()[1]
            assert newest["started"] > (began + end) / 2, "Flower has stopped watching"
        return end

    def _ask_flower(self, path):
        return httpx2.get(f"{self._flower}/{path}", trust_env=False, timeout=60)
