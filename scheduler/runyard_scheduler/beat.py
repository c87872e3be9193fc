"""Celery beat, calling the timers in this process: a tick must not wait for the broker."""

from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery, beat

from runyard.slots.threads import Threads


def start_beat(app: Celery, threads: Threads, timers: Mapping[Callable[[], None], float]) -> None:
    # Each timer has a thread, so that a slow one holds up no other.
    triggers: dict[str, Callable[[], None]] = {}
    for timer, seconds in timers.items():
        name = timer.__name__
        # Beat follows the wall clock, so the thread's own interval covers for one that is set back.
        triggers[name] = threads.repeat(name, 2 * seconds, timer)
        app.conf.beat_schedule[name] = {"task": name, "schedule": seconds}

    class DirectScheduler(beat.Scheduler):  # type: ignore[misc]
        producer = None

        def install_default_entries(self, data: Any) -> None:
            pass

        def apply_entry(self, entry: Any, producer: Any = None) -> None:
            triggers[entry.task]()

    threads.start("beat", beat.Service(app, scheduler_cls=DirectScheduler, max_interval=1).start)
