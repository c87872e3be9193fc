"""Celery's events, as Flower expects them. They say nothing of inputs, outputs or messages."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from celery import Celery
from celery.utils.sysinfo import load_average
from celery.worker.state import SOFTWARE_INFO
from kombu.exceptions import KombuError
from redis import RedisError

from runyard.slots.attempt import Attempt

HEARTBEAT_SECONDS = 2.0
# Flower asks again every few seconds, so a request that is not repeated means that it has gone.
_WATCH_SECONDS = 60.0
# The starts and ends that are kept while Flower watches, and for when it comes.
_BACKLOG, _LATEST = 10_000, 200
# Flower could not keep up with more, and would take the cores from the work.
_MOST_AT_ONCE = 500


class Events:
    def __init__(self, app: Celery, hostname: str) -> None:
        self._app = app
        self._hostname = hostname
        self._dispatcher: Any = None
        self._changed: deque[Attempt] = deque(maxlen=_LATEST)
        # Those that Flower shows as started. Their ends are told, however much else is dropped.
        self._shown: list[Attempt] = []
        self._watched_until = 0.0
        self._next_heartbeat = 0.0
        self._ending, self._ended = False, threading.Event()

    def note(self, attempts: list[Attempt]) -> None:
        self._changed.extend(attempts)

    def watch(self, on: bool) -> None:
        self._watched_until = time.monotonic() + _WATCH_SECONDS * on

    def send(self, active: int, processed: int) -> None:
        now, ending = time.monotonic(), self._ending
        watched = now < self._watched_until
        if (room := _BACKLOG if watched else _LATEST) != self._changed.maxlen:
            earlier, self._changed = self._changed, deque(maxlen=room)
            self._changed.extendleft(list(earlier)[::-1][:room])
        events = list(self._task_events()) if watched else []
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            load = {"active": active, "processed": processed, "loadavg": load_average()}
            events.append(("worker-heartbeat", {"freq": HEARTBEAT_SECONDS} | load | SOFTWARE_INFO))
        if ending:
            events.append(("worker-offline", {"freq": HEARTBEAT_SECONDS} | SOFTWARE_INFO))
        if events and not self._ended.is_set():
            self._publish(events)
        if ending:
            self._ended.set()

    def end(self, send_now: Callable[[], None]) -> None:
        """Have the sending thread say goodbye, unless Redis is slow to listen."""
        self._ending = True
        send_now()
        self._ended.wait(1)

    def _publish(self, events: list[tuple[str, dict[str, Any]]]) -> None:
        connection = self._dispatcher.connection if self._dispatcher else None
        try:
            if not connection:
                connection = self._app.connection_for_write()
                connection.ensure_connection(max_retries=0)
                self._dispatcher = self._app.events.Dispatcher(
                    connection,
                    self._hostname,
                    buffer_while_offline=False,
                    buffer_group=["task"],
                    buffer_limit=500,
                )
                self._dispatcher.send("worker-online", freq=HEARTBEAT_SECONDS, **SOFTWARE_INFO)
            for kind, fields in events:
                self._dispatcher.send(kind, **fields)
            self._dispatcher.flush()
        except KombuError, RedisError, OSError:  # Events are no record, so these are dropped.
            self._dispatcher = None
            if connection:
                connection.collect()

    def _task_events(self) -> Iterator[tuple[str, dict[str, Any]]]:
        to_clock = time.time() - time.monotonic()
        shown, self._shown = self._shown, []
        for attempt in chain(shown, islice(self._unreported(), _MOST_AT_ONCE)):
            if not attempt.reported:
                attempt.reported = True
                start = {"uuid": attempt.id, "timestamp": attempt.started_at + to_clock}
                about = {"name": attempt.name, "args": "()", "kwargs": "{}"}
                yield "task-received", start | about | {"retries": attempt.number - 1}
                yield "task-started", start
            if attempt.recorded:
                kind, fields = _ending(attempt)
                yield kind, fields | {"uuid": attempt.id, "timestamp": attempt.ended_at + to_clock}
            else:
                self._shown.append(attempt)

    def _unreported(self) -> Iterator[Attempt]:
        while self._changed:
            if not (attempt := self._changed.popleft()).reported:
                yield attempt


def _ending(attempt: Attempt) -> tuple[str, dict[str, Any]]:
    assert attempt.result
    outcome, code = attempt.result.outcome, attempt.result.code
    if outcome == "succeeded":
        return "task-succeeded", {"runtime": attempt.ended_at - attempt.started_at}
    if outcome == "canceled" or (outcome == "released" and not attempt.retryable):
        return "task-revoked", {"terminated": True}
    comes_back = outcome == "transient" or (
        attempt.retryable and outcome not in ("refused", "unlisted")
    )
    return "task-retried" if comes_back else "task-failed", {"exception": code}
