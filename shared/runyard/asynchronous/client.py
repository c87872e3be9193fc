"""The client for code that runs on an event loop."""

import asyncio
from copy import copy
from functools import partial
from typing import Self

from runyard.asynchronous import resources
from runyard.asynchronous.threads import Threads
from runyard.client import Client
from runyard.flows.app import App


class AsyncClient:
    """Takes the arguments of `Client`, and has its calls. `sync` is the `Client` behind it."""

    def __init__(
        self,
        database_url: str | None = None,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        app: App | None = None,
    ) -> None:
        self._threads = Threads()
        self._wrap(Client(database_url, redis_url, namespace=namespace, app=app))

    async def acting_as(self, user: str, team: str | None = None) -> Self:
        """A client that is held to this user's permissions. A `team` owns the jobs it starts."""
        return self._around(await self._threads.call(partial(self.sync.acting_as, user, team)))

    async def close(self) -> None:
        """Let the calls under way end, and close the connections. A later call opens new ones."""
        await self._threads.finish()
        await asyncio.to_thread(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _around(self, client: Client) -> Self:
        other = copy(self)
        other._wrap(client)
        return other

    def _wrap(self, client: Client) -> None:
        threads = self._threads
        self.sync = client
        self.settings = client.settings
        self.app = client.app
        self.runs = resources.AsyncRuns(client.runs, threads)
        self.batches = resources.AsyncBatches(client.batches, threads)
        self.lists = resources.AsyncWorkLists(client.lists, threads)
        self.flows = resources.AsyncFlows(client.flows, threads)
        self.groups = resources.AsyncGroups(client.groups, threads)
        self.machines = resources.AsyncMachines(client.machines, threads)
        self.access = resources.AsyncAccess(client.access, threads, self._around)
        self.jobs = resources.AsyncJobs(client.jobs, threads)
        self.schedules = resources.AsyncSchedules(client.schedules, threads)
        self.events = resources.AsyncEvents(client.events, threads)
