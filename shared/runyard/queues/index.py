"""One group's keys in Redis: a thin wrapper over the scripts in `lua/`."""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from runyard.errors import Unavailable
from runyard.stores.connect import Stores

PAGE = 1000
# The wake-up that has a worker look for attempts to stop.
CHECK_STOPS = "stop"

# A run's id, its version, its place (False if it is not to be queued), its kind and its account.
Entry = tuple[str, str, str | bool, str, str]
Reply = dict[str, Any]

_SCRIPTS = {path.stem: path for path in (Path(__file__).parent / "lua").glob("*.lua")}
# Not the `random` module's generator, which a user's program may seed.
_random_bytes = os.urandom
_quoted = lru_cache(maxsize=4096)(partial(quote, safe=""))


class Stale(Unavailable):
    """The group's keys cannot be trusted until they are rebuilt."""


def kind_of(mode: str, flow: str, labels: Iterable[str]) -> str:
    """What a run asks of a machine, apart from a session for its user."""
    return "\t".join((mode[0], flow, *labels))


@lru_cache(maxsize=4096)
def flow_of(kind: str) -> str:
    return kind.split("\t")[1]


def is_attended(kind: str) -> bool:
    return kind[0] == "a"


def wake_channel(namespace: str, worker: object = "") -> str:
    return f"{namespace}:wake:{worker}"


def ask_to_check_stops(stores: Stores, worker: object) -> None:
    stores.redis.publish(wake_channel(stores.settings.namespace, worker), CHECK_STOPS)


class Index:
    def __init__(self, stores: Stores, group: str) -> None:
        self._stores = stores
        self._group = group
        self._channels = wake_channel(stores.settings.namespace)
        self.prefix = f"{stores.settings.namespace}:{{{_quoted(group)}}}:"

    def run(self, script: str, **request: Any) -> Reply:
        stores = self._stores
        reply: Reply = orjson.loads(
            stores.redis.run(
                _SCRIPTS[script],
                self.prefix,
                stores.installation,
                self._channels,
                orjson.dumps(request),
                _random_bytes(3).hex(),
            )
        )
        if "stale" in reply:
            raise Stale(
                f"The queue of {self._group!r} is waiting to be rebuilt in Redis. "
                "Check that `runyard scheduler` is running."
            )
        return reply

    def fleet_version(self) -> int:
        with self._stores.redis.translating():
            return int(self._stores.redis.client.hget(f"{self.prefix}state", "version") or 0)

    def doomed(self) -> dict[str, int]:
        """Some of the tickets that are to fail, with the fleet version that each was judged on."""
        with self._stores.redis.translating():
            found = self._stores.redis.client.hscan_iter(f"{self.prefix}doomed", count=PAGE)
            return {
                ticket: orjson.loads(verdict)["version"] for ticket, verdict in islice(found, PAGE)
            }

    def undelivered(self, marks: Mapping[int, str]) -> set[int]:
        """Of these outbox rows, each with its mark, those that no writer has delivered."""
        with self._stores.redis.translating():
            times = self._stores.redis.client.zmscore(f"{self.prefix}delivered", [*marks.values()])
        return {outbox_id for outbox_id, at in zip(marks, times, strict=True) if at is None}

    def queued_ids(self, after: int | None, through: int | None) -> list[str]:
        """The first page of the runs that Redis has in a range of places."""
        low = "-inf" if after is None else f"({after}"
        high = "+inf" if through is None else through
        with self._stores.redis.translating():
            ids = self._stores.redis.client.zrangebyscore(
                f"{self.prefix}queue", low, high, 0, PAGE * 2
            )
        return [str(run_id) for run_id in ids]
