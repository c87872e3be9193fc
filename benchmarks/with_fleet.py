"""How busy the slots of 1,000 machines are kept, with flows of one second."""

from benchmarks.system import WORKERS
from benchmarks.with_runyard import Runyard

_MACHINES, _SLOTS, _SECONDS = 1000, 4, 15
# Only a flow's own second counts as busy, in a window that leaves out the start and the end.
_BUSY = f"""
    SELECT sum(date_part('epoch', upper(busy) - lower(busy))) / {_SECONDS - 5}
    FROM (SELECT min(started_on) AS first FROM bench.run) AS began, bench.run, LATERAL (
        SELECT tstzrange(started_on, started_on + '1 s')
            * tstzrange(first + '3 s', first + '{_SECONDS - 2} s') AS busy
    ) AS within
"""


class _Fleet(Runyard):
    def busy_slots(self):
        yard = self.yard
        options = [f"--simulate={_MACHINES // WORKERS}", f"--slots={_SLOTS}", "--pool=threads"]
        for number in range(WORKERS):
            self.start("agent", "--group=g", f"--name=m{number}", *options)
        self.until(lambda: len(yard.machines.list()) == _MACHINES)
        run = {"flow": "simulate", "inputs": {"seconds": 1}, "target": "g"}
        for _ in range(_SLOTS * _SECONDS):
            yard.runs.submit_many(run | {"run_as": next(self.user_names)} for _ in range(_MACHINES))
        self.release()
        self.until(lambda: not yard.runs.queue("g", limit=1))
        assert not self.sql("SELECT count(*) FROM bench.run WHERE state <> 'succeeded'")[0]
        return self.sql(_BUSY)[0]


def measure(urls):
    with _Fleet(urls) as fleet:
        return {"Slots busy on 1,000 machines, %": 100 * fleet.busy_slots() / _MACHINES / _SLOTS}
