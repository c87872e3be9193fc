"""Puts a scheduler together and runs it: beat's timers, and a worker for system jobs."""

import os
import socket

from runyard.flows.context import process_client
from runyard.flows.loading import load_app
from runyard.handlers.builtin import BUILT_IN
from runyard.handlers.host import JobHost
from runyard.monitoring.celery_app import celery_app
from runyard.monitoring.events import Events
from runyard.monitoring.logs import also_logging
from runyard.monitoring.node import Node
from runyard.slots.attempt import Attempt, Result
from runyard.slots.lease import Lease, stores_of_a_worker
from runyard.slots.output import route_standard_streams
from runyard.slots.pools import ProcessPool, ThreadPool
from runyard.slots.threads import logger
from runyard.slots.worker import Worker
from runyard.values import Several, checked
from runyard_scheduler.beat import start_beat
from runyard_scheduler.job_timers import JobTimers
from runyard_scheduler.source import JobSource
from runyard_scheduler.timers import Timers


def run_scheduler(reference: str | None, concurrency: int, threads: bool) -> None:
    """Serve until drained by a signal. The process must end afterwards: its threads do not."""
    route_standard_streams()
    slots, app = checked("--concurrency", Several, concurrency), load_app(reference)
    yard = process_client()
    # The timers have connections of their own, so that no amount of work can hold them up.
    stores, timer_stores = (stores_of_a_worker(yard.settings) for _ in range(2))
    stores.check()
    Attempt.host = JobHost(stores, yard.stores)
    own, ready = app.handlers, min(len(app.handlers), 1)
    pool = ThreadPool(own) if threads else ProcessPool(own, reference, ready, "handlers")

    def execute(attempt: Attempt) -> Result:
        built_in = BUILT_IN.get(attempt.name)
        return built_in.execute(attempt) if built_in else pool.execute(attempt)

    lease, handlers = Lease(yard.settings.lease_seconds), BUILT_IN | own
    source, job_timers = JobSource(stores, lease, handlers, slots), JobTimers(timer_stores)
    source.join()
    job_timers.schedule_platform_jobs()

    celery, hostname = celery_app(yard.settings), f"scheduler@{socket.gethostname()}-{os.getpid()}"
    events = Events(celery, hostname)
    report = also_logging(yard.settings, "job", events.note)

    def observe(attempts: list[Attempt]) -> None:
        report(attempts)
        if waiting := [it.id for it in attempts if it.result and it.result.outcome == "waiting"]:
            job_timers.new_waits.extend(waiting)
            follow()

    worker = Worker(stores, lease, source, execute, observe)
    follow = worker.threads.repeat("new waits", None, job_timers.follow_new_waits)
    worker.handle_signals()
    timers = {**Timers(timer_stores).schedule(), **job_timers.schedule()}
    start_beat(celery, worker.threads, timer_stores.postgres, timers)
    logger.info(
        "The scheduler is running. Slots: %d. Handlers: %s.", slots, ", ".join(own) or "none"
    )
    Node(celery, hostname, events, worker, slots, handlers, yard.jobs.cancel).run()
