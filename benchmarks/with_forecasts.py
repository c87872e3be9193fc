"""Forecasts on a simulated fleet, against what then happens."""

import random
from datetime import UTC, datetime
from statistics import median

from benchmarks.with_runyard import Runyard

# Each run takes from half to one and a half times its flow's mean.
_MEANS = {"short": 0.2, "medium": 0.6, "long": 1.5}


class _Fleet(Runyard):
    def errors(self):
        yard, chance = self.yard, random.Random(1)

        def submit(count, batch):
            flows = chance.choices(list(_MEANS), k=count)
            return yard.runs.submit_many(
                {
                    "flow": flow,
                    "inputs": {"seconds": _MEANS[flow] * chance.uniform(0.5, 1.5)},
                    "target": "g",
                    "batch": batch,
                    "priority": chance.choice(["normal", "normal", "high"]),
                    "run_as": chance.choice([None, *(f"user{n}" for n in range(10))]),
                }
                for flow in flows
            )

        self.start("agent", "--app=benchmarks.flows", "--group=g", "--simulate=20", "--slots=2")
        self.until(lambda: len(yard.machines.list()) == 20)
        yard.groups.set_limit("g", "scarce", 15, ["long"])
        self.release()
        submit(150, "history")
        yard.batches.wait("history")
        submit(1000, "measured")
        now = datetime.now(UTC)
        starts, end = yard.runs.forecasts("g", limit=1000), yard.batches.forecast("measured").at
        yard.batches.wait("measured")
        runs = yard.runs.list(batch="measured", limit=1000)

        def error(told, real):
            return 100 * abs((told - real) / (real - now))

        last = max(run.completed_on for run in runs)
        return {
            "Start forecast, median error, %": median(
                error(starts[run.id], run.started_on) for run in runs if run.id in starts
            ),
            "Batch forecast, error, %": error(end, last),
        }


def measure(urls):
    with _Fleet(urls) as fleet:
        return fleet.errors()
