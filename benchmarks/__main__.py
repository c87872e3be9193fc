"""Prints the figures as Markdown tables. Systems take turns, and each figure is a median."""

import argparse
import os
import platform
import sys
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psycopg
import redis

from benchmarks import (
    measures,
    with_console,
    with_depth,
    with_fleet,
    with_forecasts,
    with_idle,
    with_web,
)
from benchmarks.wide import jobs, lists, runs, steering
from benchmarks.with_celery import Celery
from benchmarks.with_depth import BehindAttended, BehindLabel, Deep, Shallow
from benchmarks.with_jobs import (
    JobChain,
    Jobs,
    JobsBehindBlocked,
    JobsBehindFinished,
    JobsDuringPurge,
    JobsUnderOldSnapshot,
)
from benchmarks.with_pgqueuer import PgQueuer, PgQueuerCoroutines, PgQueuerHalves
from benchmarks.with_runyard import Runyard, RunyardProcesses, RunyardUnderLimit, RunyardWatched
from runyard_cli.embedded.stack import running_stack

BESIDE_RUNS = [RunyardWatched, RunyardUnderLimit]
DEEP_JOBS = [JobsBehindBlocked, JobsBehindFinished]
DEEP_RUNS = [Deep, BehindAttended, BehindLabel]
# A machine's speed drifts, so the systems that are compared come close together.
DRAINS = [PgQueuerHalves, Runyard, PgQueuer, Jobs, PgQueuerCoroutines]
PROCESSES = [RunyardProcesses, Celery]
PLAN = {
    "drain32": (
        partial(measures.drain, in_flight=32),
        [*BESIDE_RUNS, *DRAINS, *PROCESSES, JobsUnderOldSnapshot, *DEEP_JOBS, JobChain],
    ),
    "drain200": (partial(measures.drain, in_flight=200), DRAINS),
    "submit": (measures.submit, [Runyard, PgQueuer, Jobs, Celery]),
    "latency": (
        measures.latency,
        [Runyard, PgQueuer, Jobs, PgQueuerCoroutines, *PROCESSES, *DEEP_JOBS, JobsDuringPurge],
    ),
    "depth": (with_depth.depth, [Shallow, *DEEP_RUNS]),
}
# These have no peer. Each module's `measure` returns its figures by name.
ALONE = {
    "rebuild": with_depth,
    "fleet": with_fleet,
    "idle": with_idle,
    "web": with_web,
    "console": with_console,
    "forecasts": with_forecasts,
}
WIDE = {"wide-runs": runs, "wide-jobs": jobs, "wide-steering": steering, "wide-lists": lists}
RATIOS = [
    *(
        (ours, peer)
        for peer in (PgQueuer, PgQueuerHalves, PgQueuerCoroutines)
        for ours in (Runyard, Jobs)
    ),
    (RunyardProcesses, Celery),
    (RunyardProcesses, PgQueuer),
    *((other, Runyard) for other in BESIDE_RUNS),
    *((deep, Jobs) for deep in (*DEEP_JOBS, JobsDuringPurge, JobsUnderOldSnapshot)),
    *((deep, Shallow) for deep in DEEP_RUNS),
]


def main():
    names = sorted({system.__name__ for _, systems in PLAN.values() for system in systems})
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    everything = [*PLAN, *ALONE, *WIDE]
    parser.add_argument("--measures", nargs="+", choices=everything, default=everything)
    parser.add_argument("--systems", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with TemporaryDirectory() as home, running_stack(Path(home)) as stack:
        print(setting(stack.urls))
        for name in options.measures:
            if name in ALONE:
                print_alone([ALONE[name].measure(stack.urls) for _ in range(options.rounds)])
            elif name in WIDE:
                print_scaled(partial(WIDE[name].measure, stack.urls), options.rounds)
            else:
                measure, systems = PLAN[name]
                chosen = [it for it in systems if it.__name__ in options.systems]
                print_compared(take_turns(measure, chosen * options.rounds, stack.urls))


def take_turns(measure, systems, urls):
    rounds = defaultdict(list)
    for system in systems:
        with system(urls) as fresh:
            rounds[system].append(figures := measure(fresh))
        print(f"{system.name}: {', '.join(map(shown, figures.values()))}", file=sys.stderr)
    return {system: medians(figures) for system, figures in rounds.items()}


def medians(rounds):
    return {name: median(figures[name] for figures in rounds) for name in rounds[0]}


def setting(urls):
    with psycopg.connect(urls.database_url) as postgres, redis.from_url(urls.redis_url) as cache:
        stores = (
            f"Postgres {postgres.info.parameter_status('server_version').split()[0]}, "
            f"Redis {cache.info()['redis_version']}"
        )
    return (
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"{stores}, PgQueuer {version('pgqueuer')}, Celery {version('celery')}"
    )


def print_alone(rounds):
    print_table(["Median"], {name: [shown(value)] for name, value in medians(rounds).items()})


def print_scaled(measure, rounds):
    pairs = [(measure(1), measure(10)) for _ in range(rounds)]
    usual, large = map(medians, zip(*pairs, strict=True))
    rows = {
        name: [shown(usual[name]), shown(large[name]), f"{large[name] / usual[name]:.1f}x"]
        for name in usual
    }
    print_table(["Usual size, ms", "Ten times that, ms", "Ratio"], rows)


def print_compared(figures):
    names = next(iter(figures.values()), {})
    rows = {system.name: map(shown, its.values()) for system, its in figures.items()}
    for ours, peer in RATIOS:
        if {ours, peer} <= figures.keys():
            ratios = [f"{figures[ours][name] / figures[peer][name]:.2f}x" for name in names]
            rows[f"{ours.name} ÷ {peer.name}"] = ratios
    print_table(names, rows)


def print_table(columns, rows):
    print()
    for title, cells in {"": columns, "---": ["---:"] * len(columns), **rows}.items():
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def shown(value):
    if value < 100:
        return f"{value:.{1 + (value < 2)}f}"
    return f"{round(value, -(value >= 1000)):,.0f}"


if __name__ == "__main__":
    main()
