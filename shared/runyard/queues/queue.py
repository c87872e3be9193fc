"""Keeps one group's queue in Redis equal to Postgres.

Postgres always decides first. Every method here can be repeated, by any process at any time,
because Redis ignores what is older than what it has. A caller that is cut short loses nothing:
the scheduler relays runs from the outbox, and members by comparing versions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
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

    def put(self, ordered: Sequence[Entry], outbox: str | bool = False) -> Reply:
        """Apply entries, which must be in queue order. The reply is for `follow_up`."""
        ahead = False
        for start in range(0, len(ordered) or 1, PAGE):
            page, last = ordered[start : start + PAGE], start + PAGE >= len(ordered)
            columns = [*zip(*page, strict=True)] or [()]
            reply = self.index.run("put_runs", runs=columns, outbox=outbox, last=last)
            ahead = ahead or reply["ahead"]
        return reply | {"ahead": ahead}

    def sync_runs(self, ids: Collection[object]) -> None:
        self.follow_up(self.put(entries.entries_of(self._stores.postgres, ids)))

    def verify(self, ids: Collection[str]) -> None:
        """Sync runs that Redis holds, and start a rebuild if it knows more than Postgres does."""
        self.follow_up(self._verify(ids))

    def compare_page(self, after: int | None) -> int | None:
        """Mend one page of the queue, both ways. Returns where the next page starts, if any."""
        page = entries.page_after(self._stores.postgres, self.group, after)
        last = int(page[-1][2]) if len(page) == PAGE else None
        self.verify({entry[0] for entry in page} | set(self.index.queued_ids(after, last)))
        return last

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
        if reply["version"] != fleet_version:
            self.sync_fleet()

    def rebuild_step(self) -> bool:
        """Take a stale queue one page towards being live. Returns whether it is live."""
        state = self._rebuild()
        if state["phase"] == "loading":
            cursor = int(state["cursor"]) if state["cursor"] else None
            if cursor is None:  # What an announced submit has put was wiped, or refused.
                self._stores.postgres.call("await_submits_to", target=self.group)
            page = entries.page_after(self._stores.postgres, self.group, cursor)
            # Each run may be the one at which Redis re-encodes its lane, which takes a while.
            for half in batched(page, PAGE // 2, strict=False):
                self.put(half)
            complete = len(page) < PAGE
            if complete:
                self._put_fleet()
            last = page[-1][2] if page else False
            state = self._rebuild(
                loaded={"token": state["token"], "cursor": last, "complete": complete}
            )
        return bool(state["phase"] == "live")

    def discard(self) -> None:
        """Have the queue rebuilt. It assigns nothing until then."""
        self._rebuild(discard=True)

    def renew(self) -> None:
        """Build the queue afresh, over whatever Redis has."""
        self.discard()
        while not self.rebuild_step():
            pass

    def drop(self) -> None:
        state = self._rebuild(discard=True, drop=True)
        while state["phase"] == "wiping":
            state = self._rebuild(drop=True)

    def _rebuild(self, **request: Any) -> Reply:
        return self.index.run("rebuild", token=uuid4().hex, **request)

    def _verify(self, ids: Collection[str]) -> Reply:
        postgres = self._stores.postgres
        if len(found := entries.entries_of(postgres, ids)) < len(ids):
            entries.await_commits(postgres, ids)
            found = entries.entries_of(postgres, ids)
        reply = self.put(found)
        ahead = reply["ahead"] and found == entries.entries_of(postgres, ids)
        if ahead or len(found) < len(ids):  # Postgres was restored, or failed over to a replica.
            self.discard()
        return reply

    def _put_fleet(self) -> Reply | None:
        fleet = entries.fleet_since(self._stores.postgres, self.group, self.index.fleet_version())
        if fleet and fleet["since"] > fleet["version"]:
            self.discard()
        return self.index.run("put_fleet", **fleet) if fleet else None

    def _judge(self) -> list[str] | None:
        """Have Postgres rule on doomed runs. Returns their tickets, or None if it cannot yet."""
        if not (doomed := self.index.doomed()):
            return None
        entries.await_commits(self._stores.postgres, doomed)
        if not verdicts.confirm(self._stores.postgres, self.group, doomed):
            return None
        self._put_fleet()
        self._verify({ticket.partition(":")[0] for ticket in doomed})
        return list(doomed)


def sync_queues(stores: Stores, runs: Iterable[Any]) -> None:
    """Tell Redis of runs that have just been committed. If that fails, the relay does."""
    by_target = defaultdict(list)
    for run in runs:
        by_target[run.target].append(run.id)
    for target, ids in by_target.items():
        stores.redis.attempt(Queue(stores, target).sync_runs, ids)
