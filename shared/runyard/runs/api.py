"""`Client.runs`."""

import builtins
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, overload
from uuid import UUID

from sqlalchemy import select

from runyard.access.policy import Condition, Policy
from runyard.caller import Caller
from runyard.errors import NotFound
from runyard.fleet.changes import require_group
from runyard.forecasts.forecast import Forecast, starts
from runyard.garbage import uncollected
from runyard.queues.entries import among
from runyard.runs import reading, retrying
from runyard.runs.explain import Explanation, explain
from runyard.runs.models import HistoryEntry, Mode, Priority, QueueEntry, Run, RunRef, State
from runyard.runs.reading import id_of
from runyard.runs.requests import checked_request
from runyard.runs.steering import Steering
from runyard.runs.submit import submit
from runyard.stores import attachments, logs, lookup
from runyard.stores.attachments import Attachment
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction
from runyard.stores.tables import run
from runyard.values import Count, checked, checked_name, checked_rows
lazy from runyard.jobs.api import Jobs
lazy from runyard.jobs.models import Job


class Runs:
    """Wherever a call takes an id, it also takes the id's text, or the `Run` itself."""

    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller
        self._policy = Policy(stores, caller)
        self._steering = Steering(stores, self._policy)

    def submit(
        self,
        flow: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        target: str,
        run_as: str | None = None,
        mode: Mode | str = "unattended",
        priority: Priority | str = "normal",
        requires: Iterable[str] = (),
        timeout: float | None = None,
        key: str | None = None,
        batch: str | None = None,
        check: bool = True,
        transaction: Transaction | None = None,
    ) -> Run:
        """Queue a run. With `transaction`, it exists only if the caller commits."""
        arguments = {
            "flow": flow,
            "inputs": inputs,
            "target": target,
            "run_as": run_as,
            "mode": mode,
            "priority": priority,
            "requires": requires,
            "timeout": timeout,
            "key": key,
            "batch": batch,
            "check": check,
        }
        return submit(
            self._stores, self._caller, [checked_request(arguments)], transaction, bulk=False
        )[0]

    def submit_many(
        self, runs: Iterable[Mapping[str, Any]], *, transaction: Transaction | None = None
    ) -> builtins.list[Run]:
        """Queue runs in this order, all or none. Each is a dict of the arguments of `submit`."""
        with uncollected():
            return submit(
                self._stores,
                self._caller,
                checked_rows("runs", runs, checked_request),
                transaction,
                bulk=True,
            )

    def get(self, id: RunRef) -> Run:
        return reading.get(self._stores.postgres, self._visible, id_of(id))

    def find(self, part: str) -> UUID:
        """The id of the one run whose id starts or ends with this text."""
        return lookup.find(self._stores.postgres, "run", run.c.id, part, self._visible)

    def wait(self, id: RunRef, timeout: float | None = None) -> Run:
        """The run once it has ended, however it did. Raises `TimeoutError` if it has not."""
        lookup.wait(f"Run {id_of(id)}", lambda: self._row(id, run.c.completed_on)[0], timeout)
        return self.get(id)

    def list(
        self,
        *,
        target: str | None = None,
        flow: str | None = None,
        state: State | str | None = None,
        machine: str | None = None,
        batch: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 100,
        offset: int = 0,
        brief: bool = False,
    ) -> builtins.list[Run]:
        """Runs, newest first. `since` and `until` apply to the time of enqueueing.

        `brief` ones have only the start of long inputs, and no output.
        """
        wanted = reading.filters(
            state, since, until, target=target, flow=flow, machine=machine, batch=batch
        )
        return reading.search(self._stores.postgres, [self._visible, *wanted], limit, offset, brief)

    def queue(
        self, target: str, limit: int = 100, offset: int = 0, *, brief: bool = False
    ) -> builtins.list[QueueEntry]:
        """A group's running runs, and then its waiting ones in order. `brief` is as for `list`."""
        return reading.queue_page(self._stores.postgres, *self._page(target, limit, offset), brief)

    def set_priority(self, id: RunRef, priority: Priority | str) -> Run:
        return self._steering.set_priority(id_of(id), checked("priority", Priority, priority))

    def move_to_top(self, id: RunRef) -> Run:
        return self._steering.move_to_top(id_of(id))

    def undo_move_to_top(self, id: RunRef) -> Run:
        return self._steering.undo_move_to_top(id_of(id))

    def cancel(self, id: RunRef) -> Run:
        """End a queued run now. A running one stays `running` until it has really stopped."""
        return self._steering.cancel(id_of(id))

    @overload
    def retry(
        self, id: RunRef, inputs: Mapping[str, Any] | None = None, *, include_unknown: bool = False
    ) -> Run: ...

    @overload
    def retry(
        self,
        id: builtins.list[Any],
        inputs: Mapping[str, Any] | None = None,
        *,
        include_unknown: bool = False,
    ) -> builtins.list[Run]: ...

    def retry(
        self, id: Any, inputs: Mapping[str, Any] | None = None, *, include_unknown: bool = False
    ) -> Any:
        """Follow a failed or canceled run with a new one, with `inputs` in place of those it had.

        One that may have done its work is refused, unless `include_unknown`. Given a list, this
        leaves out the runs that it would refuse, and returns the new ones.
        """
        several = isinstance(id, builtins.list | tuple | set)
        ids = {id_of(it) for it in (id if several else [id])}
        seen = select(run.c.id, self._policy.own_runs()).where(among(ids), self._visible)
        own = dict(self._stores.postgres.rows(seen))
        for unseen in ids - own.keys():
            raise NotFound(f"There is no run {unseen}.")
        self._policy.require(all(own.values()), "retry this run", "its owner and admins")
        new = retrying.retry(self._stores, self._caller, among(ids), include_unknown, inputs)
        if not (several or new):
            raise retrying.refusal(self.get(id))
        return new if several else new[0]

    def explain(self, id: RunRef) -> Explanation:
        return explain(self._stores, self._policy.pinned(), id_of(id))

    def forecast(self, id: RunRef) -> Forecast:
        """When a queued run is likely to start, if nothing overtakes it."""
        found = self._row(id, run.c.id, run.c.target)
        told = starts(self._stores, found.target, run.c.id == found.id)
        return told.get(found.id) or Forecast(at=None, message="It is not queued.")

    def forecasts(self, target: str, limit: int = 100, offset: int = 0) -> dict[UUID, datetime]:
        """The likely starts of the runs on a page of `queue`, as far as they can be told."""
        ids = reading.queue_ids(*self._page(target, limit, offset))
        page = among(id for (id,) in self._stores.postgres.rows(select(ids.c.id)))
        return {id: it.at for id, it in starts(self._stores, target, page).items() if it.at}

    def history(self, id: RunRef) -> builtins.list[HistoryEntry]:
        return reading.history(self._stores.postgres, self.get(id))

    def logs(self, id: RunRef, tail: int | None = None) -> str:
        """What the run has printed, or its last `tail` bytes. It is up to a second behind."""
        run_id, attempts = self._row(id, run.c.id, run.c.attempt)
        return logs.read(self._stores.postgres, run_id, attempts, tail)

    def attachments(self, id: RunRef) -> builtins.list[Attachment]:
        return attachments.listed(self._stores.postgres, *self._row(id, run.c.id))

    def attachment(self, id: RunRef, name: str | UUID) -> bytes:
        """The content of the latest attachment with this name, or of the one with this id."""
        return attachments.read(self._stores.postgres, self._row(id, run.c.id).id, name)

    def parent(self, id: RunRef) -> Job:
        """The parent flow that submitted the run."""
        if not (parent_id := self._row(id, run.c.parent_id).parent_id):
            raise NotFound(f"Run {id_of(id)} has no parent flow.")
        return Jobs(self._stores, self._caller).get(parent_id)

    def cancel_parent(self, id: RunRef) -> Job:
        """Cancel the run's parent flow, and every unfinished run and job under that."""
        return Jobs(self._stores, self._caller).cancel(self.parent(id), children=True)

    @property
    def _visible(self) -> Condition:
        return self._policy.visible(run)

    def _page(self, target: str, limit: int, offset: int) -> tuple[Condition, str, int, int]:
        policy, target = self._policy.pinned(), checked_name("target", target)
        if policy.grants.sees_all:  # Others may have runs in a group that they do not see.
            require_group(self._stores.postgres, target, "target")
        limit, offset = checked("limit", Count, limit), checked("offset", Count, offset)
        return policy.visible(run), target, limit, offset

    def _row(self, id: RunRef, *columns: Any) -> Any:
        return reading.row_of(self._stores.postgres, self._visible, id_of(id), *columns)
