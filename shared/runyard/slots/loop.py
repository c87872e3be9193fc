"""The slot loop: hands ended attempts to a source, and starts what the source gives in return.

A turn costs much the same for one attempt as for ten. So whatever ends while one turn is under way
goes into the next, which also waits a moment for further ends that follow closely.

The loop has no thread of its own: each turn is handed out behind the attempts that the last one
started. So one thread can take a turn and execute short attempts without waiting for another.
"""

import sys
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Protocol

from runyard.slots.attempt import Attempt, Result
from runyard.slots.handout import Handout
from runyard.slots.lease import Lease
from runyard.slots.output import current_attempt
from runyard.slots.threads import Threads

# For sources: the longest wait between turns, and the wait after an outage.
TICK_SECONDS, RETRY_SECONDS = 1.0, 0.25
# With outputs of up to 2 MiB, this keeps a turn's statement well within what Postgres accepts.
MOST_ENDS = 256

_GATHER_SECONDS, _MOST_GATHER_SECONDS = 0.0002, 0.002
# Busy flows make threads slow to wake, and the next turn does not wait for all of them.
_TURN_OVERTAKES_SECONDS = 0.02
# A thread that waits for the interpreter wakes at each switch interval. A crowd of them would
# leave the cores no time for anything else, so the interval grows with it.
_CROWD, _SWITCH_SECONDS_EACH = 250, 0.0001
_TOO_LATE = Result("released", message="It reached its worker too late to start.")


class Source(Protocol):
    """Where a worker's work comes from."""

    # How long the next turn may wait if nothing happens.
    patience: float
    # Where its wake-ups are published.
    channel: str

    def turn(self, ended: list[Attempt]) -> list[Attempt]:
        """Take charge of these ends, and return new attempts. Outages do not raise."""

    def settled(self) -> bool:
        """Whether every attempt has ended and been recorded."""

    def drain(self) -> None:
        """Start nothing more."""

    def keep_alive(self) -> dict[tuple[str, int], str]:
        """Renew the lease. Returns the reasons to stop, by id and attempt."""

    def hear(self, message: str) -> None:
        """Take note of a wake-up, on another thread. A turn follows."""

    def leave(self) -> None: ...


class SlotLoop:
    def __init__(
        self,
        source: Source,
        execute: Callable[[Attempt], Result],
        observe: Callable[[list[Attempt]], None],
        threads: Threads,
        lease: Lease,
    ) -> None:
        self.running: set[Attempt] = set()
        self.processed = 0
        self.drained = threading.Event()
        self._source = source
        self._execute = execute
        self._observe = observe
        self._threads = threads
        self._lease = lease
        self._draining = False
        self._slot_threads = 0
        # None stands for the next turn.
        self._work = Handout[Attempt | None]()
        self._ended: SimpleQueue[Attempt | None] = SimpleQueue()

    def wake(self) -> None:
        self._ended.put(None)

    def drain(self) -> None:
        self._draining = True
        self._source.drain()
        self.wake()

    def start(self) -> None:
        self._hand_out([])

    def _turn(self) -> None:
        ended = self._collect()
        started = self._source.turn(ended)
        self._observe(ended + started)
        if self._draining and self._source.settled():
            self.drained.set()
        else:
            self._hand_out(started)

    def _hand_out(self, attempts: list[Attempt]) -> None:
        self.running.update(attempts)
        while self._slot_threads <= len(self.running):
            self._slot_threads += 1
            self._threads.start(f"slot {self._slot_threads}", self._serve)
            if self._slot_threads > _CROWD:
                sys.setswitchinterval(self._slot_threads * _SWITCH_SECONDS_EACH)
        # Starts that arrive after the lease's end may have been settled, and begun elsewhere.
        if time.monotonic() >= self._lease.deadline:
            for attempt in attempts:
                attempt.finish(_TOO_LATE)
                self._ended.put(attempt)
            attempts = []
        self._work.put([*attempts, None])

    def _collect(self) -> list[Attempt]:
        inbox = self._ended
        try:
            first = inbox.get(timeout=self._source.patience)
        except Empty:
            return []
        seen, until = -1, time.monotonic() + _MOST_GATHER_SECONDS
        while first and seen < (seen := inbox.qsize()) < len(self.running) - 1:
            if time.monotonic() > until:
                break
            time.sleep(_GATHER_SECONDS)
        ended = [it for it in (first, *[inbox.get() for _ in range(inbox.qsize())]) if it]
        self.running.difference_update(ended)
        self.processed += len(ended)
        return ended

    def _serve(self) -> None:
        take, execute, hand_in = self._work.take, self._execute, self._ended.put
        while True:
            if not (attempt := take()):
                self._turn()
                continue
            if time.monotonic() > attempt.started_at + _TURN_OVERTAKES_SECONDS:
                self._work.hurry(None)
            current_attempt.set(attempt)
            attempt.finish(execute(attempt))
            current_attempt.set(None)
            if attempt.folder:
                attempt.host.collect(attempt)
            hand_in(attempt)
