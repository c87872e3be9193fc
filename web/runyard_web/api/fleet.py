"""Queues, groups and machines."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from runyard.jobs.entities import GROUPS, MACHINES
from runyard.query.expression import Payload
from runyard.query.options import whole_number
from runyard.query.selection import MAX_PAGE
from runyard.runs.models import Mode, Priority, QueueEntry, QueueStatus
from runyard_web.api.answers import NAMESPACE, Time, no_content
from runyard_web.api.call import Key, PlainCall, QueryCall

router = APIRouter(tags=["Queues and machines"])

_ON_GROUP = f"/flowmachinegroups({{key:path}})/{NAMESPACE}"
_ON_MACHINE = f"/flowmachines({{key:path}})/{NAMESPACE}"


class SetGroupMaintenance(Payload):
    on: bool


class SetMachineMaintenance(SetGroupMaintenance):
    reason: str | None = None


class ConfigureGroup(Payload):
    extended: bool | None = None
    queueTimeout: float | None = None
    quarantineAfter: int | None = None


class SetLimit(Payload):
    name: str
    atMost: int | None
    flows: tuple[str, ...] = ()


class Session(Payload):
    user: str


class QueuedRun(BaseModel):
    flowsessionid: UUID
    position: int | None
    status: QueueStatus
    flow: str
    priority: Priority
    movedtotop: bool
    mode: Mode
    runas: str | None
    machine: str | None
    owner: str
    createdon: Time


class RetrieveQueueResponse(BaseModel):
    runs: list[QueuedRun]


@router.get(f"{_ON_GROUP}.RetrieveQueue", response_model=RetrieveQueueResponse)
def retrieve_queue(
    call: QueryCall,
    key: str,
    top: Annotated[str, Query(alias="$top")] = "100",
    skip: Annotated[str, Query(alias="$skip")] = "0",
) -> Response:
    """A group's running runs, and then its waiting ones in order."""
    call.options(("$top", "$skip"))
    page = whole_number("$top", top, 0, MAX_PAGE), whole_number("$skip", skip)
    # One may have runs in a group that one does not see, so a name is not looked up.
    by, value = Key(GROUPS, key).parts()
    target = str(value) if by == GROUPS.title else call.name_of(GROUPS, key)
    entries = call.client.runs.queue(target, *page, brief=True)
    return call.result(RetrieveQueueResponse(runs=[_queued(entry) for entry in entries]))


@router.post(f"{_ON_GROUP}.SetMaintenance", status_code=204)
def set_group_maintenance(call: PlainCall, key: str, body: SetGroupMaintenance) -> Response:
    """In maintenance a group starts nothing, and its running runs go on."""
    call.client.groups.set_maintenance(call.name_of(GROUPS, key), body.on)
    return no_content()


@router.post(f"{_ON_GROUP}.ConfigureGroup", status_code=204)
def configure_group(call: PlainCall, key: str, body: ConfigureGroup) -> Response:
    """Change the settings given. Null makes extended automatic, and turns the others off."""
    call.client.groups.update(call.name_of(GROUPS, key), **body.arguments())
    return no_content()


@router.post(f"{_ON_GROUP}.SetLimit", status_code=204)
def set_limit(call: PlainCall, key: str, body: SetLimit) -> Response:
    """Cap how many runs of these flows execute at once. Zero holds them, and null lifts it."""
    call.client.groups.set_limit(call.name_of(GROUPS, key), **body.arguments())
    return no_content()


@router.post(f"{_ON_MACHINE}.SetMaintenance", status_code=204)
def set_machine_maintenance(call: PlainCall, key: str, body: SetMachineMaintenance) -> Response:
    """In maintenance a machine starts nothing, and its running runs go on."""
    call.client.machines.set_maintenance(call.name_of(MACHINES, key), **body.arguments())
    return no_content()


@router.post(f"{_ON_MACHINE}.SignIn", status_code=204)
def sign_in(call: PlainCall, key: str, body: Session) -> Response:
    """Open a user's session for attended runs."""
    call.client.machines.sign_in(call.name_of(MACHINES, key), body.user)
    return no_content()


@router.post(f"{_ON_MACHINE}.SignOut", status_code=204)
def sign_out(call: PlainCall, key: str, body: Session) -> Response:
    """Close a user's session. An attended run in it fails."""
    call.client.machines.sign_out(call.name_of(MACHINES, key), body.user)
    return no_content()


def _queued(entry: QueueEntry) -> QueuedRun:
    run = entry.run
    return QueuedRun(
        flowsessionid=run.id,
        position=entry.position,
        status=entry.status,
        flow=run.flow,
        priority=run.priority,
        movedtotop=run.moved_to_top,
        mode=run.mode,
        runas=run.run_as,
        machine=run.machine,
        owner=run.owner,
        createdon=run.enqueued_on,
    )
