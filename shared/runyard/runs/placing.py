"""Gives new runs their places in Redis while Postgres stores them, so that the two waits are one.

Redis may then name a run that Postgres does not show yet: see awaiting.sql.
"""

from collections import defaultdict
from operator import itemgetter

import orjson

from runyard.queues.index import Entry, Reply
from runyard.queues.queue import Queue
from runyard.runs.requests import DEFAULTS, Request
from runyard.stores.connect import Stores
from runyard.stores.tables import PLACE_BANDS


class Placing:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        # Those that may have the runs, with what each replied.
        self._queues: dict[Queue, Reply | None] = {}

    def put(self, requests: list[Request], kinds: list[str], announced: str) -> None:
        mark, ranks = orjson.loads(announced)
        placed = [
            (rank + PLACE_BANDS[it.get("priority") or DEFAULTS["priority"]], it, kind)
            for rank, it, kind in zip(ranks, requests, kinds, strict=True)
            if rank
        ]
        by_target: dict[str, list[Entry]] = defaultdict(list)
        for place, it, kind in sorted(placed, key=itemgetter(0)):
            by_target[it["target"]].append((it["id"], "1", str(place), kind, it["account"]))
        if by_target:  # If they were put before, then that commit has failed.
            self._retract()
        for target, entries in by_target.items():
            queue = Queue(self._stores, target)
            self._queues[queue] = self._stores.redis.attempt(queue.put, entries, mark)

    def __enter__(self) -> None:
        """The block is to end once the commit has succeeded, or has been given up."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._retract()
        for queue, reply in self._queues.items():
            if reply and not error:
                self._stores.redis.attempt(queue.follow_up, reply)

    def _retract(self) -> None:
        """Postgres may lack the runs that were put, and give their places to others."""
        while self._queues:
            self._stores.redis.attempt(self._queues.popitem()[0].discard)
