"""Plain Celery on Redis, with late acks and results. As a worker's `-A`, it is the app."""

import os
from datetime import datetime

import orjson
import redis
from celery import Celery as CeleryApp

from benchmarks import work
from benchmarks.system import WORKERS, System


def celery_app(url):
    app = CeleryApp("bench", broker=url, backend=url, set_as_current=False)
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=16)
    for function in (work.nothing, work.stamp):
        app.task(function, name=function.__name__, shared=False)
    return app


class Celery(System):
    """One child a node, which is its fastest on this work."""

    name = "Celery, prefork"
    drain_jobs = 6_000

    def __init__(self, urls):
        super().__init__(urls)
        self._url = urls.redis_url.removesuffix("0") + "1"
        self._redis = self.enter_context(redis.Redis.from_url(self._url))
        self.callback(self._redis.flushdb)
        self._app = self.enter_context(celery_app(self._url))

    def start_workers(self, in_flight):
        lean = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        for number in range(WORKERS):
            node = ["worker", "-c1", "-Qidle", f"-nnode{number}", *lean]
            self.spawn("celery", "-A", f"{__name__}:app", *node, BENCH_REDIS_URL=self._url)
        self.until(lambda: len(self._app.control.ping(timeout=0.5)) == WORKERS)

    def release(self):
        self._app.control.add_consumer("celery", reply=True, limit=WORKERS)

    def submit(self, task):
        self._app.send_task(task)

    def submit_many(self, task, count):
        self.submit_each(task, count)

    def queued(self):
        return self._redis.llen("celery")

    def last_end(self, jobs):
        if self._redis.dbsize() < jobs or len(keys := self._redis.keys("celery-task-*")) < jobs:
            return None
        results = [orjson.loads(it) for it in self._redis.mget(keys)]
        assert {it["status"] for it in results} == {"SUCCESS"}
        return max(datetime.fromisoformat(it["date_done"]) for it in results).timestamp()


if url := os.environ.get("BENCH_REDIS_URL"):
    app = celery_app(url)
