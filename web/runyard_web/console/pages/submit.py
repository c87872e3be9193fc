"""The forms that submit one run, and a work list."""

from typing import Any

from fastapi import APIRouter, Response
from starlette.datastructures import UploadFile

from runyard.errors import InvalidInput
from runyard.overview.fleet import group_names, groups_offering
from runyard.worklists.advice import options_as
from runyard_web.console import inputs
from runyard_web.console.rendering import link, zone_of
from runyard_web.console.visit import SignedIn, Visit

router = APIRouter()
_READING = ("sheet", "decimal", "dates", "encoding")
FIELDS = {
    "again": "the option “Also run rows that were submitted before”",
    "columns": "the option “Columns to rename: {} = {}”",
    "dates": "the option “Dates: {}”",
    "decimal": "the option “Decimal mark: {}”",
    "encoding": "the option “Encoding: {}”",
    "ignore": "the option “Columns to ignore: {}”",
    "inputs": "the option “Inputs for every row”",
    "sheet": "the option “Sheet”",
    "timezone": "{}",  # The browser's is always given.
    "totals": "the option “No row is a total”",
}


@router.get("/submit")
def run_form(visit: SignedIn) -> Response:
    return _form(visit, "submit")


@router.get("/upload")
def list_form(visit: SignedIn) -> Response:
    return _form(visit, "upload")


@router.post("/submit")
def submit(visit: SignedIn) -> Response:
    flow, options = visit.text("flow"), _options(visit)
    schema = visit.yard.flows.get(flow, options["target"]).inputs_schema
    given = inputs.read_inputs(visit, schema)
    run = visit.yard.runs.submit(flow, given, key=visit.value("key", str), **options)
    return visit.go(link("runs", run.id))


@router.post("/upload")
def upload(visit: SignedIn) -> Response:
    """A dry run, unless it is confirmed. The browser sends the file both times."""
    file = visit.given.get("file")
    if not isinstance(file, UploadFile) or not file.filename:
        raise InvalidInput("Choose a file.")
    with options_as(FIELDS):
        submission = visit.yard.lists.submit(
            visit.text("flow"),
            file.file.read(),
            filename=file.filename,
            dry_run=not visit.value("confirmed", bool),
            again=bool(visit.value("again", bool)),
            totals=not visit.value("no_totals", bool),
            inputs=inputs.json_object(visit, "inputs"),
            columns=_renamed(visit),
            ignore=visit.names("ignore"),
            timezone=str(zone_of(visit.request)),
            **{name: value for name in _READING if (value := visit.value(name, str))},
            **_options(visit),
        )
    if submission.dry_run:
        return visit.page("parts/dry_run", submission=submission)
    return visit.go(link("batches", submission.batch))


def _renamed(visit: Visit) -> dict[str, str]:
    renamed = {}
    for line in filter(str.strip, visit.text("columns").splitlines()):
        heading, _, name = map(str.strip, line.rpartition("="))
        if not (heading and name):
            raise InvalidInput(f"Columns to rename: write {line!r} as Heading = input.")
        renamed[heading] = name
    return renamed


def _form(visit: Visit, template: str) -> Response:
    yard = visit.yard
    grants, flows = yard.policy.grants, [it.name for it in yard.flows.list()]
    flows = [it for it in flows if grants.admin or it in grants.flows]
    groups = [it for it in group_names(yard) if grants.admin or it in grants.groups]
    connections = yard.access.connections()
    connections = [it for it in connections if grants.admin or it.name in grants.connections]
    targets = {f"group:{it}": it for it in groups}
    targets |= {f"connection:{it.name}": it.target for it in connections}
    # A group's page links here, and the user may have only a connection to that group.
    fitting = [key for key, target in targets.items() if target == visit.text("target")]
    flow = _chosen(visit.text("flow"), flows)
    offering = groups_offering(yard, flow)
    capable = [key for key, target in targets.items() if target in offering]
    where = _chosen(visit.text("where"), [*fitting, *capable, *targets])
    schema = yard.flows.get(flow, targets[where]).inputs_schema if flow and where else None
    return visit.page(
        template,
        flows=flows,
        groups=groups,
        connections=connections,
        flow=flow,
        where=where,
        offered=where in capable,
        fields=inputs.fields_of(schema),
        takes_others=inputs.takes_others(schema),
    )


def _chosen(asked: str, options: list[str]) -> str:
    return asked if asked in options else next(iter(options), "")


def _options(visit: Visit) -> dict[str, Any]:
    kind, _, target = visit.text("where").partition(":")
    run_as = visit.value("run_as", str)
    if kind == "connection":
        connection = visit.yard.access.get_connection(target)
        target, run_as = connection.target, connection.run_as
    return {
        "target": target,
        "run_as": run_as,
        "mode": visit.text("mode") or "unattended",
        "priority": visit.text("priority") or "normal",
        "requires": visit.names("requires"),
        "timeout": visit.value("timeout", float),
        "batch": visit.value("batch", str),
    }
