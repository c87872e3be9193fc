"""The resources of `AsyncClient`. Each call is listed, so that type checkers see its signature."""

import builtins
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from runyard.access.api import Access
from runyard.asynchronous.threads import Threads
from runyard.asynchronous.twins import Resource, twin
from runyard.client import Client
from runyard.fleet.groups import Groups
from runyard.fleet.machines import Machines
from runyard.flows.catalog import Flows
from runyard.jobs.api import Jobs
from runyard.jobs.events import Events
from runyard.jobs.schedules import Schedules
from runyard.runs.api import Runs
from runyard.runs.batches import Batches
from runyard.runs.models import Run, RunRef
from runyard.worklists.api import WorkLists
lazy from runyard.asynchronous.client import AsyncClient


class AsyncRuns(Resource):
    submit = twin(Runs.submit)
    submit_many = twin(Runs.submit_many)
    get = twin(Runs.get)
    find = twin(Runs.find)
    wait = twin(Runs.wait, waits=True)
    list = twin(Runs.list)
    queue = twin(Runs.queue)
    set_priority = twin(Runs.set_priority)
    move_to_top = twin(Runs.move_to_top)
    undo_move_to_top = twin(Runs.undo_move_to_top)
    cancel = twin(Runs.cancel)
    explain = twin(Runs.explain)
    history = twin(Runs.history)
    logs = twin(Runs.logs)
    attachments = twin(Runs.attachments)
    attachment = twin(Runs.attachment)
    parent = twin(Runs.parent)
    cancel_parent = twin(Runs.cancel_parent)
    forecast = twin(Runs.forecast)
    forecasts = twin(Runs.forecasts)

    if TYPE_CHECKING:  # Overloads do not pass through `twin`.

        @overload
        async def retry(
            self,
            id: RunRef,
            inputs: Mapping[str, Any] | None = None,
            *,
            include_unknown: bool = False,
        ) -> Run: ...

        @overload
        async def retry(
            self,
            id: builtins.list[RunRef] | builtins.list[Run],
            inputs: Mapping[str, Any] | None = None,
            *,
            include_unknown: bool = False,
        ) -> builtins.list[Run]: ...

        async def retry(self, *arguments: Any, **options: Any) -> Any: ...

    else:
        retry = twin(Runs.retry)


class AsyncBatches(Resource):
    get = twin(Batches.get)
    wait = twin(Batches.wait, waits=True)
    cancel = twin(Batches.cancel)
    retry = twin(Batches.retry)
    list = twin(Batches.list)
    forecast = twin(Batches.forecast)


class AsyncFlows(Resource):
    get = twin(Flows.get)
    unknown = twin(Flows.unknown)
    list = twin(Flows.list)


class AsyncGroups(Resource):
    create = twin(Groups.create)
    update = twin(Groups.update)
    set_maintenance = twin(Groups.set_maintenance)
    set_limit = twin(Groups.set_limit)
    get = twin(Groups.get)
    list = twin(Groups.list)
    delete = twin(Groups.delete)


class AsyncMachines(Resource):
    get = twin(Machines.get)
    set_maintenance = twin(Machines.set_maintenance)
    drain = twin(Machines.drain, waits=True)
    sign_in = twin(Machines.sign_in)
    sign_out = twin(Machines.sign_out)
    remove = twin(Machines.remove)
    list = twin(Machines.list)


class AsyncJobs(Resource):
    enqueue = twin(Jobs.enqueue)
    enqueue_many = twin(Jobs.enqueue_many)
    bulk_delete = twin(Jobs.bulk_delete)
    get = twin(Jobs.get)
    find = twin(Jobs.find)
    data = twin(Jobs.data)
    logs = twin(Jobs.logs)
    attachments = twin(Jobs.attachments)
    attachment = twin(Jobs.attachment)
    wait = twin(Jobs.wait, waits=True)
    explain = twin(Jobs.explain)
    diagnose = twin(Jobs.diagnose)
    cancel = twin(Jobs.cancel)
    pause = twin(Jobs.pause)
    resume = twin(Jobs.resume)
    postpone = twin(Jobs.postpone)
    update = twin(Jobs.update)
    update_many = twin(Jobs.update_many)
    set_recurrence = twin(Jobs.set_recurrence)
    delete = twin(Jobs.delete)
    list = twin(Jobs.list)
    is_served = twin(Jobs.is_served)


class AsyncSchedules(Resource):
    set = twin(Schedules.set)  # type: ignore[arg-type]  # Its `**run` could hold a `self`.
    get = twin(Schedules.get)
    pause = twin(Schedules.pause)
    resume = twin(Schedules.resume)
    skip_next = twin(Schedules.skip_next)
    run_now = twin(Schedules.run_now)
    delete = twin(Schedules.delete)
    list = twin(Schedules.list)


class AsyncWorkLists(Resource):
    submit = twin(WorkLists.submit)
    status = twin(WorkLists.status)
    wait = twin(WorkLists.wait, waits=True)


class AsyncEvents(Resource):
    publish = twin(Events.publish)


class AsyncAccess(Resource):
    me = twin(Access.me)
    users = twin(Access.users)
    create_user = twin(Access.create_user)
    update_user = twin(Access.update_user)
    set_privilege = twin(Access.set_privilege)
    teams = twin(Access.teams)
    create_team = twin(Access.create_team)
    delete_team = twin(Access.delete_team)
    add_to_team = twin(Access.add_to_team)
    remove_from_team = twin(Access.remove_from_team)
    business_units = twin(Access.business_units)
    create_business_unit = twin(Access.create_business_unit)
    delete_business_unit = twin(Access.delete_business_unit)
    share_flow = twin(Access.share_flow)
    unshare_flow = twin(Access.unshare_flow)
    share_job = twin(Access.share_job)
    unshare_job = twin(Access.unshare_job)
    share_group = twin(Access.share_group)
    unshare_group = twin(Access.unshare_group)
    create_connection = twin(Access.create_connection)
    delete_connection = twin(Access.delete_connection)
    connections = twin(Access.connections)
    get_connection = twin(Access.get_connection)
    share_connection = twin(Access.share_connection)
    unshare_connection = twin(Access.unshare_connection)
    shares = twin(Access.shares)
    allow_callback_host = twin(Access.allow_callback_host)
    disallow_callback_host = twin(Access.disallow_callback_host)
    callback_hosts = twin(Access.callback_hosts)
    create_token = twin(Access.create_token)
    tokens = twin(Access.tokens)
    revoke_token = twin(Access.revoke_token)
    create_sign_in_link = twin(Access.create_sign_in_link)
    open_session = twin(Access.open_session)
    close_session = twin(Access.close_session)
    audit = twin(Access.audit)

    def __init__(
        self, original: Access, threads: Threads, around: Callable[[Client], AsyncClient]
    ) -> None:
        super().__init__(original, threads)
        self._around = around

    async def authenticate(self, token: str, *, session: bool = False) -> AsyncClient:
        """A client for one request, with what the token's user may do at this moment."""
        check = partial(self._original.authenticate, token, session=session)
        return self._around(await self._threads.call(check))
