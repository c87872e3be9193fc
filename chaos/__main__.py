"""Exits 1 if a guarantee was broken. A seed repeats the faults and the work, but not the timing."""

import argparse
import os
import random
import shutil
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

from chaos import faults
from chaos.checker import Checker, settle
from chaos.soak import soak
from chaos.work import GROUP
from chaos.world import LEASE_SECONDS, World

# For each safeguard: the fault that needs it, and the check that must then fail.
SAFEGUARDS = {
    "fencing": ("a frozen producer's runs reach a flushed Redis", "nothing_twice"),
    "outbox": ("producer killed between its writes", "nothing_lost"),
}
# What starts sooner than this after a fault may have been claimed before it.
_IN_FLIGHT_SECONDS = 0.1
_FENCE = """ AND run.version = s.version
            AND run.started_on IS NULL AND run.completed_on IS NULL AND run.retry_at IS NULL"""


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--faults", type=int, default=3 * len(faults.EVERY), help="for each seed")
    parser.add_argument("--only", nargs="+", choices=faults.EVERY, metavar="FAULT")
    parser.add_argument("--rate", type=int, default=300, help="items a second")
    parser.add_argument("--without", choices=SAFEGUARDS, help="switch it off, and expect to fail")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="no faults; look for leaks")
    parser.add_argument("--short", action="store_true", help="each fault once, and each --without")
    options = parser.parse_args()
    trial = Trial(options.rate)
    if options.short:
        sound = trial.run(1, list(faults.EVERY), len(faults.EVERY))
        sound = all([sound, *(Trial(options.rate).expect_failure(it) for it in SAFEGUARDS)])
    elif options.without:
        sound = trial.expect_failure(options.without)
    elif options.soak:
        sound = trial.run(options.seeds[0], [], 0, minutes=options.soak)
    else:
        kinds = options.only or list(faults.EVERY)
        sound = all([trial.run(seed, kinds, options.faults) for seed in options.seeds])  # noqa: C419
    trial.report()
    sys.exit(not sound)


class Trial:
    def __init__(self, rate):
        self._rate, self._totals, self._recoveries = rate, Counter(), defaultdict(list)

    def run(self, seed, kinds, count, minutes=None):
        return not self._violations(seed, kinds, count, minutes)

    def expect_failure(self, safeguard):
        fault, check = SAFEGUARDS[safeguard]
        caught = check in dict(self._violations(1, [fault], 2, without=safeguard))
        print(
            f"Without {safeguard}, the checker {'fails, as it must' if caught else 'SEES NOTHING'}."
        )
        return caught

    def report(self):
        print("\n" + ", ".join(f"{count:,} {name}" for name, count in self._totals.items()))
        if self._recoveries:
            print("\n| Fault | Times | Median, s | Longest, s |\n|---|---:|---:|---:|")
        for name in filter(self._recoveries.get, faults.EVERY):
            times = self._recoveries[name]
            print(f"| {name} | {len(times)} | {median(times):.1f} | {max(times):.1f} |")

    def _violations(self, seed, kinds, count, minutes=None, without=""):
        folder, chance = Path(mkdtemp(prefix="runyard-chaos-")), random.Random(seed)
        os.environ["CHAOS_WITHOUT"] = without
        with World(folder, seed, self._rate) as world:
            world.open()
            _switch_off(world, without)
            world.start()
            stuck = {"flow": "once", "target": GROUP, "requires": "absent"}
            world.yard.runs.move_to_top(world.yard.runs.submit_many([stuck] * 5)[3])
            found = soak(world, minutes) if minutes else []
            plan = [it for _ in range(count) for it in chance.sample(kinds, len(kinds))][:count]
            for name in plan:
                found += self._inject(world, name, chance, doubles=len(kinds) == len(faults.EVERY))
            settle(world)
            found += Checker(world).violations()
            self._totals += {"runs and jobs accepted": world.counts["accepted"]}
            self._totals += {"starts": world.counts["start"], "violations": len(found)}
        for check, problem in found[: 2 if without else 20]:
            print(f"{check}: {problem}")
        if found and not without:
            print(f"Seed {seed} broke {len(found)} checks. Its logs and ledger are in {folder}.")
        else:
            shutil.rmtree(folder)
        return found

    def _inject(self, world, name, chance, doubles):
        """Some last past a lease, and some coincide with a store's. Then work must flow again."""
        names, seconds = [name], chance.choice([0.3, 1, 1, 1.5 * LEASE_SECONDS])
        if doubles and name not in faults.OF_STORES and chance.random() < 0.15:
            names.append(chance.choice(list(faults.OF_STORES)))
        with ExitStack() as in_force:
            victim, *_ = (in_force.enter_context(faults.EVERY[it](world, chance)) for it in names)
            world.rest(0 if names[-1] in faults.INSTANT else seconds)
        over = time.monotonic()

        def flowing():
            latest = world.latest_start
            own = [victim.name] if victim in world.agents else ["run"]
            jobs = [it.pid for it in victim.family()] if victim in world.schedulers else ["job"]
            return all(
                any(latest[key] > over + _IN_FLIGHT_SECONDS for key in keys) for keys in (own, jobs)
            )

        recovered = world.until(flowing)
        took = time.monotonic() - over
        print(f"{' and '.join(names)}: work flows after {took:.1f} s", file=sys.stderr)
        self._totals["faults"] += len(names)
        self._recoveries[name] += [took] * (len(names) == 1)
        world.rest(0.5)
        return [] if recovered else [("recovers", f"no work since {names}")]


def _switch_off(world, safeguard):
    if safeguard == "outbox":
        world.sql("""
            CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.run_ids := ARRAY[]::uuid[]; RETURN NEW; END';
            CREATE TRIGGER nothing BEFORE INSERT ON outbox
            FOR EACH ROW EXECUTE FUNCTION nothing()""")
    elif safeguard == "fencing":
        [(source,)] = world.sql("SELECT pg_get_functiondef('take_turn'::regproc)")
        assert _FENCE in source
        unfenced = source.replace(_FENCE, "").replace(
            "'running',", "'running', completed_on = NULL,"
        )
        world.sql(unfenced.replace("%", "%%"))


if __name__ == "__main__":
    main()
