"""A producer or an operator, as a process: python -m chaos.users ROLE SEED ITEMS_A_SECOND"""

import os
import random
import signal
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from chaos.ledger import note
from chaos.work import GROUP
from runyard import Client, InvalidState, NotFound, Unavailable
from runyard.runs.placing import Placing

SIGNED_IN = "ana"
# On these, a producer sends itself the other between its write to Postgres and that to Redis.
BETWEEN_WRITES = {signal.SIGUSR1: signal.SIGKILL, signal.SIGUSR2: signal.SIGSTOP}
_USERS = [None, None, *(f"user{number}" for number in range(6))]
_LARGE = 40
_OWN_JOBS = "not (startswith(handler, 'runyard.'))"


class Producer:
    def __init__(self, yard, chance):
        self._yard, self._chance, self._armed = yard, chance, None
        tell_redis = Placing.put

        def between_writes(placing, requests, *rest):
            # A large batch, which is sure to hold runs of every sort.
            if self._armed and len(requests) == _LARGE:
                armed, self._armed = self._armed, None
                note("halting", ids=[it["id"] for it in requests])
                os.kill(os.getpid(), armed)
            tell_redis(placing, requests, *rest)

        Placing.put = between_writes
        for signum in BETWEEN_WRITES:
            signal.signal(signum, lambda it, _: setattr(self, "_armed", BETWEEN_WRITES[it]))

    def step(self):
        """Returns how many items were accepted."""
        [way] = self._chance.choices([self._runs, self._jobs, self._other], [12, 10, 1])
        if way != self._other and self._chance.random() < 0.15:
            with self._yard.stores.postgres.transaction() as connection:
                accepted = way(connection)
        else:
            accepted = way()
        for item in accepted:
            note("accepted", id=item.id)
        return len(accepted)

    def _seconds(self):
        return self._chance.choices([0, 0.02, 0.5, 6], [900, 90, 9, 1])[0]

    def _runs(self, transaction=None):
        chance, rows = self._chance, []
        for _ in range(chance.choice([1, 1, 5, _LARGE])):
            row = {"flow": "once", "inputs": {"seconds": self._seconds()}, "target": GROUP}
            row |= {"run_as": chance.choice(_USERS), "priority": chance.choice(["normal", "high"])}
            if chance.random() < 0.3:
                row |= {"flow": "again", "inputs": row["inputs"] | {"fail": chance.random() < 0.03}}
            if chance.random() < 0.05:
                row |= {"mode": "attended", "run_as": SIGNED_IN}
            rows.append(row)
        return self._yard.runs.submit_many(rows, transaction=transaction)

    def _jobs(self, transaction=None):
        # The order of a token that producers share is that of their commits, which is not known.
        tokens = [None, None, "shared 1", "shared 2", *(f"{os.getpid()} {n}" for n in range(4))]
        rows = [
            {
                "name": "job",
                "data": {"seconds": min(self._seconds(), 1 if token else 6), "token": token or ""},
                "dependency_token": token,
            }
            for token in self._chance.choices(tokens, k=self._chance.choice([1, 1, 5, 30]))
        ]
        return self._yard.jobs.enqueue_many(rows, transaction=transaction)

    def _other(self):
        if self._chance.random() < 0.8:
            return [self._yard.jobs.enqueue("family")]
        return [self._yard.runs.submit("detach", target=GROUP)]


class Operator:
    ON_RUNS = ("move_to_top", "undo_move_to_top", "raise_priority", "cancel_run")
    ON_JOBS = ("cancel_job", "pause", "postpone", "delete")

    def __init__(self, yard, chance):
        self._runs, self._jobs, self._chance = yard.runs, yard.jobs, chance
        self.move_to_top, self.undo_move_to_top = yard.runs.move_to_top, yard.runs.undo_move_to_top

    def step(self):
        action = self._chance.choice(self.ON_RUNS)
        queue = [entry.run for entry in self._runs.queue(GROUP, limit=20)]
        # The stranded runs must be there at the end, for the stores to be compared by.
        self._act(action, [run for run in queue if not (run.requires and action == "cancel_run")])
        for run in self._runs.list(limit=20):
            if run.state.final:
                note("saw", id=run.id, state=run.state)
        action = self._chance.choice(self.ON_JOBS)
        recent = self._jobs.list(_OWN_JOBS, limit=50)
        # Few are in progress at any time, and only those can be paused.
        if action == "pause" or self._chance.random() < 0.3:
            self._act(action, self._jobs.list(f"statecode eq 2 and {_OWN_JOBS}", limit=20))
        else:
            self._act(action, [it for it in recent if not it.completed_on])
        for job in recent:
            if job.completed_on:
                note("saw", id=job.id, state=job.status_code)
        return 1

    def raise_priority(self, run):
        self._runs.set_priority(run, "high")

    def cancel_run(self, run):
        note("canceling", id=run.id)
        self._runs.cancel(run)

    def cancel_job(self, job):
        note("canceling", id=job.id)
        self._jobs.cancel(job)

    def pause(self, job):
        self._jobs.pause(job)
        time.sleep(0.3)
        with suppress(InvalidState):  # It may have ended instead.
            self.postpone(job)

    def postpone(self, job):
        self._jobs.update(job, postpone_until=datetime.now(UTC) + timedelta(seconds=0.3))

    def delete(self, job):
        note("deleting", id=job.id)
        self._jobs.delete(job)

    def _act(self, action, candidates):
        if candidates:
            with suppress(InvalidState, NotFound):
                getattr(self, action)(self._chance.choice(candidates))
                note("did", action=action)


def main(role, seed, rate):
    user = {"producer": Producer, "operator": Operator}[role](Client(), random.Random(seed))
    note("ready")
    due = time.monotonic()
    while True:
        try:
            due = max(due, time.monotonic() - 1) + user.step() / float(rate)
        except Unavailable:
            due = time.monotonic() + 0.1
        time.sleep(max(0, due - time.monotonic()))


if __name__ == "__main__":
    main(*sys.argv[1:])
