"""PgQueuer on asyncpg and uvloop, one connection a process. Run as a module, it is a worker."""

import asyncio
import os
import sys
import time
from pathlib import Path

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks import work
from benchmarks.system import WORKERS, System


class PgQueuer(System):
    name, style = "PgQueuer, plain function", "function"
    # How many batches fill a worker.
    batches = 1

    def __init__(self, urls):
        super().__init__(urls)
        self._run = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).run
        connection = self._run(asyncpg.connect(urls.database_url))
        self.callback(lambda: self._run(connection.close()))
        self._queries = Queries(AsyncpgDriver(connection))
        self._run(self._queries.install())
        self.callback(lambda: self._run(self._queries.uninstall()))

    def start_workers(self, in_flight):
        slots = in_flight // WORKERS
        for _ in range(WORKERS):
            arguments = (self.style, str(slots), str(slots // self.batches), str(self.folder))
            self.spawn(__name__, *arguments, BENCH_DATABASE_URL=self.urls.database_url)
        self.until(lambda: len(list(self.folder.glob("ready*"))) == WORKERS)

    def release(self):
        self.sql("ANALYZE pgqueuer")
        (self.folder / "go").touch()

    def submit(self, task):
        self._run(self._queries.enqueue(task, None))

    def submit_many(self, task, count):
        self._run(self._queries.enqueue([task] * count, [None] * count, [0] * count))

    def submit_each(self, task, count):
        async def in_one_coroutine():
            for _ in range(count):
                await self._queries.enqueue(task, None)

        self._run(in_one_coroutine())

    def submit_timed(self, task):
        async def once_the_loop_runs():
            began = time.time()
            await self._queries.enqueue(task, None)
            return began

        return self._run(once_the_loop_runs())

    def queued(self):
        return self.sql("SELECT count(*) FROM pgqueuer")[0]

    def last_end(self, jobs):
        if self._run(self._queries.driver.fetch("SELECT FROM pgqueuer ORDER BY id DESC LIMIT 1")):
            return None
        count, last = self.sql(
            "SELECT count(*), max(created) FROM pgqueuer_log WHERE status = 'successful'"
        )
        assert count == jobs
        return last.timestamp()


class PgQueuerCoroutines(PgQueuer):
    name, style = "PgQueuer, coroutine", "coroutine"


class PgQueuerHalves(PgQueuer):
    name, batches = "PgQueuer, plain function, half batches", 2


async def serve(style, slots, batch, folder):
    connection = await asyncpg.connect(os.environ["BENCH_DATABASE_URL"])
    manager = QueueManager(Queries(AsyncpgDriver(connection)))

    def register(function):
        @manager.entrypoint(function.__name__)
        async def handler(job):
            await asyncio.to_thread(function) if style == "function" else function()

    register(work.nothing)
    register(work.stamp)
    (folder / f"ready{os.getpid()}").touch()
    while not (folder / "go").exists():
        await asyncio.sleep(0.005)
    await manager.run(batch_size=batch, max_concurrent_tasks=slots)


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])))
