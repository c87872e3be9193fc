"""What the measurements need of a system."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import redis

from benchmarks.work import STAMPS_VARIABLE
from runyard.processes.tree import ProcessTree

WORKERS = 2


class System(ExitStack):
    """One empty installation. `task` is the name of a function in `work`."""

    name: str
    drain_jobs = 40_000

    def __init__(self, urls):
        super().__init__()
        self.urls = urls
        self.folder = Path(self.enter_context(TemporaryDirectory()))
        self._stamps = self.folder / "stamps"
        self._stamps.touch()
        self._processes = []
        self.sql("CHECKPOINT")
        with redis.Redis.from_url(urls.redis_url) as cache:
            cache.flushall()

    def start_workers(self, in_flight):
        """Start them, and return once they are ready. They take nothing before `release`."""
        raise NotImplementedError

    def release(self):
        raise NotImplementedError

    def submit(self, task):
        raise NotImplementedError

    def submit_many(self, task, count):
        raise NotImplementedError

    def submit_each(self, task, count):
        for _ in range(count):
            self.submit(task)

    def submit_timed(self, task):
        """Returns the time at which the call began."""
        began = time.time()
        self.submit(task)
        return began

    def queued(self):
        raise NotImplementedError

    def last_end(self, jobs):
        """When the store recorded the last end, or None while any job is left."""
        raise NotImplementedError

    def stamps(self):
        return [float(line) for line in self._stamps.read_text().split()]

    def log(self):
        return (self.folder / "log").read_text()

    def spawn(self, *arguments, **variables):
        environment = os.environ | variables | {STAMPS_VARIABLE: str(self._stamps)}
        with (self.folder / "log").open("ab") as log:
            process = ProcessTree([sys.executable, "-m", *arguments], output=log, env=environment)
        self._processes.append(process)
        self.callback(process.stop, 0)

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            if time.monotonic() > deadline or not all(it.alive() for it in self._processes):
                raise subprocess.SubprocessError(self.log())
            time.sleep(0.2)
        return value

    def sql(self, statement):
        with psycopg.connect(self.urls.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone() if cursor.description else None
