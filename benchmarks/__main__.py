"""Prints the figures as a Markdown table. Systems take turns, and each figure is a median."""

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

from benchmarks import measures, with_console, with_forecasts, with_lists, with_web
from benchmarks.with_celery import Celery
from benchmarks.with_jobs import (
    JobChain,
    Jobs,
    JobsBehindBlocked,
    JobsBehindFinished,
    JobsDuringPurge,
    JobsUnderOldSnapshot,
)
from benchmarks.with_pgqueuer import PgQueuer, PgQueuerCoroutines
from benchmarks.with_runyard import Runyard, RunyardProcesses, RunyardUnderLimit
from runyard_cli.embedded.stack import running_stack

THREADED = [Runyard, Jobs, PgQueuer, PgQueuerCoroutines]
BASIC = [*THREADED, RunyardProcesses, Celery]
DEEP = [JobsBehindBlocked, JobsBehindFinished]
EVERY = [*BASIC, RunyardUnderLimit, *DEEP, JobsDuringPurge, JobsUnderOldSnapshot, JobChain]
PLAN = {
    "drain32": (
        partial(measures.drain, in_flight=32),
        [*BASIC, RunyardUnderLimit, *DEEP, JobsUnderOldSnapshot, JobChain],
    ),
    "drain200": (partial(measures.drain, in_flight=200), THREADED),
    "submit": (measures.submit, [Runyard, Jobs, PgQueuer, Celery]),
    "latency": (measures.latency, [*BASIC, *DEEP, JobsDuringPurge]),
}
# These have no peer. Each module's `measure` returns its figures by name.
ALONE = {
    "lists": with_lists,
    "web": with_web,
    "console": with_console,
    "forecasts": with_forecasts,
}
RATIOS = [
    (Runyard, PgQueuer),
    (Runyard, PgQueuerCoroutines),
    (RunyardProcesses, Celery),
    (RunyardUnderLimit, Runyard),
    (Jobs, PgQueuer),
    *((deep, Jobs) for deep in (*DEEP, JobsDuringPurge, JobsUnderOldSnapshot)),
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=[*PLAN, *ALONE], default=[*PLAN, *ALONE])
    parser.add_argument("--systems", nargs="+", choices=[system.__name__ for system in EVERY])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    figures, alone = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    with TemporaryDirectory() as home, running_stack(Path(home)) as stack:
        for measure, systems in filter(None, map(PLAN.get, options.measures)):
            chosen = [it for it in systems if it.__name__ in (options.systems or [it.__name__])]
            for system in chosen * options.rounds:
                with system(stack.urls) as fresh:
                    for name, value in measure(fresh).items():
                        print(f"{system.name}: {name} {shown(value)}", file=sys.stderr)
                        figures[name][system].append(value)
        for module in [*filter(None, map(ALONE.get, options.measures))] * options.rounds:
            for name, value in module.measure(stack.urls).items():
                print(f"{name} {shown(value)}", file=sys.stderr)
                alone[name].append(value)
        print(f"\n{setting(stack.urls)}\n")
    if figures:
        print_table(figures)
    if alone:
        print("\n| Measure | Median |\n| --- | ---: |")
    for name, values in alone.items():
        print(f"| {name} | {shown(median(values))} |")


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


def print_table(figures):
    def row(title, cells):
        print(f"| {title} | {' | '.join(cells)} |")

    columns = [{it: median(values) for it, values in by.items()} for by in figures.values()]
    row("", figures)
    row("---", ["---:"] * len(columns))
    for system in EVERY:
        row(system.name, [shown(it[system]) if system in it else "" for it in columns])
    for ours, peer in RATIOS:
        ratios = [
            f"{it[ours] / it[peer]:.2f}x" if {ours, peer} <= it.keys() else "" for it in columns
        ]
        row(f"{ours.name} ÷ {peer.name}", ratios)


def shown(value):
    return f"{value:.{1 + (value < 2)}f}" if value < 100 else f"{round(value, -1):,.0f}"


if __name__ == "__main__":
    main()
