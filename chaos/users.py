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
from runyard.runs import submit

SIGNED_IN = "ana"
# On these, a producer sends itself the other between its write to Postgres and that to Redis.
BETWEEN_WRITES = {signal.SIGUSR1: signal.SIGKILL, signal.SIGUSR2: signal.SIGSTOP}
_USERS = [None, None, *(f"user{number}" for number in range(6))]


class Producer:
    def __init__(self, yard, chance):
        self._yard, self._chance, self._armed = yard, chance, None
        tell_redis = submit._enqueue

        def after_the_commit(*arguments):
            armed, self._armed = self._armed, None
            if armed:
                os.kill(os.getpid(), armed)
            tell_redis(*arguments)

        submit._enqueue = after_the_commit
        for signum in BETWEEN_WRITES:
            signal.signal(signum, lambda it, _: setattr(self, "_armed", BETWEEN_WRITES[it]))

    def step(self):
        """Returns how many items were accepted."""
        ways = [self._runs, self._runs_in_a_transaction, self._jobs, self._other]
        accepted = self._chance.choices(ways, [10, 2, 10, 1])[0]()
        for item in accepted:
            note("accepted", id=item.id, sequence=getattr(item, "sequence", None))
        return len(accepted)

    def _seconds(self):
        return self._chance.choices([0, 0.02, 0.5, 6], [900, 90, 9, 1])[0]

    def _runs(self, transaction=None):
        chance, rows = self._chance, []
        for _ in range(chance.choice([1, 1, 5, 40])):
            row = {"flow": "once", "inputs": {"seconds": self._seconds()}, "target": GROUP}
            row |= {"run_as": chance.choice(_USERS), "priority": chance.choice(["normal", "high"])}
            if chance.random() < 0.3:
                row |= {"flow": "again", "inputs": row["inputs"] | {"fail": chance.random() < 0.03}}
            if chance.random() < 0.05:
                row |= {"mode": "attended", "run_as": SIGNED_IN}
            rows.append(row)
        return self._yard.runs.submit_many(rows, transaction=transaction)

    def _runs_in_a_transaction(self):
        with self._yard.stores.postgres.transaction() as connection:
            return self._runs(connection)

    def _jobs(self):
        # The order of a token that producers share is that of their commits, which is not known.
        tokens = [None, None, "shared 1", "shared 2", *(f"{os.getpid()} {n}" for n in range(4))]
        return self._yard.jobs.enqueue_many(
            {
                "name": "job",
                "data": {"seconds": min(self._seconds(), 1 if token else 6), "token": token or ""},
                "dependency_token": token,
            }
            for token in self._chance.choices(tokens, k=self._chance.choice([1, 1, 5, 30]))
        )

    def _other(self):
        if self._chance.random() < 0.8:
            return [self._yard.jobs.enqueue("family")]
        return [self._yard.runs.submit("detach", target=GROUP)]


class Operator:
    def __init__(self, yard, chance):
        self._yard, self._chance = yard, chance

    def step(self):
        runs, jobs, chance = self._yard.runs, self._yard.jobs, self._chance
        if entries := runs.queue(GROUP, limit=20):
            actions = [runs.move_to_top, runs.undo_move_to_top, runs.cancel, self._raise]
            with suppress(InvalidState):
                chance.choice(actions)(chance.choice(entries).run)
        for run in runs.list(limit=20):
            if run.state.final:
                note("saw", id=run.id, state=run.state)
        recent = jobs.list("not (startswith(handler, 'runyard.'))", limit=50)
        if unfinished := [job for job in recent if not job.completed_on]:
            actions = [jobs.cancel, self._pause, self._postpone, self._delete]
            with suppress(InvalidState, NotFound):
                chance.choice(actions)(chance.choice(unfinished))
        return 1

    def _raise(self, run):
        self._yard.runs.set_priority(run, "high")

    def _pause(self, job):
        self._yard.jobs.pause(job)
        time.sleep(0.3)
        self._postpone(job)

    def _postpone(self, job):
        self._yard.jobs.update(job, postpone_until=datetime.now(UTC) + timedelta(seconds=0.3))

    def _delete(self, job):
        note("deleting", id=job.id)
        self._yard.jobs.delete(job)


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
