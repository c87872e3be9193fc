"""Celery beat, calling the timers in this process: a tick must not wait for the broker."""

import signal
import threading
from collections.abc import Callable
from typing import Any

from celery import beat

from runyard.monitoring.celery_app import celery_app
from runyard.settings import Settings
from runyard.slots.threads import Threads, logger
from runyard.stores.connect import Stores
from runyard_scheduler.timers import Timers


def run_scheduler(settings: Settings) -> None:
    """Run until a signal comes. The process must end afterwards: its threads do not."""
    stores = Stores(settings)
    stores.check()
    threads, app = Threads(), celery_app(settings)
    # Each timer has a thread, so that a slow one holds up no other.
    triggers: dict[str, Callable[[], None]] = {}
    for timer, seconds in Timers(stores).schedule().items():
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

    stop = threading.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, lambda *_: stop.set())
    threads.start("beat", beat.Service(app, scheduler_cls=DirectScheduler, max_interval=1).start)
    logger.info("The scheduler is running.")
    while not stop.wait(0.5):
        if threads.failure:
            raise threads.failure
