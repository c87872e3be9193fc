"""Jobs, parent flows, schedules and events, on two schedulers that load this module's app."""

import time
from datetime import UTC, datetime, timedelta

import psutil

from benchmarks.installation import Installation
from benchmarks.measures import seconds
from benchmarks.system import WORKERS
from runyard import App, Client, StatusCode

app = App()


@app.job
def echo(ctx, rows=()):
    return len(rows)


@app.job(concurrency=4)
def capped(ctx):
    pass


@app.job
def failing(ctx):
    raise ConnectionError(ctx.id)


@app.job
def brief(ctx):
    time.sleep(0.02)


@app.job
def diligent(ctx):
    for step in range(5):
        ctx.log.info("At step %d.", step)
        ctx.progress("Working", done=step, total=5)
        ctx.checkpoint(step)


@app.workflow
def one_by_one(ctx, count):
    ctx.wait([ctx.submit("nothing", target="g") for _ in range(count)])


@app.workflow
def all_at_once(ctx, count):
    ctx.wait(ctx.submit_many([{"flow": "nothing", "target": "g"}] * count))


@app.workflow
def in_turn(ctx, count):
    for _ in range(count):
        ctx.wait(ctx.enqueue("brief"))


@app.workflow
def stuck(ctx, count):
    ctx.submit_many([{"flow": "nothing", "target": "empty"}] * count)
    ctx.wait(ctx.enqueue_many([{"name": "unserved"}] * count))


for name, mode in {"check": "sync", "notify": "async", "index": "async"}.items():
    app.step("Create", entity="invoice", mode=mode, name=name)(lambda ctx, event: None)


class _Wide(Installation):
    def figures(self, scale):
        options = ["--app=benchmarks.wide.jobs", "--concurrency=16", "--pool=threads"]
        for _ in range(WORKERS):
            self.start("scheduler", *options)
        self.start("agent", "--app=benchmarks.flows", "--group=g", "--slots=32", "--pool=threads")
        self.until(lambda: self.log().count("running") == WORKERS and "Serving" in self.log())
        self.yard.groups.create("empty")
        self.parent("one_by_one", 1)
        return {
            "200 jobs with one token": self.drain(200 * scale, tokens=1),
            "1,000 jobs, two to a token": self.drain(1000 * scale, tokens=500 * scale),
            "20 jobs with 100 KB of data": self.drain(20 * scale, data=_large_data()),
            "30 jobs that log, report and checkpoint 5 times": self.drain(30 * scale, "diligent"),
            "300 jobs under a cap of 4": self.drain(300 * scale, "capped"),
            "200 jobs that fail": self.drain(200 * scale, "failing", ends=StatusCode.FAILED),
            "A parent of 30 runs, submitted one by one": self.parent("one_by_one", 30 * scale),
            "A parent of 500 runs, submitted at once": self.parent("all_at_once", 500 * scale),
            "A parent that waits for 3 jobs of 20 ms in turn": self.parent("in_turn", 3 * scale),
            "Canceling a parent of 200 runs and 200 jobs": self.cancel(200 * scale),
            "30 events with three steps": seconds(self.publish, 30 * scale),
            "Setting and listing 10 schedules": seconds(self.schedule, 10 * scale),
            "A bulk delete of those 2,000 jobs": self.purge("statecode eq 3"),
            "A bulk delete of 300 waiting jobs": self.purge("statecode eq 0", 300 * scale),
            "The schedulers' CPU in 2 s, while 100 groups have a queue": self.tend(100 * scale),
        }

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


def _large_data():
    return {"rows": [{"number": n, "text": f"Invoice {n:070}"} for n in range(1000)]}


def measure(urls, scale):
    with _Wide(urls) as system:
        return {name: 1000 * it for name, it in system.figures(scale).items()}
