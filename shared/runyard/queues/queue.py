"""Keeps one group's queue in Redis equal to Postgres.

Postgres is always written first. Every method here can be repeated, by any process at any time,
because Redis ignores what is older than what it has. A caller that is cut short loses nothing:
the scheduler relays runs from the outbox, and members by comparing versions.
"""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4

from runyard.queues import entries, verdicts
from runyard.queues.index import PAGE, Entry, Index, Reply
from runyard.stores.connect import Stores


class Queue:
    def __init__(self, stores: Stores, group: str) -> None:
        self.group = group
        self.index = Index(stores, group)
        self._stores = stores

    def put(self, ordered: Sequence[Entry], outbox: str | bool = False) -> int:
        """Apply entries, which must be in queue order. Returns how many were news to Redis."""
        replies = [
            self.index.run(
                "put_runs",
                runs=ordered[start : start + PAGE],
                outbox=outbox,
                last=start + PAGE >= len(ordered),
            )
            for start in range(0, len(ordered), PAGE)
        ]
        if replies:
            self.follow_up(replies[-1])
        return sum(reply["changed"] for reply in replies)

    def sync_runs(self, ids: Iterable[object], outbox: str | bool = False) -> None:
        self.put(entries.entries_of(self._stores.postgres, ids), outbox)

    def sync_fleet(self) -> None:
        if reply := self._put_fleet():
            self.follow_up(reply)

    def follow_up(self, reply: Reply) -> None:
        """Finish what a script left: assignments past its bound, and runs that it doomed."""
        while True:
            spared = self._judge() if reply["doomed"] else None
            if spared is None and not reply["more"]:
                return
            reply = self.index.run("reassign", spared=spared or [])

    def tick(self, fleet_version: int) -> None:
        """Let time pass: offers lapse, and members that Redis has not heard of are added."""
        reply = self.index.run("reassign", spared=[])
        self.follow_up(reply)
        if reply["version"] < fleet_version:
            self.sync_fleet()

    def rebuild_step(self) -> bool:
        """Take a stale queue one page towards being live. Returns whether it is live."""
        state = self._rebuild()
        if state["phase"] == "loading":
            cursor = int(state["cursor"]) if state["cursor"] else None
            page = entries.page_after(self._stores.postgres, self.group, cursor)
            self.put(page)
            complete = len(page) < PAGE
            if complete:
                self._put_fleet()
            last = page[-1][2] if page else False
            state = self._rebuild(
                loaded={"token": state["token"], "cursor": last, "complete": complete}
            )
        return bool(state["phase"] == "live")

    def rebuild(self) -> None:
        while not self.rebuild_step():
            pass

    def discard(self) -> None:
        """Distrust everything that Redis has, so that it is rebuilt."""
        self._rebuild(discard=True)

    def drop(self) -> None:
        state = self._rebuild(discard=True, drop=True)
        while state["phase"] == "wiping":
            state = self._rebuild(drop=True)

    def _rebuild(self, **request: Any) -> Reply:
        return self.index.run("rebuild", token=uuid4().hex, **request)

    def _put_fleet(self) -> Reply | None:
        fleet = entries.fleet_since(self._stores.postgres, self.group, self.index.fleet_version())
        return self.index.run("put_fleet", **fleet) if fleet else None

    def _judge(self) -> list[str] | None:
        """Have Postgres rule on doomed runs. Returns their tickets, or None if it cannot yet."""
        doomed = self.index.doomed()
        if not doomed or not verdicts.confirm(self._stores.postgres, self.group, doomed):
            return None
        self._put_fleet()
        judged = entries.entries_of(self._stores.postgres, (t.partition(":")[0] for t in doomed))
        self.index.run("put_runs", runs=judged[:PAGE], outbox=False)
        return list(doomed)
