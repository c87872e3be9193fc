"""Runyard's tables as Dataverse's entities: the names by which queries know their columns."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Table,
    Text,
    case,
    cast,
    func,
    literal,
    or_,
    select,
    union_all,
)

from runyard.access.policy import Policy
from runyard.jobs.codes import OPERATION_TYPES, StateCode, StatusCode
from runyard.jobs.models import Job
from runyard.query.compile import compile_filter
from runyard.query.entity import Entity, Link, relate
from runyard.query.scope import Statement, Viewer
from runyard.queues.entries import EXTENDED
from runyard.stores.access_tables import business_unit, system_user, team, team_member
from runyard.stores.job_tables import file_attachment, handler, job
from runyard.stores.tables import flow, group, machine, run, worker
from runyard.values import checked
lazy from runyard.query.parse import parse_filter

FLOW_SESSION_STATUS = {"running": 2, "queued": 3, "succeeded": 4, "canceled": 7, "failed": 8}
_MAINTENANCE = {0: "Active", 2: "Maintenance"}


def _own(table: Table, keys: str) -> dict[str, ColumnElement[Any]]:
    return {key.replace("_", ""): table.c[key] for key in keys.split()}


def _milliseconds(start: ColumnElement[Any], end: ColumnElement[Any]) -> ColumnElement[int]:
    return cast(func.date_part("epoch", end - start) * 1000, BigInteger)


_LOOKUPS = {
    *("owner_id", "owning_user", "owning_team", "owning_business_unit", "owning_extension_id"),
    *("created_by", "modified_by", "regarding_object_id"),
}
JOBS = Entity(
    "asyncoperation",
    {
        f"_{it.name}_value" if it.key in _LOOKUPS else str(it.name): it
        for it in job.c
        if it.key in Job.model_fields and it.key not in ("data", "output")
    }
    | {"data": cast(job.c.data, Text)},
    labels={
        "statecode": {int(it): it.label for it in StateCode},
        "statuscode": {int(it): it.label for it in StatusCode},
        "operationtype": OPERATION_TYPES,
    },
)

RUNS = Entity(
    "flowsession",
    {
        "flowsessionid": run.c.id,
        "name": run.c.flow,
        "statecode": literal(0),  # In Dataverse too, a finished run is Active.
        "statuscode": case(FLOW_SESSION_STATUS, value=run.c.state),
        "runmode": case({"attended": 1, "unattended": 2}, value=run.c.mode),
        "sessionusername": run.c.run_as,
        "createdon": run.c.enqueued_on,
        "modifiedon": func.coalesce(run.c.completed_on, run.c.started_on, run.c.enqueued_on),
        "runduration": _milliseconds(run.c.enqueued_on, run.c.completed_on),
        "runwaitduration": _milliseconds(run.c.enqueued_on, run.c.started_on),
        "runexecutionduration": _milliseconds(run.c.started_on, run.c.completed_on),
        **_own(run, "started_on completed_on error_code error_message"),
        **_own(run, "flow target state mode priority run_as machine batch key owner attempt"),
        **_own(run, "parent_id enqueued_on requires timeout progress app_version retry_of"),
        "movedtotop": run.c.moved.is_not(None),
    },
    labels={
        "statecode": {0: "Active"},
        "statuscode": {2: "Running", 3: "Waiting", 4: "Succeeded", 7: "Cancelled", 8: "Failed"},
        "runmode": {1: "Attended", 2: "Unattended"},
    },
)

_AGENT = select(worker).where(worker.c.id == machine.c.worker_id).correlate_except(worker)
MACHINES = Entity(
    "flowmachine",
    {
        "flowmachineid": machine.c.id,
        "statecode": case((machine.c.maintenance | machine.c.draining, 2), else_=0),
        "statuscode": case((machine.c.maintenance, 4), (machine.c.draining, 5), else_=1),
        "sessioncapacity": machine.c.slots,
        "hostingtype": literal(0),
        "lastheartbeatdate": func.coalesce(
            machine.c.offline_since, _AGENT.with_only_columns(worker.c.renewed_on).scalar_subquery()
        ),
        "online": _AGENT.where(worker.c.lease_until > func.now()).exists(),
        "group": machine.c.group_name,
        **_own(machine, "name created_on owner labels signed_in maintenance_reason app_version"),
    },
    labels={
        "statecode": _MAINTENANCE,
        "statuscode": {1: "Active", 4: "ManualMaintenance", 5: "DrainMode"},
        "hostingtype": {0: "Customer"},
    },
    unique_titles=True,
)

GROUPS = Entity(
    "flowmachinegroup",
    {
        "flowmachinegroupid": group.c.id,
        "statecode": case((group.c.maintenance, 2), else_=0),
        "statuscode": case((group.c.maintenance, 3), else_=1),
        "preferredqueuingtype": case((EXTENDED, 1), else_=0),
        **_own(group, "name created_on owner queue_timeout quarantine_after limits"),
    },
    labels={
        "statecode": _MAINTENANCE,
        "statuscode": {1: "Active", 3: "ManualMaintenance"},
        "preferredqueuingtype": {0: "FIFO", 1: "ExtendedQueuePrioritization"},
    },
    unique_titles=True,
)

FLOWS = Entity(
    "workflow",
    {
        "workflowid": flow.c.id,
        "category": literal(6),
        "statecode": literal(1),
        "statuscode": literal(2),
        **_own(flow, "name created_on owner"),
    },
    labels={
        "category": {6: "Desktop Flow"},
        "statecode": {1: "Activated"},
        "statuscode": {2: "Activated"},
    },
    unique_titles=True,
)

STEPS = Entity(
    "sdkmessageprocessingstep",
    {
        "sdkmessageprocessingstepid": handler.c.id,
        **_own(handler, "name operation_type concurrency"),
    },
    labels={"operationtype": OPERATION_TYPES},
    unique_titles=True,
)
FILES = Entity(
    "fileattachment",
    {
        "fileattachmentid": file_attachment.c.id,
        "_objectid_value": file_attachment.c.objectid,
        **_own(file_attachment, "objectidtypecode filename mimetype filesizeinbytes"),
        **_own(file_attachment, "regardingfieldname createdon"),
    },
    title="filename",
)
USERS = Entity(
    "systemuser",
    {
        "systemuserid": system_user.c.id,
        "ownerid": system_user.c.id,
        "fullname": system_user.c.name,
        "isdisabled": system_user.c.disabled,
        "_businessunitid_value": system_user.c.business_unit,
    },
    title="fullname",
    unique_titles=True,
)
TEAMS = Entity(
    "team",
    {
        "teamid": team.c.id,
        "ownerid": team.c.id,
        "name": team.c.name,
        "_businessunitid_value": team.c.business_unit,
    },
    unique_titles=True,
)
BUSINESS_UNITS = Entity(
    "businessunit",
    {"businessunitid": business_unit.c.id, "name": business_unit.c.name},
    unique_titles=True,
)

_OWNERS = (system_user, team)
_PRINCIPAL = union_all(
    *(select(it.c.id, it.c.name, literal(it.name, Text).label("kind")) for it in _OWNERS)
).subquery()
PRINCIPALS = Entity(
    "principal",
    {"ownerid": _PRINCIPAL.c.id, "name": _PRINCIPAL.c.name, "owneridtype": _PRINCIPAL.c.kind},
    kind="owneridtype",
)

relate(JOBS, "ownerid", PRINCIPALS, "_ownerid_value")
relate(JOBS, "createdby", USERS, "_createdby_value", back="lk_asyncoperation_createdby")
relate(JOBS, "modifiedby", USERS, "_modifiedby_value")
relate(JOBS, "owninguser", USERS, "_owninguser_value", back="system_user_asyncoperation")
relate(JOBS, "owningteam", TEAMS, "_owningteam_value", back="team_asyncoperation")
relate(JOBS, "owningbusinessunit", BUSINESS_UNITS, "_owningbusinessunit_value")
relate(JOBS, "owningextensionid", STEPS, "_owningextensionid_value")
relate(
    RUNS,
    "regardingobjectid_process",
    FLOWS,
    "_regardingobjectid_value",
    "flow",
    "workflow_flowsession",
)
relate(
    RUNS, "MachineId", MACHINES, "_machineid_value", "machine", "flowmachine_flowsession_MachineId"
)
relate(
    RUNS,
    "MachineGroupId",
    GROUPS,
    "_machinegroupid_value",
    "target",
    "flowmachinegroup_flowsession_MachineGroupId",
)
relate(RUNS, "createdby", USERS, "_createdby_value", "owner")
relate(
    MACHINES,
    "flowmachinegroupid",
    GROUPS,
    "_flowmachinegroupid_value",
    "group",
    "flowmachinegroup_flowmachine",
)
for _entity in (RUNS, MACHINES, GROUPS, FLOWS):
    relate(_entity, "ownerid", USERS, "_ownerid_value", "owner")
for _entity in (USERS, TEAMS):
    relate(_entity, "businessunitid", BUSINESS_UNITS, "_businessunitid_value")
for _entity in (RUNS, MACHINES, GROUPS):
    _name = f"regardingobjectid_{_entity.name}"
    JOBS.links[_name] = Link(_name, _entity, "_regardingobjectid_value", _entity.key)
for _entity in (JOBS, RUNS):
    _entity.links["parent"] = Link("parent", JOBS, "parentid", JOBS.key)
    _name = f"{_entity.name}_FileAttachments"
    _entity.links[_name] = Link(_name, FILES, _entity.key, "_objectid_value", many=True)

ENTITIES = {
    entity.name: entity
    for entity in (
        *(JOBS, RUNS, MACHINES, GROUPS, FLOWS),
        *(STEPS, FILES, USERS, TEAMS, BUSINESS_UNITS, PRINCIPALS),
    )
}


def matching(policy: Policy, entity: Entity, filter: str) -> ColumnElement[bool]:
    """The rows that this OData text selects, as the policy's user sees them."""
    return compile_filter(parse_filter(checked("filter", str, filter)), entity, viewer_of(policy))


def viewer_of(policy: Policy) -> Viewer:
    def visible(table: FromClause) -> ColumnElement[bool]:
        if not table.is_derived_from(_PRINCIPAL):
            return policy.visible(table)
        owners = (it.alias() for it in _OWNERS)
        return or_(*(table.c.id.in_(select(it.c.id).where(policy.visible(it))) for it in owners))

    def ids(what: str) -> Statement:
        me = system_user.alias()
        column = {"user": me.c.id, "business_unit": me.c.business_unit}.get(what)
        if column is None:
            mine = select(team_member.c.team_id).join(me, me.c.id == team_member.c.user_id)
        else:
            mine = select(column)
        return mine.where(me.c.name == policy.user)

    return Viewer(visible, ids, policy.shown)
