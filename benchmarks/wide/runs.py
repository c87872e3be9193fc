"""Runs through real agents, on workloads that the drain does not have."""

import time
from itertools import batched
from random import Random

from benchmarks.installation import Installation
from benchmarks.measures import seconds
from benchmarks.system import WORKERS
from benchmarks.wide import delay

_LABELS = ["sap", "excel", "citrix", "scanner"]
_SIGNED_IN = ["ana", "bob", "eva"]
_100_KB = [{"invoice": f"{n:08}", "vendor": "v" * 65} for n in range(1000)]


class _Fleet(Installation):
    """Two agents of 16 slots, and a scheduler."""

    def __init__(self, urls, pool="threads"):
        super().__init__(urls)
        self.yard.groups.create("g", extended=True)
        self.yard.groups.update("g", quarantine_after=None)
        self.pool = pool

    def serve(self):
        self.start("scheduler", "--pool=threads")
        for number in range(WORKERS):
            self.start(
                "agent",
                *("--app=benchmarks.wide.flows", "--group=g", f"--name=m{number}", "--slots=16"),
                f"--pool={self.pool}",
                *(f"--label={it}" for it in _LABELS[number:]),
                *(f"--signed-in={it}" for it in _SIGNED_IN),
            )
        self.until(lambda: self.log().count("Serving") == WORKERS and "running" in self.log())

    def submit_all(self, runs, yard=None):
        for some in batched(runs, 1000, strict=False):
            (yard or self.yard).runs.submit_many({"target": "g"} | run for run in some)

    def work(self, runs, error=None):
        """Seconds from the first submit until the last end, with the runs all queued first."""
        self.yard.groups.set_maintenance("g", True)
        began = time.time()
        self.submit_all(runs)
        self.yard.groups.set_maintenance("g", False)
        self.until(lambda: not self.yard.runs.queue("g", limit=1))
        last, errors = self.sql(
            "SELECT max(completed_on), array_agg(DISTINCT error_code) FROM bench.run "
            f"WHERE enqueued_on >= to_timestamp({began})"
        )
        assert errors == [error], errors
        return last.timestamp() - began


def _mixed(count, flows):
    chance = Random(1)
    for _ in range(count):
        attended = chance.random() < 0.1
        yield {
            "flow": f"flow{chance.randrange(flows)}",
            "priority": chance.choice(["high", "normal", "normal"]),
            "mode": "attended" if attended else "unattended",
            "run_as": chance.choice(_SIGNED_IN) if attended else f"user{chance.randrange(300)}",
            "requires": chance.sample(_LABELS, chance.randrange(3)),
        }


def _of_flows(fleet, scale):
    def of(count, flow, error=None, **inputs):
        return fleet.work([{"flow": flow, "inputs": inputs}] * count, error)

    return {
        "2,000 plain runs": of(2000 * scale, "flow0"),
        "2,000 of 10 flows, in mixed priorities, modes and labels": fleet.work(
            _mixed(2000 * scale, 10 * scale)
        ),
        "100 with 100 KB of inputs and of output": of(100 * scale, "echo", rows=_100_KB),
        "500 that log 10 lines and their progress": of(500 * scale, "log", lines=10),
        "One that logs 10,000 lines": of(1, "log", lines=10_000 * scale),
        "500 that reject their work": of(500 * scale, "reject", "NoSuchVendor"),
        "200 that raise": of(200 * scale, "crash", "FlowError"),
        "200 that succeed when retried, up to 1 s later": of(200 * scale, "flaky"),
        "32 that time out after 0.1 s": of(32 * scale, "slow", "RunTimeout"),
        "500 async": of(500 * scale, "coroutine"),
        "100 that leave a file": of(100 * scale, "attach"),
        "100 that use `ctx.client`": of(100 * scale, "use_client"),
        "20 commands": of(20 * scale, "command"),
    }


def _in_processes(fleet, scale):
    echo, log = (
        {"flow": "echo", "inputs": {"rows": _100_KB}},
        {"flow": "log", "inputs": {"lines": 10}},
    )
    return {
        "Process pool: 1,000 plain runs": fleet.work([{"flow": "flow0"}] * 1000 * scale),
        "Process pool: 50 with 100 KB each way": fleet.work([echo] * 50 * scale),
        "Process pool: 200 that log": fleet.work([log] * 200 * scale),
    }


def _of_a_restricted_user(fleet, scale):
    access = fleet.yard.access
    access.create_user("ida")
    access.share_flow("flow0", "ida")
    access.share_group("g", "ida")
    ida = fleet.yard.acting_as("ida")

    def submit_each():
        for _ in range(100 * scale):
            ida.runs.submit("flow0", target="g")

    return {"100 single submits of a restricted user": seconds(submit_each)}


def _among_groups(fleet, scale):
    names = [f"other{number}" for number in range(100 * scale)]
    runs = [{"flow": "flow0", "target": name} for name in names for _ in range(10)]
    return {
        "Creating 100 groups": seconds(list, map(fleet.yard.groups.create, names)),
        "Submitting 10 runs to each": seconds(fleet.submit_all, runs),
        "2,000 plain runs beside those": fleet.work([{"flow": "flow0"}] * 2000),
    }


def _reprioritizing(fleet, count):
    runs = fleet.yard.runs
    held = runs.submit_many([{"flow": "flow0", "target": "g", "requires": "missing"}] * count)
    return seconds(list, (runs.set_priority(run, "high") for run in held))


def _at_a_distance(fleet, scale):
    delay.move_away(fleet)
    fleet.serve()
    fleet.yard.runs.wait(fleet.yard.runs.submit("flow0", target="g"))

    def submit_each():
        for _ in range(10 * scale):
            fleet.yard.runs.submit("flow0", target="g")

    return {
        "5 ms from the stores: 10 single submits": seconds(submit_each),
        "5 ms from the stores: 500 plain runs": fleet.work([{"flow": "flow0"}] * 500 * scale),
        "5 ms from the stores: 200 that log": fleet.work(
            [{"flow": "log", "inputs": {"lines": 10}}] * 200 * scale
        ),
        "5 ms from the stores: a page of 100 of those": seconds(fleet.yard.runs.list),
        "5 ms from the stores: 10 changes of priority": _reprioritizing(fleet, 10 * scale),
    }


def measure(urls, scale):
    with _Fleet(urls) as fleet:
        fleet.serve()
        times = {}
        for part in (_of_flows, _of_a_restricted_user, _among_groups):
            times |= part(fleet, scale)
    with _Fleet(urls, "processes") as fleet:
        fleet.serve()
        times |= _in_processes(fleet, scale)
    with _Fleet(urls) as fleet:
        times |= _at_a_distance(fleet, scale)
    return {name: 1000 * it for name, it in times.items()}
