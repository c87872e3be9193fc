"""Each row of the permission table, for every kind of user, through the client and over HTTP."""

from functools import partial
from types import SimpleNamespace

import pytest
from httpx2 import Response

from runyard import NotFound, PermissionDenied
from runyard.monitoring.metrics import exposition
from support.site import Site
from support.web import CRM, Web

ADMINS = {"admin", "environment"}
# Each has just what its name says. `owner` owns the rows, and is in the unit of the `unit_` users.
USERS = {
    *ADMINS,
    *("reader", "owner", "teammate", "flow", "group", "flow_and_group", "flow_and_connection"),
    *("connection", "co_owner", "stranger", "unit_reader", "unit_all", "far_unit_all", "all"),
}
WITH_FLOW = {"owner", "flow", "flow_and_group", "flow_and_connection"}
SEE_RUN = ADMINS | WITH_FLOW | {"reader", "co_owner"}
SEE_GROUP = USERS - {
    "teammate",
    "flow",
    "stranger",
    "unit_reader",
    "unit_all",
    "far_unit_all",
    "all",
}
SEE_JOB = ADMINS | {"reader", "owner", "teammate", "unit_reader", "unit_all", "all"}
CHANGE_JOB = SEE_JOB - {"reader", "unit_reader"}
MANAGE = ADMINS | {"co_owner"}


@pytest.fixture(scope="module")
def world(stack, tmp_path_factory):
    with Site(stack.urls, tmp_path_factory.mktemp("permissions")) as site:
        web, access = Web(site), site.yard.access
        site.puppet(flows=["pay"])
        access.create_business_unit("north")
        access.create_team("finance", "north")
        access.create_connection("c", "g", "robot")
        roles = {
            "admin": "system-administrator",
            "environment": "environment-admin",
            "reader": "reader",
        }
        for name in USERS:
            near = name == "owner" or name.startswith("unit_")
            access.create_user(name, roles.get(name), "north" if near else None)
            if name in WITH_FLOW:
                access.share_flow("pay", name)
                access.share_job("close", name)
            if "group" in name or name in ("owner", "co_owner"):
                access.share_group("g", name, "co-owner" if name == "co_owner" else "user")
            if "connection" in name:
                access.share_connection("c", name)
            if name in ("owner", "teammate"):
                access.add_to_team("finance", name)
            if "unit" in name or name == "all":
                for privilege in ["read"] if name == "unit_reader" else ["read", "write", "delete"]:
                    access.set_privilege(
                        name, privilege, "all" if name == "all" else "business-unit"
                    )
        site.yard.groups.set_maintenance("g", True)
        yield SimpleNamespace(yard=site.yard, apis={name: web.acting_as(name) for name in USERS})


def posting(path, action, **body):
    return lambda api, it: api.post(f"{path.format(it)}/{CRM}.{action}", json=body)


def expanding_the_parent(api, it):
    response = api.get(RUN.format(it), params={"$expand": "parent"})
    return Response(404) if response.is_success and not response.json()["parent"] else response


def submitting(run_as):
    def arguments(user):
        return {"flow": "pay", "target": "g"}, user.upper() if run_as == "self" else run_as

    def call(yard, _):
        row, user = arguments(yard.policy.user)
        yard.runs.submit(**row, run_as=user)

    def request(api, it):
        row, user = arguments(it.user)
        return api.post("SubmitRun", json=row | {"runAs": user})

    return call, request


RUN, JOB = "flowsessions({0.run})", "asyncoperations({0.job})"
GROUP, MACHINE = "flowmachinegroups(name='g')", "flowmachines(name='m1')"
# Action: who may, who is told that they may not (others find nothing), the call, and the request.
TABLE = {
    "see a run": (
        SEE_RUN,
        set(),
        lambda y, it: y.runs.get(it.run),
        lambda api, it: api.get(RUN.format(it)),
    ),
    "read its log": (
        SEE_RUN,
        set(),
        lambda y, it: y.runs.logs(it.run),
        lambda api, it: api.get(f"{RUN.format(it)}/log/$value"),
    ),
    "submit": (ADMINS | {"owner", "flow_and_group"}, USERS, *submitting(None)),
    "submit as oneself": (ADMINS | {"owner", "flow_and_group"}, USERS, *submitting("self")),
    "submit by connection": (ADMINS | {"flow_and_connection"}, USERS, *submitting("Robot")),
    "submit as another": (ADMINS, USERS, *submitting("boss")),
    "change priority": (
        MANAGE | {"owner"},
        SEE_RUN,
        lambda y, it: y.runs.set_priority(it.run, "high"),
        posting(RUN, "SetPriority", priority="high"),
    ),
    "cancel a run": (
        MANAGE | {"owner"},
        SEE_RUN,
        lambda y, it: y.runs.cancel(it.run),
        posting(RUN, "CancelDesktopFlowRun"),
    ),
    "move to top": (
        MANAGE,
        SEE_RUN,
        lambda y, it: y.runs.move_to_top(it.run),
        posting(RUN, "MoveToTop"),
    ),
    "undo a move": (
        MANAGE,
        SEE_RUN,
        lambda y, it: y.runs.undo_move_to_top(it.run),
        posting(RUN, "UndoMoveToTop"),
    ),
    "a machine's maintenance": (
        MANAGE,
        SEE_GROUP,
        lambda y, _: y.machines.set_maintenance("m1", True),
        posting(MACHINE, "SetMaintenance", on=True),
    ),
    "a group's settings": (
        MANAGE,
        SEE_GROUP,
        lambda y, _: y.groups.update("g", extended=True),
        posting(GROUP, "ConfigureGroup", extended=True),
    ),
    "sign someone out": (
        ADMINS,
        SEE_GROUP,
        lambda y, _: y.machines.sign_out("m1", "x"),
        posting(MACHINE, "SignOut", user="x"),
    ),
    "view the parent": (
        SEE_RUN & SEE_JOB,
        set(),
        lambda y, it: y.runs.parent(it.run),
        expanding_the_parent,
    ),
    "cancel the parent": (
        ADMINS | {"owner"},
        SEE_RUN & SEE_JOB,
        lambda y, it: y.runs.cancel_parent(it.run),
        posting(RUN, "CancelParent"),
    ),
    "start a job": (
        ADMINS | WITH_FLOW,
        USERS,
        lambda y, _: y.jobs.enqueue("close"),
        lambda api, _: api.post("StartJob", json={"name": "close"}),
    ),
    "read a job": (
        SEE_JOB,
        set(),
        lambda y, it: y.jobs.get(it.job),
        lambda api, it: api.get(JOB.format(it)),
    ),
    "manage a job": (
        CHANGE_JOB,
        SEE_JOB,
        lambda y, it: y.jobs.cancel(it.job),
        lambda api, it: api.patch(JOB.format(it), json={"statuscode": 32}),
    ),
    "delete a job": (
        CHANGE_JOB,
        SEE_JOB,
        lambda y, it: y.jobs.delete(it.job),
        lambda api, it: api.delete(JOB.format(it)),
    ),
    "read the metrics": (
        ADMINS | {"reader"},
        USERS,
        lambda y, _: exposition(y),
        lambda api, _: api.get(api.base_url.join("/metrics")),
    ),
}


def through_the_client(call, yard, it):
    try:
        call(yard.acting_as(it.user), it)
    except PermissionDenied:
        return 403
    except NotFound:
        return 404
    return 200


def over_http(request, apis, it):
    response = request(apis[it.user], it)
    return 200 if response.is_success else response.status_code


@pytest.mark.parametrize("way", ["client", "http"])
@pytest.mark.parametrize("action", TABLE)
def test_who_may(world, action, way):
    allowed, told, call, request = TABLE[action]
    owner = world.yard.acting_as("owner", team="finance")
    attempt = (
        partial(through_the_client, call, world.yard)
        if way == "client"
        else partial(over_http, request, world.apis)
    )
    outcomes, job = {}, None
    for user in USERS:
        if not job:
            job = owner.jobs.enqueue("close")
            run = owner.inside(parent_id=job.id).runs.submit("pay", target="g")
        outcomes[user] = attempt(SimpleNamespace(user=user, run=run.id, job=job.id))
        if outcomes[user] == 200:
            job = None
    assert outcomes == {it: 200 if it in allowed else 403 if it in told else 404 for it in USERS}
