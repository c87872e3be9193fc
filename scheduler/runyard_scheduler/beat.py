"""Celery beat, calling the timers in this process: a tick must not wait for the broker."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from celery import Celery, beat
from sqlalchemy import ColumnElement, Select, select, true

from runyard.slots.threads import Threads
from runyard.stores.postgres import Postgres

# Each timer has the seconds between its passes, or a query that finds a row when one is due.
# Such a query on a large table is ordered by its index, which keeps Postgres from scanning.
type Schedule = Mapping[Callable[[], None], float | Select[*tuple[Any, ...]]]

# Beat has one entry, since each costs an idle process more than its timer does.
_PULSE_SECONDS = 0.5
_LOOK_SECONDS = 0.25


def start_beat(app: Celery, threads: Threads, postgres: Postgres, timers: Schedule) -> None:
    # Each timer has a thread, so that a slow one holds up no other.
    queries = {
        threads.repeat(timer.__name__, None, timer): _finds_a_row(when)
        for timer, when in timers.items()
        if isinstance(when, Select)
    }
    all_at_once = select(*queries.values())

    def look_for_work() -> None:
        for trigger, due in zip(queries, postgres.poll(all_at_once)[0], strict=True):
            if due:
                trigger()

    threads.repeat("look_for_work", _LOOK_SECONDS, look_for_work)
    # Beat follows the wall clock. Should that be set back, each thread has an interval too.
    periods = {
        threads.repeat(timer.__name__, 2 * seconds, timer): max(1, seconds // _PULSE_SECONDS)
        for timer, seconds in timers.items()
        if not isinstance(seconds, Select)
    }
    pulses = count(1)

    class DirectScheduler(beat.Scheduler):  # type: ignore[misc]
        producer = None

        def install_default_entries(self, data: Any) -> None:
            pass

        def adjust(self, n: float, drift: float = 0) -> float:
            return n  # Beat would wake 10 ms early, and spin until the time has come.

        def apply_entry(self, entry: Any, producer: Any = None) -> None:
            pulse = next(pulses)
            for trigger, period in periods.items():
                if pulse % period == 0:
                    trigger()

    app.conf.beat_schedule["pulse"] = {"task": "pulse", "schedule": _PULSE_SECONDS}
    threads.start("beat", beat.Service(app, scheduler_cls=DirectScheduler, max_interval=1).start)


def _finds_a_row(query: Select[*tuple[Any, ...]]) -> ColumnElement[bool]:
    """Not EXISTS, for which Postgres would drop the query's order."""
    return query.with_only_columns(true(), maintain_column_froms=True).limit(1).scalar_subquery()
