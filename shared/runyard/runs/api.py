"""`Client.runs`."""

import builtins
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from runyard.caller import Caller
from runyard.errors import NotFound
from runyard.fleet.changes import require_group
from runyard.jobs.api import Jobs
from runyard.jobs.models import Job
from runyard.runs import reading
from runyard.runs.explain import Explanation, explain
from runyard.runs.models import HistoryEntry, Mode, Priority, QueueEntry, Run, RunRef, State
from runyard.runs.reading import id_of
from runyard.runs.requests import checked_request
from runyard.runs.steering import Steering
from runyard.runs.submit import submit
from runyard.stores import logs, lookup
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction
from runyard.stores.tables import run
from runyard.values import Count, checked, checked_rows


class Runs:
    """Wherever a call takes an id, it also takes the id's text, or the `Run` itself."""

    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller
        self._steering = Steering(stores, caller.user)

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
    ) -> list[Run]:
        """Queue runs in this order, all or none. Each is a dict of the arguments of `submit`."""
        requests = checked_rows("runs", runs, checked_request)
        return submit(self._stores, self._caller, requests, transaction, bulk=True)

    def get(self, id: RunRef) -> Run:
        return reading.get(self._stores.postgres, id_of(id))

    def find(self, part: str) -> UUID:
        """The id of the one run whose id starts or ends with this text."""
        return lookup.find(self._stores.postgres, "run", run.c.id, part)

    def wait(self, id: RunRef, timeout: float | None = None) -> Run:
        """The run once it has ended, however it did. Raises `TimeoutError` if it has not."""
        postgres, run_id = self._stores.postgres, id_of(id)
        ended = partial(reading.row_of, postgres, run_id, run.c.completed_on)
        lookup.wait(f"Run {run_id}", lambda: ended()[0], timeout)
        return self.get(run_id)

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
    ) -> list[Run]:
        """Runs, newest first. `since` and `until` apply to the time of enqueueing."""
        names = {"target": target, "flow": flow, "machine": machine, "batch": batch}
        return reading.search(self._stores.postgres, names, state, since, until, limit, offset)

    def queue(self, target: str, limit: int = 100, offset: int = 0) -> builtins.list[QueueEntry]:
        """A group's running runs, and then its waiting ones in order."""
        postgres = self._stores.postgres
        require_group(postgres, target, "target")
        limit, offset = checked("limit", Count, limit), checked("offset", Count, offset)
        return reading.queue_page(postgres, target, limit, offset)

    def set_priority(self, id: RunRef, priority: Priority | str) -> Run:
        return self._steering.set_priority(id_of(id), checked("priority", Priority, priority))

    def move_to_top(self, id: RunRef) -> Run:
        return self._steering.move_to_top(id_of(id))

    def undo_move_to_top(self, id: RunRef) -> Run:
        return self._steering.undo_move_to_top(id_of(id))

    def cancel(self, id: RunRef) -> Run:
        """End a queued run now. A running one stays `running` until it has really stopped."""
        return self._steering.cancel(id_of(id))

    def explain(self, id: RunRef) -> Explanation:
        return explain(self._stores, id_of(id))

    def history(self, id: RunRef) -> builtins.list[HistoryEntry]:
        return reading.history(self._stores.postgres, id_of(id))

    def logs(self, id: RunRef) -> str:
        """What the run has printed. A running one's is up to a second behind."""
        found = reading.row_of(self._stores.postgres, id_of(id), run.c.attempt)
        return logs.read(self._stores.postgres, id_of(id), found.attempt)

    def parent(self, id: RunRef) -> Job:
        """The parent flow that submitted the run."""
        found = reading.row_of(self._stores.postgres, id_of(id), run.c.parent_id)
        if not found.parent_id:
            raise NotFound(f"Run {id_of(id)} has no parent flow.")
        return Jobs(self._stores, self._caller).get(found.parent_id)

    def cancel_parent(self, id: RunRef) -> Job:
        """Cancel the run's parent flow, and every unfinished run and job under that."""
        return Jobs(self._stores, self._caller).cancel(self.parent(id), children=True)
