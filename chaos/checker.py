"""Proves the guarantees from the ledger and the stores. Each check yields what breaks one."""

from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise

import psutil

from chaos import ledger
from chaos.users import SIGNED_IN, Operator
from chaos.work import GROUP
from chaos.world import LEASE_SECONDS, MARK, POOLS, SLOTS, STRANDED
from runyard.queues.index import Index

# The last of them stops the fleet.
CHECKS = (
    *("faults_struck", "nothing_lost", "nothing_twice", "slots_and_sessions", "tokens"),
    *("redis_equals_postgres", "slots_free", "no_crashes", "no_orphans"),
)
_UNFINISHED = """
    SELECT (SELECT count(*) FROM run WHERE completed_on IS NULL AND requires = '{}')
        + (SELECT count(*) FROM asyncoperation WHERE statecode < 3 AND seriesid IS NULL)
"""
_PAUSED = """
    SELECT asyncoperationid FROM asyncoperation
    WHERE statecode = 1 AND postponeuntil IS NULL AND awaiting IS NULL AND errorcode IS NULL
"""
_ITEMS = """
    SELECT id::text, flow, state, attempt, error_code FROM run WHERE requires = '{}'
    UNION ALL
    SELECT asyncoperationid::text, handler, CASE statuscode
        WHEN 30 THEN 'succeeded' WHEN 31 THEN 'failed' WHEN 32 THEN 'canceled'
        ELSE statuscode::text END, attempt, 'job error ' || errorcode
    FROM asyncoperation WHERE handler IN ('job', 'family')
"""
_HALF_ENDED = "SELECT id FROM run WHERE (state IN ('queued', 'running')) <> (completed_on IS NULL)"
_JOB_STATES = {30: "succeeded", 31: "failed", 32: "canceled"}


def settle(world, patience):
    """Stop the users, and wait for as long as what is left gets less within `patience` seconds."""
    world.stop(*world.producers, world.operator)

    def left():
        for (job_id,) in world.sql(_PAUSED):
            world.yard.jobs.resume(job_id)
        world.rest(0.2)
        return world.sql(_UNFINISHED)[0][0]

    while (before := left()) and world.until(lambda: left() < before, patience):
        pass


class Checker:
    def __init__(self, world):
        self._world, self._lines = world, defaultdict(list)
        with world.ledger.open("rb") as file:
            for line in ledger.read(file):
                self._lines[line.what].append(line)
        self._items = {row.id: row for row in world.sql(_ITEMS)}
        self._starts = self._lines["start"]
        last_seen = {(it.id, it.attempt): it.at for it in self._lines["alive"] + self._lines["end"]}
        for start in self._starts:
            start.until = max(start.at, last_seen.get((start.id, start.attempt), 0))
        self._freezes = defaultdict(list)
        for freeze, thaw in zip(self._lines["freeze"], self._lines["thaw"], strict=True):
            # A short one costs no lease, and so excuses nothing.
            for pid in freeze.pids if thaw.at - freeze.at > LEASE_SECONDS / 2 else ():
                self._freezes[pid].append((freeze.at, thaw.at))

    def violations(self, names):
        return [(name, problem) for name in names for problem in getattr(self, name)()]

    def ends(self):
        return Counter(
            f"failed ({it.error_code})" if it.state == "failed" else it.state
            for it in self._items.values()
        )

    def nothing_lost(self):
        """Each item has one final state, and the ledger has a reason for it."""
        deleted, ended = self._ids("deleting"), self._ids("end")
        called_off = self._ids("canceling") | deleted
        for id in self._ids("accepted") - deleted - self._items.keys():
            yield f"{id} was accepted, and is missing"
        for (id,) in self._world.sql(_HALF_ENDED):
            yield f"{id} has only one of a final state and a time of its end"
        children = dict(self._world.sql("SELECT parent_id::text, count(*) FROM run GROUP BY 1"))
        for id, flow, state, attempt, _ in self._items.values():
            if state == "succeeded":
                done = children.get(id) == 5 if flow == "family" else id in ended
                sound = done or flow == "detach"
            else:
                sound = {"failed": attempt > 0, "canceled": id in called_off}.get(state)
            if not sound:
                yield f"{id} ({flow}) is {state}, and nothing accounts for that"
        for line in self._lines["saw"]:
            now = line.id in self._items and self._items[line.id].state
            if now != _JOB_STATES.get(line.state, line.state) and line.id not in deleted:
                yield f"{line.id} was {line.state}, and is now {now or 'missing'}"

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
        order = {line.id: place for place, line in enumerate(self._lines["accepted"])}
        known = (it for it in jobs if it.id in order and not it.token.startswith("shared"))
        for one, next_one in pairwise(sorted(known, key=lambda it: (it.token, it.at))):
            if one.token == next_one.token and order[one.id] > order[next_one.id]:
                yield f"{one.id} started before {next_one.id}, with the token {one.token}"

    def redis_equals_postgres(self):
        """Runs that no machine can take have been waiting, and been moved, all along."""
        world, index = self._world, Index(self._world.yard.stores, GROUP)
        queued = world.sql("SELECT id::text FROM run WHERE state = 'queued' ORDER BY place")
        if len(stored := [id for (id,) in queued]) != STRANDED:
            yield f"Postgres has {len(stored)} queued, and not the {STRANDED} that cannot start"
        # The operator may have been stopped between its writes, which leaves one to the relay.
        if not world.until(lambda: index.queued_ids(None, None) == stored, 15):
            yield f"Redis has queued {index.queued_ids(None, None)[:9]}, and Postgres {stored[:9]}"
        if not world.until(
            lambda: not world.yard.stores.redis.client.exists(f"{index.prefix}usage"), 15
        ):
            yield "Redis still counts runs against a limit"

    def slots_free(self):
        runs, gate = self._world.yard.runs, self._world.folder / "gate"
        row = {"flow": "occupy", "target": GROUP, "inputs": {"until": gate}}
        attended = row | {"mode": "attended", "run_as": SIGNED_IN}
        runs.submit_many(([row] * (SLOTS - 1) + [attended]) * len(POOLS))
        occupied = partial(runs.list, flow="occupy", state="running")
        if not self._world.until(lambda: len(occupied()) == SLOTS * len(POOLS), 30):
            yield f"only {len(occupied())} of {SLOTS * len(POOLS)} slots are free"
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

    def no_crashes(self):
        """A service is restarted whatever has ended it, which would hide a bug."""
        world = self._world
        for service in world.services:
            is_worker = service in (*world.agents, *world.schedulers)
            # Celery logs a traceback for each lost connection.
            if ("thread failed" if is_worker else "Traceback") in service.log.read_text():
                yield f"see {service.log}"

    def faults_struck(self):
        yield from (f"there was no sign of {line.sign}" for line in self._lines["missed"])

    def all_was_tried(self):
        """The other checks would pass, too, if nothing had put them to the test."""
        runs = [it for it in self._starts if it.kind != "job" and it.user != SIGNED_IN]
        tried = {line.action for line in self._lines["did"]}
        tried |= {it.flow for it in self._items.values() if it.state == "succeeded"}
        wanted = (*Operator.ON_RUNS, *Operator.ON_JOBS, "once", "again", "detach", "job", "family")
        signs = {name: name in tried for name in wanted} | {
            "full machine": any(_crowds(runs, lambda it: it.machine, SLOTS - 2)),
            "attended run": any(it.user == SIGNED_IN for it in self._starts),
            "job with a token": any(it.kind == "job" and it.token for it in self._starts),
            "retry": any(it.attempt > 1 for it in runs),
        }
        yield from (f"there was no {name}" for name, seen in signs.items() if not seen)

    def _ids(self, what):
        return {line.id for line in self._lines[what]}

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
