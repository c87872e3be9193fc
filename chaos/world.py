"""One installation and its users. A process that ends is started again, as by systemd."""

import os
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import psutil

from chaos import ledger
from chaos.users import SIGNED_IN
from chaos.work import GROUP
from runyard import Client
from runyard.settings import Settings
from runyard.stores.migrate import migrate
from runyard_cli.embedded.stack import running_stack
from tests.support.proxy import Proxy

LEASE_SECONDS, SLOTS = 4, 5
# So many runs ask for a label that no machine has, and stay queued through every fault.
STRANDED = 5
# Every descendant of a service has this variable, by which an orphan is known.
MARK = "CHAOS_WORLD"
POOLS = {"m1": "threads", "m2": "threads", "m3": "processes"}


class Service:
    """It reaches each store through a proxy of its own."""

    def __init__(self, world, name, *arguments):
        self.name, self.process = name, None
        self.variables = {MARK: str(world.folder)}
        self.postgres = world.enter_context(Proxy(world.stack.postgres.url))
        self.redis = world.enter_context(Proxy(world.stack.redis.url))
        self._arguments, self.log, self.lives = arguments, world.folder / f"{name}.log", 0
        links = {"database_url": self.postgres.url, "redis_url": self.redis.url}
        self._settings = world.settings.model_copy(update=links)

    def start(self):
        self.lives += 1
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", *(it.format(life=self.lives) for it in self._arguments)],
                env=os.environ | self._settings.environment() | self.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def family(self):
        with suppress(psutil.Error):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def kill(self):
        if process := self.process:
            with suppress(psutil.Error):
                process.kill()


class World(ExitStack):
    def __init__(self, folder, seed, rate):
        super().__init__()
        self.folder, self.ledger = folder, folder / "ledger"
        self.counts, self.ready_pids, self.latest_start = Counter(), set(), defaultdict(float)
        self.halted_runs = []
        self._seed, self._rate, self._kept, self._keeping = seed, rate, [], threading.Lock()

    def open(self):
        self.ledger.touch()
        self._tail = self.enter_context(self.ledger.open("rb"))
        self.stack = self.enter_context(running_stack(self.folder / "stores"))
        os.environ[ledger.VARIABLE] = str(self.ledger)
        urls = self.stack.urls.model_dump()
        self.settings = Settings(**urls, lease_seconds=LEASE_SECONDS, stop_grace_seconds=1)
        migrate(self.settings)
        self.yard = self.enter_context(Client(**urls))
        # Crashes of its slots are no reason to take a machine out of this fleet.
        self.yard.groups.create(GROUP, quarantine_after=None)
        self.yard.groups.set_limit(GROUP, "retryable", 6, ["again"])

        service, app = ["runyard_cli"], "--app=chaos.work"
        machine = [app, f"--group={GROUP}", f"--slots={SLOTS}", f"--signed-in={SIGNED_IN}"]
        self.agents = [
            Service(self, name, *service, "agent", f"--name={name}", f"--pool={pool}", *machine)
            for name, pool in POOLS.items()
        ]
        self.schedulers = [
            Service(self, f"scheduler-{pool}", *service, "scheduler", app, f"--pool={pool}")
            for pool in ("threads", "processes")
        ]
        self.producers = [self._user("producer", n, self._rate / 2) for n in (1, 2)]
        self.operator = self._user("operator", 1, 4)
        self.services = [*self.agents, *self.schedulers, *self.producers, self.operator]
        self.callback(self.stop, *self.services)
        self._closed = threading.Event()
        self.callback(self._closed.set)
        threading.Thread(target=self._supervise, daemon=True).start()

    def start(self):
        self._kept += [*self.agents, *self.schedulers]
        assert self.until(lambda: sum(it.ready for it in self.yard.machines.list()) == len(POOLS))
        stranded = {"flow": "once", "target": GROUP, "requires": "absent"}
        self.yard.runs.submit_many([stranded] * STRANDED)
        self._kept += [*self.producers, self.operator]
        assert self.until(lambda: len(self.ready_pids) == 3 and self.latest_start["job"])

    def stop(self, *services):
        with self._keeping:
            self._kept = [it for it in self._kept if it not in services]
        for service in services:
            service.kill()
            if service.process:
                service.process.wait()

    def until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while True:
            self._follow_ledger()
            if (value := condition()) or time.monotonic() > deadline:
                return value
            time.sleep(0.02)

    def rest(self, seconds):
        self.until(lambda: False, seconds)

    def sql(self, statement):
        with self.yard.stores.postgres.transaction() as connection:
            connection.exec_driver_sql("SET LOCAL search_path = runyard")
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def _user(self, role, number, rate):
        seed = f"{self._seed} {role} {number} {{life}}"
        return Service(self, f"{role}{number}", "chaos.users", role, seed, str(rate))

    def _follow_ledger(self):
        for line in ledger.read(self._tail):
            self.counts[line.what] += 1
            if line.what == "ready":
                self.ready_pids.add(line.pid)
            elif line.what == "halting":
                self.halted_runs = line.ids
            elif line.what == "start":
                for key in ("job", line.pid) if line.kind == "job" else ("run", line.machine):
                    self.latest_start[key] = line.at

    def _supervise(self):
        while not self._closed.wait(0.05):
            with self._keeping:
                for service in self._kept:
                    if not service.process or service.process.poll() is not None:
                        service.start()
