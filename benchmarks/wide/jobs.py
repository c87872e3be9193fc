"""Jobs, parent flows, schedules and events, on two schedulers."""

import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import psutil

from benchmarks.installation import Installation
from benchmarks.measures import seconds
from benchmarks.system import WORKERS
from benchmarks.wide import delay
from benchmarks.wide.handlers import app
from runyard import Client, StatusCode
from runyard.runs.callbacks import submit_with_callback


class _Wide(Installation):
    def serve(self, pool="threads"):
        options = ["--app=benchmarks.wide.handlers", "--concurrency=16", f"--pool={pool}"]
        for _ in range(WORKERS):
            self.start("scheduler", *options)
        self.start("agent", "--app=benchmarks.flows", "--group=g", "--slots=32", "--pool=threads")
        self.until(lambda: self.log().count("running") == WORKERS and "Serving" in self.log())
        self.yard.groups.create("empty")
        self.parent("one_by_one", 1)

    def on_threads(self, scale):
        self.serve()
        return {
            "200 jobs with one token": self.drain(200 * scale, tokens=1),
            "1,000 jobs, two to a token": self.drain(1000 * scale, tokens=500 * scale),
            "20 jobs with 100 KB of data": self.drain(20 * scale, data=_large_data()),
            "30 jobs that log, report and checkpoint 5 times": self.drain(30 * scale, "diligent"),
            "300 jobs under a cap of 4": self.drain(300 * scale, "capped"),
            "200 jobs that fail": self.drain(200 * scale, "failing", ends=StatusCode.FAILED),
            "200 that succeed when retried, up to 1 s later": self.drain(200 * scale, "flaky"),
            "A parent of 30 runs, submitted one by one": self.parent("one_by_one", 30 * scale),
            "A parent of 500 runs, submitted at once": self.parent("all_at_once", 500 * scale),
            "A parent that waits for 3 jobs of 20 ms in turn": self.parent("in_turn", 3 * scale),
            "Canceling a parent of 200 runs and 200 jobs": self.cancel(200 * scale),
            "30 events with three steps": seconds(self.publish, 30 * scale),
            "Setting and listing 10 schedules": seconds(self.schedule, 10 * scale),
            "20 schedules of runs that are due at once": self.fire(20 * scale),
            "20 runs with a callback": self.call_back(20 * scale),
            "A bulk delete of those 2,000 jobs": self.purge("statecode eq 3"),
            "A bulk delete of 300 waiting jobs": self.purge("statecode eq 0", 300 * scale),
            "The schedulers' CPU in 2 s, while 100 groups have a queue": self.tend(100 * scale),
        }

    def in_processes(self, scale):
        self.serve("processes")
        return {
            "Process pool: the first 100 that log, which start its processes": self.drain(
                100 * scale, "diligent"
            ),
            "Process pool: 1,000 jobs": self.drain(1000 * scale),
            "Process pool: 30 more that log": self.drain(30 * scale, "diligent"),
        }

    def at_a_distance(self, scale):
        delay.move_away(self)
        self.serve()
        times = {
            "10 single enqueues": seconds(list, map(self.yard.jobs.enqueue, ["echo"] * 10 * scale)),
            "500 jobs": self.drain(500 * scale),
            "20 jobs with one token": self.drain(20 * scale, tokens=1),
            "a parent of 10 runs, one by one": self.parent("one_by_one", 10 * scale),
        }
        return {f"5 ms from the stores: {name}": it for name, it in times.items()}

    def drain(self, count, name="echo", tokens=0, data=None, ends=StatusCode.SUCCEEDED):
        rows = [
            {"name": name, "data": data, "dependency_token": f"t{n % tokens}" if tokens else None}
            for n in range(count)
        ]
        began = datetime.now(UTC)
        took = self.since(began, self.yard.jobs.enqueue_many(rows)[-32:], ends)
        self.until(lambda: self.count(f"createdon >= '{began}' AND statuscode = {ends}") >= count)
        return took

    def count(self, which):
        return self.sql(f"SELECT count(*) FROM bench.asyncoperation WHERE {which}")[0]

    def parent(self, name, count):
        return self.since(datetime.now(UTC), [self.yard.jobs.enqueue(name, {"count": count})])

    def since(self, began, jobs, ends=StatusCode.SUCCEEDED):
        ended = [self.yard.jobs.wait(job, 60) for job in jobs]
        assert {job.status_code for job in ended} == {ends}, self.log()
        return (max(job.completed_on for job in ended) - began).total_seconds()

    def cancel(self, count):
        parent = self.yard.jobs.enqueue("stuck", {"count": count})
        self.until(lambda: self.yard.jobs.get(parent).is_waiting_for_event)
        took = seconds(lambda: self.yard.jobs.cancel(parent, children=True))
        assert self.count(f"parentid = '{parent.id}' AND statuscode = 32") == count
        return took

    def publish(self, count):
        with Client(
            self.urls.database_url, self.urls.redis_url, namespace="bench", app=app
        ) as yard:
            for number in range(count):
                jobs = yard.events.publish("Create", "invoice", {"number": number})
            assert yard.jobs.wait(jobs[-1], 60).status_code == StatusCode.SUCCEEDED

    def schedule(self, count):
        options = {"timezone": "Europe/Lisbon", "start": datetime.now(UTC) + timedelta(days=1)}
        for number in range(count):
            rule = f"FREQ=WEEKLY;BYDAY=MO,FR;BYHOUR={number % 24}"
            self.yard.schedules.set(f"s{number}", rule, job="echo", **options)
        self.yard.schedules.list()

    def fire(self, count):
        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2 + count // 50)
        run = {"flow": "nothing", "target": "g", "start": due}
        for number in range(count):
            self.yard.schedules.set(f"due{number}", "FREQ=DAILY", **run)
        assert datetime.now(UTC) < due
        return self.last_of(count, "operationtype = 10", due)

    def call_back(self, count):
        receiver = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Receiver))
        Thread(target=receiver.serve_forever).start()
        self.callback(receiver.shutdown)
        self.yard.access.allow_callback_host("127.0.0.1")
        began, url = datetime.now(UTC), f"http://127.0.0.1:{receiver.server_port}"
        for _ in range(count):
            submit_with_callback(self.yard, url, {"flow": "nothing", "target": "g"})
        return self.last_of(count, "name = 'Callback'", began)

    def last_of(self, count, which, began):
        """Seconds until that many such jobs have succeeded."""
        which += f" AND statuscode = 30 AND completedon > '{began}'"
        self.until(lambda: self.count(which) == count)
        [last] = self.sql(f"SELECT max(completedon) FROM bench.asyncoperation WHERE {which}")
        return (last - began).total_seconds()

    def purge(self, which, waiting=0):
        self.yard.jobs.enqueue_many([{"name": "unserved"}] * waiting)
        took = self.since(datetime.now(UTC), [purge := self.yard.jobs.bulk_delete(which)])
        assert self.yard.jobs.get(purge).output["deleted"] >= (waiting or 1000)
        return took

    def tend(self, groups):
        names = [f"g{number}" for number in range(groups)]
        for name in names:
            self.yard.groups.create(name)
        self.yard.runs.submit_many([{"flow": "nothing", "target": name} for name in names])
        self.until(lambda: not self.sql("SELECT count(*) FROM bench.outbox")[0])
        time.sleep(1)
        schedulers = [psutil.Process(it.pid).children()[0] for it in self._processes[:WORKERS]]
        before = sum(sum(it.cpu_times()[:2]) for it in schedulers)
        time.sleep(2)
        return sum(sum(it.cpu_times()[:2]) for it in schedulers) - before


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


def _large_data():
    return {"rows": [{"number": n, "text": f"Invoice {n:070}"} for n in range(1000)]}


def measure(urls, scale):
    times = {}
    for part in (_Wide.on_threads, _Wide.in_processes, _Wide.at_a_distance):
        with _Wide(urls) as system:
            times |= part(system, scale)
    return {name: 1000 * it for name, it in times.items()}
