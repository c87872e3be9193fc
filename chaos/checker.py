"""Proves the guarantees from the ledger and the stores. Each check yields what breaks one."""

from collections import Counter, defaultdict
from itertools import pairwise

import psutil

from chaos import ledger
from chaos.users import SIGNED_IN
from chaos.work import GROUP
from chaos.world import LEASE_SECONDS, MARK, POOLS, SLOTS
from runyard.queues.index import Index

_UNFINISHED = """
    SELECT (SELECT count(*) FROM run WHERE completed_on IS NULL AND requires = '{}')
        + (SELECT count(*) FROM asyncoperation WHERE statecode < 3 AND seriesid IS NULL)
"""
_PAUSED = """
    SELECT asyncoperationid FROM asyncoperation
    WHERE statecode = 1 AND postponeuntil IS NULL AND awaiting IS NULL AND errorcode IS NULL
"""


def settle(world):
    """Stop the users, and wait for as long as what is left gets less."""
    world.stop(*world.producers, world.operator)

    def left():
        for (job_id,) in world.sql(_PAUSED):
            world.yard.jobs.resume(job_id)
        world.rest(0.2)
        return world.sql(_UNFINISHED)[0][0]

    while (before := left()) and world.until(lambda: left() < before, 5 * LEASE_SECONDS):
        pass


class Checker:
    def __init__(self, world):
        self._world, self._lines = world, defaultdict(list)
        with world.ledger.open("rb") as file:
            for line in ledger.read(file):
                self._lines[line.what].append(line)
        self._runs = dict(world.sql("SELECT id::text, state FROM run"))
        self._jobs = dict(
            world.sql("SELECT asyncoperationid::text, statuscode FROM asyncoperation")
        )
        self._starts = self._lines["start"]
        last_seen = {(it.id, it.attempt): it.at for it in self._lines["alive"] + self._lines["end"]}
        for start in self._starts:
            start.until = max(start.at, last_seen.get((start.id, start.attempt), 0))
        self._freezes = defaultdict(list)
        for freeze, thaw in zip(self._lines["freeze"], self._lines["thaw"], strict=True):
            # A short one costs no lease, and so excuses nothing.
            for pid in freeze.pids if thaw.at - freeze.at > LEASE_SECONDS / 2 else ():
                self._freezes[pid].append((freeze.at, thaw.at))

    def violations(self):
        checks = (self.nothing_lost, self.nothing_twice, self.slots_and_sessions, self.tokens)
        for check in (*checks, self.redis_equals_postgres, self.slots_free, self.no_orphans):
            for problem in check():
                yield check.__name__, problem

    def nothing_lost(self):
        deleted = {line.id for line in self._lines["deleting"]}
        ended = {line.id for line in self._lines["end"]}
        for id in {line.id for line in self._lines["accepted"]} - deleted:
            state = self._runs.get(id, self._jobs.get(id, "missing"))
            if state not in ("succeeded", "failed", "canceled", 30, 31, 32):
                yield f"{id} was accepted, and is {state}"
        noting = "SELECT id::text, state FROM run WHERE flow <> 'detach' AND requires = '{}'"
        for id, state in self._world.sql(noting):
            if state in ("queued", "running") or (state == "succeeded" and id not in ended):
                yield f"{id} is {state}, and the ledger has no end of it"
        for line in self._lines["saw"]:
            if self._runs.get(line.id) != line.state:
                yield f"{line.id} was {line.state}, and is now {self._runs.get(line.id)}"

    def nothing_twice(self):
        once = [it for it in self._starts if it.kind == "once"]
        starts = Counter(it.id for it in once) + Counter(it.child_of for it in once if it.child_of)
        starts += Counter((it.id, it.attempt) for it in self._starts)
        yield from (f"{it} started {times} times" for it, times in starts.items() if times > 1)
        yield from _crowds(self._unfrozen(), lambda it: it.id, 1)

    def slots_and_sessions(self):
        runs = [it for it in self._starts if it.kind != "job"]
        yield from _crowds(runs, lambda it: it.user != SIGNED_IN and it.machine, SLOTS - 1)
        yield from _crowds(runs, lambda it: it.user and (it.machine, it.user), 1)

    def tokens(self):
        jobs = [it for it in self._unfrozen() if it.kind == "job" and it.token]
        yield from _crowds(jobs, lambda it: it.token, 1)
        order = {line.id: line.sequence for line in self._lines["accepted"]}
        known = (it for it in jobs if it.id in order and not it.token.startswith("shared"))
        for one, next_one in pairwise(sorted(known, key=lambda it: (it.token, it.at))):
            if one.token == next_one.token and order[one.id] > order[next_one.id]:
                yield f"{one.id} started before {next_one.id}, with the token {one.token}"

    def redis_equals_postgres(self):
        """Runs that no machine can take have been waiting, and been moved, all along."""
        world, index = self._world, Index(self._world.yard.stores, GROUP)
        stored = world.sql("SELECT id::text FROM run WHERE state = 'queued' ORDER BY place")
        if (indexed := index.queued_ids(None, None)) != [id for (id,) in stored]:
            yield f"Redis has {len(indexed)} queued and Postgres {len(stored)}, or in another order"
        if not world.until(
            lambda: not world.yard.stores.redis.client.exists(f"{index.prefix}usage"), 15
        ):
            yield "Redis still counts runs against a limit"

    def slots_free(self):
        runs, gate = self._world.yard.runs, self._world.folder / "gate"
        row = {"flow": "occupy", "target": GROUP, "inputs": {"until": gate}}
        attended = row | {"mode": "attended", "run_as": SIGNED_IN}
        runs.submit_many(([row] * (SLOTS - 1) + [attended]) * len(POOLS))
        if not self._world.until(lambda: not runs.list(flow="occupy", state="queued"), 15):
            yield f"{len(runs.list(flow='occupy', state='queued'))} slots are not free"
        gate.touch()

    def no_orphans(self):
        def survivors():
            mark = str(self._world.folder)
            return [
                it.pid
                for it in psutil.process_iter(["environ"])
                if (it.info["environ"] or {}).get(MARK) == mark
            ]

        yield from (f"{line.pids} outlived their worker" for line in self._lines["orphans"])
        self._world.stop(*self._world.services)
        if not self._world.until(lambda: not survivors(), 10):
            yield f"{survivors()} outlived every worker"

    def _unfrozen(self):
        """A process that was frozen past its lease may wake after its successor has started."""
        return [
            it
            for it in self._starts
            if not any(a <= it.until and it.at <= b + 0.5 for a, b in self._freezes[it.pid])
        ]


def _crowds(starts, place_of, most):
    """The moments at which more than `most` were under way in one place."""
    present = defaultdict(list)
    for start in sorted(starts, key=lambda it: it.at):
        if place := place_of(start):
            present[place] = [*(it for it in present[place] if it.until > start.at), start]
            if len(present[place]) > most:
                yield f"{place} had at once: {[(it.id, it.attempt) for it in present[place]]}"
