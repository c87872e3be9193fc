"""A worker process: its slot loop, the threads around it, and its end.

The main thread only watches clocks and signals. It touches no store, so no outage can keep it
from stopping an attempt on time.
"""

import gc
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event

from runyard.errors import RunyardError, Unavailable
from runyard.processes import posix
from runyard.queues.index import CHECK_STOPS
from runyard.slots.attempt import LOST, RELEASED, TIMED_OUT, Attempt, Result
from runyard.slots.lease import Lease
from runyard.slots.loop import SlotLoop, Source
from runyard.slots.threads import Threads, logger
from runyard.stores import logs
from runyard.stores.connect import Stores

_WATCH_SECONDS, _IDLE_SECONDS = 0.1, 0.3
_PARTING_SECONDS = 2.0


class Worker:
    def __init__(
        self,
        stores: Stores,
        lease: Lease,
        source: Source,
        execute: Callable[[Attempt], Result],
        observe: Callable[[list[Attempt]], None],
    ) -> None:
        self.threads = Threads()
        self.loop = SlotLoop(source, execute, observe, self.threads, lease)
        self._stores = stores
        self._lease = lease
        self._source = source
        self._grace = stores.settings.stop_grace_seconds
        self._stop_signals = 0

    def start(self) -> None:
        gc.freeze()  # What was imported stays, and need not be searched for garbage again.
        self._check_stops = self.threads.repeat("lease", self._lease.interval, self._keep_alive)
        self.threads.repeat(
            "logs", 1, lambda: logs.save(self._stores.postgres, list(self.loop.running))
        )
        self.threads.repeat("orphaned files", 60, Attempt.host.collect_orphans)()
        self.threads.repeat("wake-up", 0.2, self._listen)
        self.loop.start()

    def request_drain(self) -> None:
        self._stop_signals = self._stop_signals or 1

    def handle_signals(self) -> None:
        """The first signal drains, and the second stops by force."""

        def count(*_: object) -> None:
            self._stop_signals += 1

        for signum in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signum, count)
            posix.reset_in_forks(signum)

    def supervise(self) -> None:
        """Block until the worker has drained. Raises if it had to be stopped by force."""
        draining = False
        try:
            while not self.loop.drained.wait(
                _WATCH_SECONDS if self.loop.running else _IDLE_SECONDS
            ):
                if self.threads.failure:
                    raise self.threads.failure
                if self._stop_signals > 1:
                    raise RunyardError("Stopped by force.")
                if self._stop_signals and not draining:
                    draining = True
                    self.loop.drain()
                    if count := len(self.loop.running):
                        logger.info("Waiting for %d to end. Signal again to force it.", count)
                self._watch()
        except RunyardError:
            self._stop_by_force()
            raise
        self._leave()

    def _watch(self) -> None:
        now = time.monotonic()
        lease_left, margin = self._lease.deadline - now, self._lease.seconds / 3
        for attempt in list(self.loop.running):
            if attempt.result:
                continue
            if attempt.timeout and now >= attempt.started_at + attempt.timeout:
                attempt.stop(TIMED_OUT, self._grace)
            # Once the lease is over, a retryable attempt may be started again elsewhere.
            if attempt.retryable and lease_left < margin:
                if attempt.stop_reason and now > attempt.kill_at + margin / 4:
                    raise RunyardError(
                        f"Stopped, since the lease cannot be renewed and {attempt.name} goes on."
                    )
                attempt.stop(RELEASED, max(0, min(self._grace, lease_left - margin / 2)))
            if attempt.stop_reason and now >= attempt.kill_at and (handle := attempt.handle):
                handle.kill()

    def _keep_alive(self) -> None:
        if reasons := self._source.keep_alive():
            for attempt in list(self.loop.running):
                if reason := reasons.get((attempt.id, attempt.number)):
                    attempt.stop(reason, self._grace)

    def _listen(self) -> None:
        for message in self._stores.redis.listen(self._source.channel):
            if message == CHECK_STOPS:
                self._check_stops()
            else:
                self._source.hear(message)
                self.loop.wake()

    def _stop_by_force(self) -> None:
        self.loop.drain()
        for attempt in list(self.loop.running):
            attempt.stop(LOST, 0)
            if handle := attempt.handle:
                handle.kill()
        # A thread that will not stop ends only with this process, so there is no time to spare
        # if the lease is running out, and no leaving either: that would let its run start again.
        spare = self._lease.deadline - time.monotonic() - self._lease.seconds / 3
        if self.loop.drained.wait(max(0, min(_PARTING_SECONDS, spare))) or not any(
            attempt.retryable for attempt in list(self.loop.running)
        ):
            self._leave()

    def _leave(self) -> None:
        left = Event()

        def leave() -> None:
            with suppress(Unavailable):  # The lease then runs out instead.
                self._source.leave()
            left.set()

        self.threads.start("leave", leave)
        left.wait(_PARTING_SECONDS)
