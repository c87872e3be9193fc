"""Runyard, through its client, with real agents and a scheduler."""

from itertools import cycle

import httpx

from benchmarks.system import WORKERS, System
from runyard import Client
from runyard.stores.migrate import migrate
from runyard_cli.embedded.stack import free_port


class Runyard(System):
    name, pool = "Runyard runs, threads", "threads"

    def __init__(self, urls):
        super().__init__(urls)
        self._yard = Client(urls.database_url, urls.redis_url, namespace="bench")
        self._users = cycle([f"user{number}" for number in range(1000)])
        migrate(self._yard.settings)
        self.callback(self.sql, "DROP SCHEMA bench CASCADE")
        self.enter_context(self._yard)
        self._yard.groups.create("g", extended=True)
        self._yard.groups.set_maintenance("g", True)
        self._spawn("scheduler")
        self.until(lambda: "running" in self.log())

    def start_workers(self, in_flight):
        options = ["--group=g", f"--slots={in_flight // WORKERS}", f"--pool={self.pool}"]
        for number in range(WORKERS):
            self._spawn("agent", "--app=benchmarks.flows", f"--name=m{number}", *options)
        self.until(lambda: len(self._yard.machines.list()) == WORKERS)

    def release(self):
        self._yard.groups.set_maintenance("g", False)

    def submit(self, task):
        self._yard.runs.submit(task, target="g", run_as=next(self._users))

    def submit_many(self, task, count):
        rows = [{"flow": task, "target": "g", "run_as": next(self._users)} for _ in range(count)]
        self._last = self._yard.runs.submit_many(rows)[-1]

    def last_end(self, jobs):
        # As light a look as the peers get, since it shares their cores.
        if not self._yard.runs.get(self._last).completed_on:
            return None
        count, last = self.sql(
            "SELECT count(*), max(completed_on) FROM bench.run WHERE state = 'succeeded'"
        )
        return count == jobs and last.timestamp()

    def _spawn(self, *arguments, **variables):
        self.spawn("runyard_cli", *arguments, **self._yard.settings.environment(), **variables)


class RunyardUnderLimit(Runyard):
    name = "Runyard runs, under a limit"

    def start_workers(self, in_flight):
        super().start_workers(in_flight)
        self._yard.groups.set_limit("g", "never reached", in_flight + 1, ["nothing", "stamp"])


class RunyardProcesses(Runyard):
    name, pool = "Runyard runs, processes", "processes"
    drain_jobs = 20_000


class RunyardWatched(Runyard):
    name = "Runyard runs, with Flower watching"

    def start_workers(self, in_flight):
        super().start_workers(in_flight)
        port = free_port()
        self._spawn("flower", f"--port={port}", RUNYARD_FLOWER_PASSWORD="bench")
        self.until(lambda: "Flower is at" in self.log())
        self.release()
        page = f"http://admin:bench@127.0.0.1:{port}/api/tasks"

        def has_seen_every_agent():
            self.submit_many("nothing", 50)
            tasks = httpx.get(page, trust_env=False).json()
            return {task["worker"] for task in tasks.values()} >= {"agent@m0", "agent@m1"}

        self.until(has_seen_every_agent)
        self.until(lambda: not self._yard.runs.queue("g", limit=1))
        self._yard.groups.set_maintenance("g", True)
        self.sql("DELETE FROM bench.run")
