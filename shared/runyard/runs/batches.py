"""`Client.batches`: the runs that share a `batch` name, taken together."""

import builtins
from typing import Any

from sqlalchemy import ColumnElement, FromClause, func, select

from runyard.access.policy import Condition, Policy
from runyard.caller import Caller
from runyard.errors import missing
from runyard.forecasts.forecast import Forecast, end_of_batch
from runyard.runs.models import Batch, Run, State
from runyard.runs.retrying import retry
from runyard.runs.steering import Steering
from runyard.stores import lookup
from runyard.stores.connect import Stores
from runyard.stores.tables import run
from runyard.values import Count, checked, checked_name


def tallies(runs: FromClause) -> list[ColumnElement[Any]]:
    """The columns of a `Batch`, all but its name."""
    row, current = runs.c, runs.c.retried_as.is_(None)
    return [
        func.count().filter(current).label("total"),
        *(func.count().filter(current, row.state == it.value).label(it.value) for it in State),
        func.count(row.retried_as).label("retried"),
        func.min(row.enqueued_on).label("enqueued_on"),
    ]


_COUNTS = select(run.c.batch.label("name"), *tallies(run)).group_by(run.c.batch)


class Batches:
    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller
        self._policy = Policy(stores, caller)

    def get(self, name: str) -> Batch:
        for row in self._stores.postgres.rows(_COUNTS.where(self._members(name))):
            return Batch.model_validate(row._asdict())
        raise missing("batch", name, (it.name for it in self.list()), "No run has that name.")

    def wait(self, name: str, timeout: float | None = None) -> Batch:
        """The batch once every run has ended. Raises `TimeoutError` if one has not."""
        going = select(run.c.id).where(self._members(name), run.c.completed_on.is_(None)).limit(1)
        lookup.wait(f"The batch {name!r}", lambda: not self._stores.postgres.rows(going), timeout)
        return self.get(name)

    def forecast(self, name: str) -> Forecast:
        """When its last run is likely to end, if nothing overtakes them."""
        if told := end_of_batch(self._stores, name, self._members(name)):
            return told
        self.get(name)
        return Forecast(at=None, message="It has ended.")

    def cancel(self, name: str) -> Batch:
        """Cancel its unfinished runs, as far as they are the caller's to cancel."""
        mine = self._permitted(name, "cancel", self._policy.steerable_runs())
        Steering(self._stores, self._policy).cancel_all(mine)
        return self.get(name)

    def retry(
        self, name: str, *, include_unknown: bool = False, include_canceled: bool = False
    ) -> builtins.list[Run]:
        """Retry its failed runs, as `runs.retry` does. Returns the new ones."""
        mine = self._permitted(name, "retry", self._policy.own_runs())
        which = mine if include_canceled else mine & (run.c.state == "failed")
        return retry(self._stores, self._caller, which, include_unknown)

    def _members(self, name: str) -> Condition:
        return (run.c.batch == checked_name("name", name)) & self._policy.visible(run)

    def _permitted(self, name: str, action: str, allowed: Condition) -> Condition:
        mine = self._members(name) & allowed
        if not self._stores.postgres.rows(select(run.c.id).where(mine).limit(1)):
            self.get(name)
            self._policy.require(
                False, f"{action} this batch", "the owners of its runs, and admins"
            )
        return mine

    def list(self, limit: int = 100, offset: int = 0) -> builtins.list[Batch]:
        """Newest first."""
        named = _COUNTS.where(run.c.batch.is_not(None), self._policy.visible(run))
        page = named.order_by(func.min(run.c.enqueued_on).desc(), run.c.batch)
        page = page.limit(checked("limit", Count, limit)).offset(checked("offset", Count, offset))
        return [Batch.model_validate(row._asdict()) for row in self._stores.postgres.rows(page)]
