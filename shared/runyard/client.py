"""The client: every way to submit, see and steer work goes through it."""

from copy import copy, replace
from typing import Any, Self
from uuid import UUID

from sqlalchemy import select

from runyard.access.api import Access
from runyard.access.grants import grants_of, grants_query
from runyard.access.people import id_of
from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import NotFound
from runyard.fleet.groups import Groups
from runyard.fleet.machines import Machines
from runyard.flows.app import App
from runyard.flows.catalog import Flows
from runyard.jobs.api import Jobs
from runyard.jobs.events import Events
from runyard.jobs.family import require_owner
from runyard.jobs.schedules import Schedules
from runyard.runs.api import Runs
from runyard.runs.batches import Batches
from runyard.settings import Settings
from runyard.stores import access_tables
from runyard.stores.access_tables import system_user
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction
from runyard.stores.job_tables import job
from runyard.stores.tables import SYSTEM_USER, run
lazy from runyard.worklists.api import WorkLists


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
        # Of a handler's client: its own job, to which it may add children whoever owns that.
        self._job_id: UUID | None = None
        self._act_as(Caller(SYSTEM_USER))

    @property
    def lists(self) -> WorkLists:
        return WorkLists(self.stores, self._caller)

    def acting_as(self, user: str, team: str | None = None) -> Self:
        """A client that is held to this user's permissions. A `team` owns the jobs it starts."""
        self.policy.require_admin("act as someone else")
        with self.stores.postgres.connect() as connection:
            its_row = system_user.c.id == id_of(connection, user, system_user)
            grants = grants_of(connection.execute(grants_query(its_row)).one())
            team_id = None if team is None else id_of(connection, team, access_tables.team)
        other = self._as(grants.name, team_id)
        other.policy.require_team()
        return other

    def for_run(self, id: UUID) -> Self:
        """A client for a flow, which acts as the owner of its run."""
        self.policy.require_admin("act as someone else")
        about = select(run.c.owner, run.c.depth).filter_by(id=id)
        for user, depth in self.stores.postgres.rows(about):
            return self._as(user, depth=depth or 0)
        raise NotFound(f"There is no run {id}.")

    def for_job(self, id: UUID) -> Self:
        """A client for a handler, which acts as whoever started its job."""
        self.policy.require_admin("act as someone else")
        about = select(system_user.c.name, job.c.owning_team, job.c.depth).where(job.c.id == id)
        for user, team, depth in self.stores.postgres.rows(
            about.where(system_user.c.id == job.c.created_by)
        ):
            handlers = self._as(user, team, depth=depth)
            handlers._job_id = id
            return handlers
        raise NotFound(f"There is no job {id}.")

    def inside(self, parent_id: UUID, transaction: Transaction | None = None) -> Self:
        """A client for the same user, whose runs and jobs are children of one that they own."""
        if parent_id != self._job_id:
            require_owner(self.stores, self.policy, parent_id, "add to")
        return self._with(parent_id=parent_id, transaction=self._caller.joining(transaction))

    def _as(self, user: str, team: UUID | None = None, **circumstances: Any) -> Self:
        return self._with(user=user, team=team, grants=None, **circumstances)

    def _with(self, **circumstances: Any) -> Self:
        """A client on the same connections. Nothing here checks who may be whom."""
        inner = copy(self)
        inner._job_id = None
        inner._act_as(replace(self._caller, **circumstances))
        return inner

    def _act_as(self, caller: Caller) -> None:
        self._caller = caller
        self.policy = Policy(self.stores, caller)
        self.runs = Runs(self.stores, caller)
        self.batches = Batches(self.stores, caller)
        self.flows = Flows(self.stores, caller)
        self.groups = Groups(self.stores, self.policy)
        self.machines = Machines(self.stores, self.policy)
        self.access = Access(self.stores, self.policy, self._with)
        self.jobs = Jobs(self.stores, caller)
        self.schedules = Schedules(self.stores, caller)
        self.events = Events(self.stores, caller, self.app, self._with)

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self.stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
