"""Makes a worker a Celery worker: its slot loop is the pool, and control commands act on it."""

import logging
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.concurrency.base import BasePool
from celery.worker import WorkController
from celery.worker.control import control_command, inspect_command, nok, ok

from runyard.errors import RunyardError
from runyard.monitoring.events import Events
from runyard.slots.worker import Worker

_SEND_SECONDS = 0.5


class Node:
    def __init__(
        self,
        app: Celery,
        hostname: str,
        events: Events,
        worker: Worker,
        slots: int,
        names: Collection[str],
        cancel: Callable[[str], object],
    ) -> None:
        self._app = app
        self._hostname = hostname
        self._events = events
        self._worker = worker
        self._slots = slots
        self._names = names
        self._cancel = cancel

    def run(self) -> None:
        """Block until the worker has ended."""
        worker = self._worker
        # Celery reports each try at a broker that is down with a traceback.
        for name in ("celery", "kombu"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._register_commands()

        class SlotPool(BasePool):  # type: ignore[misc]
            def on_start(self) -> None:
                worker.start()

        controller = WorkController(
            app=self._app,
            hostname=self._hostname,
            pool_cls=SlotPool,
            concurrency=self._slots,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )

        def serve() -> None:
            controller.start()
            raise RunyardError("Stopped, since the Celery worker ended.")

        worker.threads.start("celery", serve)
        send_now = worker.threads.repeat("events", _SEND_SECONDS, self._send_events)
        try:
            worker.supervise()
        finally:
            self._events.end(send_now)

    def _send_events(self) -> None:
        self._events.send(len(self._worker.loop.running), self._worker.loop.processed)

    def _register_commands(self) -> None:
        def active(state: Any, **_: Any) -> list[dict[str, Any]]:
            to_clock = time.time() - time.monotonic()
            same = {"hostname": self._hostname, "acknowledged": True, "worker_pid": os.getpid()}
            return [
                same
                | {"id": it.id, "name": it.name, "type": it.name, "args": [], "kwargs": {}}
                | {"time_start": it.started_at + to_clock}
                for it in list(self._worker.loop.running)
            ]

        def revoke(state: Any, task_id: str | list[str], **_: Any) -> Any:
            ids = [task_id] if isinstance(task_id, str) else task_id
            for one in ids:
                with suppress(RunyardError):  # It has ended, or belongs to another kind of worker.
                    self._cancel(one)
            return ok(f"asked to cancel {', '.join(ids)}")

        def watch(on: bool) -> Any:
            self._events.watch(on)
            return ok(f"task events {'enabled' if on else 'disabled'}")

        def resize(state: Any, **_: Any) -> Any:
            return nok("A worker's slots are set when it starts.")

        inspect_command(name="active", alias="dump_active")(active)
        inspect_command(name="registered", alias="dump_tasks")(
            lambda state, **_: sorted(self._names)
        )
        control_command(name="revoke", variadic="task_id")(revoke)
        control_command(name="terminate", variadic="task_id", args=[("signal", str)])(revoke)
        control_command(name="enable_events")(lambda state: watch(True))
        control_command(name="disable_events")(lambda state: watch(False))
        control_command(name="shutdown")(lambda state, **_: self._worker.request_drain())
        for name in ("pool_grow", "pool_shrink", "pool_restart", "autoscale"):
            control_command(name=name)(resize)
