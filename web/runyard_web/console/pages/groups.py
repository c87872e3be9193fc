"""A group's run queue and its settings. Names may hold a slash, so actions take them in forms."""

from fastapi import APIRouter, Response

from runyard.errors import NotFound
from runyard.overview.actions import run_actions
from runyard.overview.activity import depths
from runyard.overview.attention import blockages
from runyard.stores import tables
from runyard_web.console.visit import PAGE, SignedIn

router = APIRouter()


@router.get("/groups")
def groups(visit: SignedIn) -> Response:
    every, offset = visit.yard.groups.list(), visit.offset
    shown = every[offset : offset + PAGE]
    return visit.page(
        "groups",
        groups=shown,
        paging=(offset, PAGE, len(every) > offset + PAGE),
        depths=depths(visit.yard, [it.name for it in shown]),
    )


@router.get("/groups/{name:path}")
def queue(visit: SignedIn, name: str) -> Response:
    yard = visit.yard
    entries = yard.runs.queue(name, PAGE + 1, visit.offset, brief=True)
    try:
        group = yard.groups.get(name)
    except NotFound:
        if not entries:
            raise
        group = None  # One may see runs in a group that one does not see.
    counts = depths(yard, [name])[name]
    return visit.page(
        "queue",
        name=name,
        group=group,
        entries=entries[:PAGE],
        paging=(visit.offset, PAGE, len(entries) > PAGE),
        depth=counts,
        blockage=blockages(yard, tables.group.c.name == name).get(name),
        starts=yard.runs.forecasts(name, PAGE, visit.offset) if counts.queued else {},
        actions=run_actions(yard, [it.run for it in entries]),
        manages=yard.policy.grants.manages(name),
    )


@router.get("/settings/{name:path}")
def settings(visit: SignedIn, name: str) -> Response:
    yard = visit.yard
    return visit.page(
        "settings",
        name=name,
        group=yard.groups.get(name),
        flows=[it.name for it in yard.flows.list()],
        manages=yard.policy.grants.manages(name),
    )


@router.post("/groups/settings")
def update(visit: SignedIn) -> Response:
    visit.yard.groups.update(
        visit.text("group"),
        extended=visit.value("extended", bool),
        queue_timeout=visit.value("queue_timeout", float),
        quarantine_after=visit.value("quarantine_after", int),
    )
    return visit.done("Saved the settings.")


@router.post("/groups/maintenance")
def set_maintenance(visit: SignedIn) -> Response:
    group = visit.yard.groups.set_maintenance(visit.text("group"), visit.value("on", bool))
    return visit.done(f"{group.name} is {'in' if group.maintenance else 'out of'} maintenance.")


@router.post("/groups/limit")
def set_limit(visit: SignedIn) -> Response:
    name, at_most = visit.text("name").strip(), visit.value("at_most", int)
    visit.yard.groups.set_limit(visit.text("group"), name, at_most, visit.names("flows"))
    return visit.done(f"{'Lifted' if at_most is None else 'Set'} the limit {name}.")
