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
from chaos.checker import CHECKS, Checker, settle
from chaos.soak import soak
from chaos.world import LEASE_SECONDS, World
from runyard_cli.children import interrupt_on_signals

# For each safeguard: the fault that needs it, and the check that must then fail.
SAFEGUARDS = {
    "fencing": ("a frozen producer's runs reach a flushed Redis", "nothing_twice"),
    "outbox": ("producer killed between its writes", "nothing_lost"),
}
# In three rounds, each fault lasts for each of these seconds.
_LENGTHS = (0.3, 1, 1.5 * LEASE_SECONDS)
# What starts sooner than this after a fault may have been claimed before it.
_IN_FLIGHT_SECONDS = 0.1
_FENCE = """ AND run.version = s.version
            AND run.started_on IS NULL AND run.completed_on IS NULL AND run.retry_at IS NULL"""


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    each = "at least so many for each seed"
    parser.add_argument("--faults", type=int, help=each)
    parser.add_argument("--items", type=int, help=f"{each}; 67,000 unless --faults or --only")
    parser.add_argument("--only", nargs="+", choices=faults.EVERY, metavar="FAULT")
    parser.add_argument("--rate", type=int, default=300, help="items a second")
    parser.add_argument("--without", choices=SAFEGUARDS, help="switch it off, and expect to fail")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="no faults; look for leaks")
    parser.add_argument("--short", action="store_true", help="each fault once, and each --without")
    options = parser.parse_args()
    interrupt_on_signals()
    trial, seed = Trial(options.rate), options.seeds[0]
    kinds = options.only or list(faults.EVERY)
    if options.short:
        sound = trial.run(seed, kinds, len(kinds))
        sound = all([sound, *(Trial(options.rate).expect_failure(seed, it) for it in SAFEGUARDS)])
    elif options.without:
        sound = trial.expect_failure(seed, options.without)
    elif options.soak:
        sound = trial.run(seed, [], 0, minutes=options.soak)
    else:
        count = options.faults or len(_LENGTHS) * len(kinds)
        items = options.items or (0 if options.faults or options.only else 67_000)
        sound = all([trial.run(it, kinds, count, items) for it in options.seeds])  # noqa: C419
    trial.report()
    sys.exit(not sound)


class Trial:
    def __init__(self, rate):
        self._rate, self._totals, self._recoveries = rate, Counter(), defaultdict(list)
        self._ends, self._began = Counter(), time.monotonic()

    def run(self, seed, kinds, count, items=0, minutes=None):
        return not self._violations(seed, kinds, count, items, minutes)

    def expect_failure(self, seed, safeguard):
        fault, check = SAFEGUARDS[safeguard]
        caught = check in dict(self._violations(seed, [fault], 2, without=safeguard))
        print(
            f"Without {safeguard}, the checker {'fails, as it must' if caught else 'SEES NOTHING'}."
        )
        return caught

    def report(self):
        print(f"\nIn {time.monotonic() - self._began:.0f} s: {_listed(self._totals)}.")
        print(f"With the children of parent flows: {_listed(self._ends)}.")
        if self._recoveries:
            print("\n| Fault | Times | Median, s | Longest, s |\n|---|---:|---:|---:|")
        for name in filter(self._recoveries.get, faults.EVERY):
            times = self._recoveries[name]
            print(f"| {name} | {len(times)} | {median(times):.1f} | {max(times):.1f} |")

    def _violations(self, seed, kinds, count, items=0, minutes=None, without=""):
        folder, chance = Path(mkdtemp(prefix="runyard-chaos-")), random.Random(seed)
        every_kind = len(kinds) == len(faults.EVERY)
        os.environ["CHAOS_WITHOUT"] = without
        with World(folder, seed, self._rate) as world:
            world.open()
            _switch_off(world, without)
            world.start()
            found = soak(world, minutes) if minutes else []
            for done, (name, seconds) in enumerate(_plan(kinds, chance)):
                if done >= count and world.counts["accepted"] >= items:
                    break
                found += self._inject(world, name, seconds, chance, doubles=every_kind)
                if "recovers" in dict(found):
                    break
            settle(world, 5 * LEASE_SECONDS + 10)
            checks = ["all_was_tried"] * (every_kind and count >= len(kinds)) + list(CHECKS)
            checker = Checker(world)
            found += checker.violations([SAFEGUARDS[without][1]] if without else checks)
            self._ends += checker.ends()
            self._totals["runs and jobs accepted"] += world.counts["accepted"]
            self._totals["starts"] += world.counts["start"]
            self._totals["operator's actions"] += world.counts["did"]
            self._totals["violations"] += len(found)
        for check, problem in found[: 2 if without else 20]:
            print(f"{check}: {problem}")
        if found and not without:
            print(f"{len(found)} violations. The logs and the ledger are in {folder}.")
            print(f"To replay it, add --seeds {seed} to the same options.")
        else:
            shutil.rmtree(folder)
        return found

    def _inject(self, world, name, seconds, chance, doubles):
        """Some coincide with a fault of a store. Then work must flow again."""
        names = [name]
        if doubles and name not in faults.OF_STORES and chance.random() < 0.15:
            names.append(chance.choice(list(faults.OF_STORES)))
        with ExitStack() as in_force:
            victim, *_ = (in_force.enter_context(faults.EVERY[it](world, chance)) for it in names)
            world.rest(0 if faults.INSTANT.issuperset(names) else seconds)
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


def _plan(kinds, chance):
    """Rounds of every kind, without end. A shorter run is the beginning of a longer one."""
    while kinds:
        lengths = {name: chance.sample(_LENGTHS, len(_LENGTHS)) for name in kinds}
        for _ in _LENGTHS:
            for name in chance.sample(kinds, len(kinds)):
                yield name, lengths[name].pop()


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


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
