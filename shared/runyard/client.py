"""The client: every way to submit, see and steer work goes through it."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

from runyard.caller import Caller
from runyard.fleet.groups import Groups
from runyard.fleet.machines import Machines
from runyard.flows.app import App
from runyard.jobs.api import Jobs
from runyard.jobs.events import Events
from runyard.jobs.schedules import Schedules
from runyard.runs.api import Runs
from runyard.settings import Settings
from runyard.stores.connect import Stores
from runyard.stores.tables import SYSTEM_USER


class Client:
    """Connects on first use, and may be shared across threads and forks.

    Arguments left out come from the `RUNYARD_*` variables, or else from `runyard up`.
    """

    def __init__(
        self,
        database_url: str | None = None,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        app: App | None = None,
    ) -> None:
        self.settings = Settings.load(
            database_url=database_url, redis_url=redis_url, namespace=namespace
        )
        self.app = app
        self.stores = Stores(self.settings)
        self._act_as(Caller(SYSTEM_USER))

    def inside(self, **circumstances: Any) -> Self:
        """A client on the same connections, for calls from within a job or a step."""
        inner = copy(self)
        inner._act_as(replace(self._caller, **circumstances))
        return inner

    def _act_as(self, caller: Caller) -> None:
        self._caller = caller
        self.runs = Runs(self.stores, caller)
        self.groups = Groups(self.stores, caller.user)
        self.machines = Machines(self.stores, caller.user)
        self.jobs = Jobs(self.stores, caller)
        self.schedules = Schedules(self.stores, caller)
        self.events = Events(self.stores, caller, self.app, self.inside)

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self.stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
