"""Each group's depth, wait and throughput over time, worked out from the runs themselves."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, Integer, Text, func, literal, select, union_all

from runyard.access.policy import one_of
from runyard.client import Client
from runyard.errors import Unavailable
from runyard.overview import MOST_ROWS
from runyard.queues.entries import QUEUED, RUNNING
from runyard.queues.index import Index
from runyard.stores.tables import run

STEPS = 30


@dataclass(frozen=True)
class Depth:
    queued: int
    # Whether there may be more than `queued`.
    capped: bool
    running: int


@dataclass(frozen=True)
class Activity:
    """Each list has a value for each step of the period. `waits` are means, in seconds."""

    now: Depth
    depths: list[int]
    waits: list[float | None]
    succeeded: list[int]
    failed: list[int]
    mean_wait: float | None


@dataclass(frozen=True)
class Period:
    start: datetime
    end: datetime
    # Whether it starts later than was asked, because so many runs have ended.
    shortened: bool

    @property
    def step(self) -> timedelta:
        return (self.end - self.start) / STEPS

    def step_of(self, moment: ColumnElement[Any]) -> ColumnElement[int]:
        """From 0, and -1 for any time before the start."""
        seconds = func.date_part("epoch", moment - self.start)
        step = func.floor(seconds / self.step.total_seconds())
        return func.least(func.greatest(step, -1), STEPS - 1).cast(Integer)


def depths(yard: Client, targets: list[str]) -> dict[str, Depth]:
    postgres, visible = yard.stores.postgres, yard.policy.visible(run)
    each = func.unnest(literal(targets, ARRAY(Text))).column_valued("name")
    some = select(run.c.target).where(run.c.target == each, visible, QUEUED).limit(MOST_ROWS)
    counted = select(func.count()).select_from(some.correlate_except(run).subquery())
    by_target = select(run.c.target, func.count()).where(visible, RUNNING).group_by(run.c.target)
    running = dict(postgres.rows(by_target.where(one_of(run.c.target, targets))))
    return {
        target: _depth(yard, target, queued, running.get(target, 0))
        for target, queued in postgres.rows(select(each, counted.scalar_subquery()))
    }


def _depth(yard: Client, target: str, queued: int, running: int) -> Depth:
    if queued == MOST_ROWS and ((grants := yard.policy.grants).sees_all or grants.manages(target)):
        # Redis knows the length at no cost, but not whose runs they are.
        with suppress(Unavailable), yard.stores.redis.translating():
            length = yard.stores.redis.client.zcard(f"{Index(yard.stores, target).prefix}queue")
            if length >= queued:
                return Depth(length, False, running)
    return Depth(queued, queued == MOST_ROWS, running)


def activity(
    yard: Client, targets: list[str], span: timedelta
) -> tuple[Period, dict[str, Activity]]:
    period, now = _period(yard, span), depths(yard, targets)
    left = defaultdict(list)
    for row in yard.stores.postgres.rows(_left_the_queue(yard, targets, period)):
        left[row.target].append(row)
    return period, {it: _activity(yard, it, now[it], period, left[it]) for it in targets}


def _period(yard: Client, span: timedelta) -> Period:
    ended = select(run.c.completed_on).where(
        run.c.completed_on > func.now() - span, yard.policy.visible(run)
    )
    last_read = ended.order_by(run.c.completed_on.desc()).offset(MOST_ROWS).limit(1)
    [(now, cut)] = yard.stores.postgres.rows(select(func.now(), last_read.scalar_subquery()))
    return Period(min(cut or now - span, now - timedelta(seconds=1)), now, cut is not None)


def _left_the_queue(yard: Client, targets: list[str], period: Period) -> Any:
    """Runs that are running or have ended, counted by the steps in which they came and went."""
    waited = func.date_part("epoch", run.c.started_on - run.c.waiting_since)
    steps = select(
        run.c.target,
        run.c.state,
        period.step_of(run.c.waiting_since).label("came"),
        period.step_of(func.coalesce(run.c.started_on, run.c.completed_on)).label("left"),
        period.step_of(run.c.completed_on).label("ended"),
        waited.label("waited"),
    ).where(yard.policy.visible(run), one_of(run.c.target, targets))
    both = union_all(steps.where(RUNNING), steps.where(run.c.completed_on > period.start))
    *kinds, seconds = both.subquery().c
    return select(
        *kinds,
        func.count().label("runs"),
        func.count(seconds).label("started"),
        func.coalesce(func.sum(seconds), 0).label("waited"),
    ).group_by(*kinds)


def _activity(yard: Client, target: str, now: Depth, period: Period, left: list[Any]) -> Activity:
    changes = _still_waiting(yard, target, period, now.queued)
    started, waited = [0] * STEPS, [0.0] * STEPS
    ended = {state: [0] * STEPS for state in ("succeeded", "failed")}
    for row in left:
        changes[max(row.came, 0)] += row.runs
        changes[max(row.left, row.came, 0)] -= row.runs
        if row.left >= 0:
            started[row.left] += row.started
            waited[row.left] += row.waited
        if row.state in ended:
            ended[row.state][row.ended] += row.runs
    return Activity(
        now,
        depths=[round(it) for it in accumulate(changes)],
        waits=[total / runs if runs else None for total, runs in zip(waited, started, strict=True)],
        mean_wait=sum(waited) / sum(started) if any(started) else None,
        **ended,
    )


def _still_waiting(yard: Client, target: str, period: Period, total: int) -> list[float]:
    """How many came in each step. Those past the oldest `MOST_ROWS` are taken as evenly spread."""
    came = [0.0] * STEPS
    if not total:
        return came
    here = (run.c.target == target) & QUEUED & yard.policy.visible(run)
    step = period.step_of(run.c.waiting_since).label("step")
    oldest = select(step).where(here).order_by(run.c.waiting_since).limit(MOST_ROWS).subquery()
    counts = dict(yard.stores.postgres.rows(select(oldest, func.count()).group_by(oldest.c.step)))
    for number, runs in counts.items():
        came[max(number, 0)] += runs
    if counts and total > MOST_ROWS:
        newest = select(step).where(here).order_by(run.c.waiting_since.desc()).limit(1)
        for (last,) in yard.stores.postgres.rows(newest):
            rest = range(min(max(counts), last), last + 1)
            for number in rest:
                came[max(number, 0)] += (total - MOST_ROWS) / len(rest)
    return came
