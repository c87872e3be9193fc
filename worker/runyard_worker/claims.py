"""An agent's dealings with Redis: it reports finished runs, and collects what it is offered."""

import time
from collections import defaultdict
from typing import Any

import orjson

from runyard.errors import Unavailable
from runyard.queues.index import Reply, Stale
from runyard.queues.queue import Queue
from runyard.slots.threads import outlasting_outages, warn
from runyard_worker.sessions import Sessions

# Declaring now and then mends whatever else may have gone wrong.
_DECLARE_SECONDS = 10.0
_REBUILD_STEP_SECONDS = 1.0
# For this long after a turn, no offer made since can have lapsed.
_OFFER_SECONDS = 1.5

Claims = dict[str, dict[str, Any]]


class Claimer:
    def __init__(self, queue: Queue, worker: str, machines: dict[str, Sessions]) -> None:
        self.in_step = False
        self._queue = queue
        self._worker = worker
        self._machines = machines
        self._done: dict[str, list[str]] = defaultdict(list)
        # Wake-ups, and what has been started from their offers without Redis knowing yet.
        self._heard: list[str] = []
        self.taken: dict[str, list[str]] = defaultdict(list)
        self._collected_at = [0, 0]
        self._generation = 0
        self._asking = False
        self._declare_at = self._rebuild_at = self._trust_until = 0.0
        self._unfinished: Reply | None = None

    def hear(self, message: str) -> None:
        self._heard.append(message)

    def offered(self) -> Claims:
        """The offers in a wake-up, if they can start without a turn in Redis."""
        heard, self._heard = self._heard, []
        current = self.in_step and time.monotonic() < self._trust_until
        if self.taken or self._done or not (current and len(heard) == 1 and heard[0][:1] == "{"):
            return {}
        message = orjson.loads(heard[0])
        claims: Claims = message["claims"]
        if [*map(int, message["at"])] <= self._collected_at:
            return {}
        for name, claim in claims.items():
            self.taken[name] += claim["runs"][::3]
        return claims

    def release(self, machine: str, ticket: str) -> None:
        self._machines[machine].release(ticket)
        self._done[machine].append(ticket)

    def disown(self, run_ids: set[str]) -> None:
        """Give back claims that did not start, after correcting what Redis knew of them."""
        self.in_step = False
        with outlasting_outages():
            self._queue.sync_fleet()
            self._queue.verify(run_ids)

    def claim(self, asking: bool) -> Claims:
        try:
            reply = self._turn(asking)
            if "undeclared" in reply:
                reply = self._turn(asking)
            if "unknown" in reply:
                self._queue.sync_fleet()
                reply = self._turn(asking)
        except Stale:
            self._help_rebuild()
            return {}
        except Unavailable as error:
            warn(error)
            return {}
        if self.in_step and (reply["more"] or reply["doomed"]):
            self._unfinished = reply
        claims: Claims = reply.get("claims", {})
        return claims

    def follow_up(self) -> None:
        if reply := self._unfinished:
            self._unfinished = None
            with outlasting_outages():
                self._queue.follow_up(reply)

    def _turn(self, asking: bool) -> Reply:
        request: dict[str, Any] = {"worker": self._worker, "taken": self.taken, "done": self._done}
        now = time.monotonic()
        if not self.in_step or asking != self._asking or now >= self._declare_at:
            self._generation += 1
            self._asking, self._declare_at = asking, now + _DECLARE_SECONDS
            holds = {name: sessions.holds for name, sessions in self._machines.items()}
            request |= {"declare": holds, "asking": asking}
        self._heard = []
        self.in_step = False  # Until a reply says otherwise: a lost one may have held claims.
        reply = self._queue.index.run("turn", generation=self._generation, **request)
        if "claims" in reply:
            self.in_step, self._collected_at = True, [*map(int, reply["at"])]
            self._trust_until = now + _OFFER_SECONDS
            self.taken.clear()
            self._done.clear()
        return reply

    def _help_rebuild(self) -> None:
        """Schedulers rebuild at full speed. This keeps a group going without one."""
        if time.monotonic() >= self._rebuild_at:
            self._rebuild_at = time.monotonic() + _REBUILD_STEP_SECONDS
            with outlasting_outages():
                self._queue.rebuild_step()
