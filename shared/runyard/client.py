"""The client: every way to submit, see and steer work goes through it."""

from typing import Self

from runyard.fleet.groups import Groups
from runyard.fleet.machines import Machines
from runyard.flows.app import App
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
        self._stores = Stores(self.settings)
        self.runs = Runs(self._stores, SYSTEM_USER)
        self.groups = Groups(self._stores, SYSTEM_USER)
        self.machines = Machines(self._stores, SYSTEM_USER)

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self._stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
