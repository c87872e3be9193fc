"""An installation for one test: a namespace, a client, and the services that the test starts."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

from runyard import Client
from runyard.fleet import membership
from runyard.handlers.handler import Handler, Step
from runyard.settings import Settings
from runyard.slots.attempt import Result
from runyard.slots.lease import Lease
from runyard.stores.connect import Stores
from runyard.stores.migrate import migrate
from runyard_scheduler.job_timers import JobTimers
from runyard_scheduler.source import JobSource
from runyard_scheduler.timers import Timers
from runyard_worker.source import RunSource
from support.waiting import PATIENCE, until

FLOWS = str(Path(__file__).with_name("flows.py"))
HANDLERS = str(Path(__file__).with_name("handlers.py"))
RUNYARD = [sys.executable, "-m", "runyard_cli"]


class Site(ExitStack):
    def __init__(self, urls, folder, **settings):
        super().__init__()
        self.folder = folder
        self.settings = Settings(
            **urls.model_dump(), namespace=f"t{uuid4().hex[:12]}", home=folder / "home", **settings
        )
        migrate(self.settings)
        self.yard = self.client()
        self.stores = Stores(self.settings)
        self.callback(self.stores.close)
        self.timers = Timers(self.stores)
        self.job_timers = JobTimers(self.stores)

    def client(self, **changes):
        given = self.settings.model_dump(include={"database_url", "redis_url", "namespace"})
        return self.enter_context(Client(**given | changes))

    def environment(self, **changes):
        return os.environ | self.settings.model_copy(update=changes).environment()

    def start(self, *arguments, **settings):
        log = self.folder / f"{arguments[0]}-{uuid4().hex[:6]}.log"
        service = Service([*RUNYARD, *arguments], self.environment(**settings), log)
        self.callback(service.close)
        return service

    def scheduler(self, *options, **settings):
        return self.start("scheduler", *options, **settings)

    def job_worker(self, *options, app=HANDLERS, pool="threads", **settings):
        return self.scheduler("-A", app, "--pool", pool, *options, **settings)

    def job_puppet(self, slots=1, steps=None, **declarations):
        return JobPuppet(self, slots, declarations or {"work": {}}, steps or {})

    def wait_job(self, job):
        return self.yard.jobs.wait(job, PATIENCE)

    def job_in(self, status, job):
        return until(lambda: (now := self.yard.jobs.get(job)).status_code == status and now)

    def agent(
        self, name="m1", *options, group="g", pool="threads", wait=True, app=FLOWS, **settings
    ):
        arguments = ["-A", app, "--name", name, "--group", group, "--pool", pool, *options]
        service = self.start("agent", *arguments, **settings)
        return service.said("Serving") if wait else service

    def puppet(self, name="m1", group="g", **options):
        return Puppet(self, name, group, **options)

    def submit(self, flow="simulate", inputs=None, target="g", **options):
        return self.yard.runs.submit(flow, inputs, target=target, **options)

    def wait(self, run):
        return self.yard.runs.wait(run, PATIENCE)

    def running(self, run):
        return until(lambda: (now := self.yard.runs.get(run)).state == "running" and now)

    def sql(self, statement):
        with self.stores.postgres.transaction() as connection:
            connection.exec_driver_sql(f"SET LOCAL search_path = {self.settings.namespace}")
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def everything_stored(self):
        """Every row and every key of this namespace, as text."""
        namespace, client = self.settings.namespace, self.stores.redis.client
        tables = self.sql(f"SELECT tablename FROM pg_tables WHERE schemaname = '{namespace}'")
        parts = [self.sql(f'SELECT * FROM "{name}"') for (name,) in tables]
        readers = {"hash": "HGETALL", "set": "SMEMBERS", "zset": "ZRANGE", "list": "LRANGE"}
        for key in client.keys(f"{namespace}*"):
            command = readers.get(client.type(key), "GET")
            whole = (0, -1) * command.endswith("RANGE")
            parts += [key, client.execute_command(command, key, *whole, NEVER_DECODE=[])]
        return repr(parts)

    def forget_redis(self):
        """What a flush does, to this namespace alone."""
        client = self.stores.redis.client
        client.delete("-", *client.keys(f"{self.settings.namespace}:{{*"))


class Service:
    """A real process of the `runyard` command."""

    def __init__(self, command, environment, log, **options):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text()

    def said(self, text):
        until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output
        return self

    def signal(self, signum=signal.SIGTERM):
        self.process.send_signal(signum)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait(self):
        return self.process.wait(PATIENCE)

    def close(self):
        self.kill()
        print(f"--- {self._log.name}\n{self.output}")


class Puppet:
    """An agent's real dealings with both stores, a turn at a time, and with nothing executed."""

    def __init__(self, site, name, group, slots=1, labels=(), flows=("simulate",), **declaring):
        declared = {flow: {"timeout": None, "retries": 0} | declaring for flow in flows}
        offer = membership.Registration([name], group, slots, sorted(labels), declared)
        self.lease = Lease(600)
        membership.join(site.stores, self.lease, offer)
        self.source = RunSource(site.stores, self.lease, offer)
        self.running = {}
        self.started = []
        self.turn()

    def turn(self, ended=()):
        """Returns the ids of the runs that it has started."""
        attempts = self.source.turn(list(ended))
        self.running |= {attempt.id: attempt for attempt in attempts}
        self.started += [attempt.id for attempt in attempts]
        return [attempt.id for attempt in attempts]

    def finish(self, run, result=None):
        attempt = self.running.pop(str(getattr(run, "id", run)))
        attempt.finish(result or Result("succeeded"))
        return self.turn([attempt])

    def work_off(self):
        """Finish runs, one at a time, until no more start. Returns all that it ever started."""
        while self.running or self.turn():
            self.finish(next(iter(self.running)))
        return self.started


class JobPuppet(Puppet):
    """The same for a job worker. Each declaration is a handler's name and its options."""

    def __init__(self, site, slots, declarations, steps):
        handlers = {
            name: Handler(lambda ctx: None, name, **it) for name, it in declarations.items()
        }
        for name, about in steps.items():
            handlers[name] = Step(lambda ctx, event: None, *about, "async", 1, name=name)
        self.lease = Lease(600)
        self.source = JobSource(site.stores, self.lease, handlers, slots)
        self.running = {}
        self.started = []
        self.turn()

    def turn(self, ended=()):
        self.source.hear("0")
        return super().turn(ended)


def ids(*runs):
    return [str(run.id) for run in runs]
