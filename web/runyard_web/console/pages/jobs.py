"""System jobs: the list, one job, the actions on one or several, bulk delete and diagnostics."""

from collections.abc import Callable
from typing import Literal
from uuid import UUID

from fastapi import APIRouter, Response

from runyard.errors import InvalidInput, InvalidState, NotFound, PermissionDenied
from runyard.jobs.codes import WORKFLOW, StateCode, StatusCode
from runyard.jobs.diagnose import QUERIES
from runyard.overview import jobs as views
from runyard.overview.actions import job_actions
from runyard.query.parse import parse_filter
from runyard_web.console.rendering import link, zone_of
from runyard_web.console.visit import PAGE, SignedIn, Visit, download
from runyard_web.console.wording import SHOWN_CHARACTERS, counted

router = APIRouter()
_Table = Literal["jobs", "runs"]
_RELATIVES = 100


@router.get("/jobs")
def jobs(visit: SignedIn) -> Response:
    filter = _filter(visit)
    found = visit.yard.jobs.list(filter or None, limit=PAGE + 1, offset=visit.offset)
    return visit.page(
        "jobs",
        jobs=found[:PAGE],
        paging=(visit.offset, PAGE, len(found) > PAGE),
        filter=filter,
        statuses=[(it.value, it.label) for it in StatusCode],
        owners=views.owners(visit.yard, found),
        actions=job_actions(visit.yard, found),
    )


@router.get("/jobs/{id}")
def job(visit: SignedIn, id: UUID) -> Response:
    yard = visit.yard
    found = yard.jobs.get(id)
    in_family = found.parent_id or found.operation_type == WORKFLOW
    tree, pruned = views.tree(yard, found, _RELATIVES) if in_family else (None, False)
    return visit.page(
        "job",
        job=found,
        why=yard.jobs.explain(id) if found.state_code <= StateCode.SUSPENDED else None,
        owner=views.owners(yard, [found]).get(found.owner_id),
        chain=views.chain(yard, found, _RELATIVES + 1),
        most=_RELATIVES,
        tree=tree,
        pruned=pruned,
        log=yard.jobs.logs(id, tail=SHOWN_CHARACTERS),
        attachments=yard.jobs.attachments(id),
        may=job_actions(yard, [found])[id],
    )


@router.get("/jobs/{id}/log")
def log(visit: SignedIn, id: UUID) -> Response:
    return download(f"{id}.log", visit.yard.jobs.logs(id).encode())


@router.get("/jobs/{id}/files/{name:path}")
def attachment(visit: SignedIn, id: UUID, name: str) -> Response:
    return download(name, visit.yard.jobs.attachment(id, visit.value("id", UUID) or name))


@router.post("/jobs/{action}")
def act(visit: SignedIn, action: str) -> Response:
    """On each job by itself, since some of a selection will have moved on."""
    verb, take = _action(visit, action)
    if not (ids := visit.given.getlist("id")):
        raise InvalidInput("Select some jobs first.")
    refusals = []
    for id in ids:
        try:
            take(id)
        except (InvalidState, NotFound, PermissionDenied) as error:
            refusals.append(error)
    if len(refusals) == len(ids):
        raise refusals[0]
    if action == "delete" and visit.text("leave"):
        return visit.go("/jobs")
    message = f"{verb} {counted(len(ids) - len(refusals), 'job')}."
    if refusals:
        message += f" Left {len(refusals):,} unchanged: {refusals[0]}"
    return visit.done(message)


@router.get("/bulk-delete")
def bulk_delete_form(visit: SignedIn) -> Response:
    return visit.page("bulk_delete")


@router.post("/bulk-delete")
def bulk_delete(visit: SignedIn) -> Response:
    """Only counts, unless it is confirmed."""
    table: _Table = visit.value("table", _Table) or "jobs"
    filter, recurrence = visit.text("filter"), visit.value("recurrence", str)
    if not visit.value("confirmed", bool):
        finished, unfinished = views.deletable(visit.yard, filter, table)
        return visit.page(
            "parts/delete_count",
            noun=table.removesuffix("s"),
            total=finished + unfinished,
            unfinished=unfinished,
            recurs=recurrence,
        )
    started = visit.yard.jobs.bulk_delete(
        filter,
        table=table,
        recurrence=recurrence,
        start=visit.moment("start"),
        timezone=str(zone_of(visit.request)) if recurrence else None,
    )
    return visit.go(link("jobs", started.id))


@router.get("/diagnostics")
def diagnostics(visit: SignedIn) -> Response:
    name = visit.text("name") or next(iter(QUERIES))
    rows = visit.yard.jobs.diagnose(name)
    codes = {"state_code": StateCode, "status_code": StatusCode}
    return visit.page("diagnostics", names=QUERIES, name=name, rows=rows, codes=codes)


def _filter(visit: Visit) -> str:
    """The form's fields as one OData filter, which a bulk delete can take over."""
    conditions = [
        f"{column} eq {code}"
        for column in ("statuscode", "operationtype")
        if (code := visit.value(column, int)) is not None
    ]
    if name := visit.value("name", str):
        conditions.append("contains(name,'{}')".format(name.replace("'", "''")))
    if token := visit.value("token", str):
        conditions.append("dependencytoken eq '{}'".format(token.replace("'", "''")))
    if written := visit.value("filter", str):
        parse_filter(written)  # By itself, so that a fault's position is in the user's own text.
        conditions.append(f"({written})" if conditions else written)
    return " and ".join(conditions)


def _action(visit: Visit, action: str) -> tuple[str, Callable[[str], object]]:
    jobs, until = visit.yard.jobs, visit.moment("until")
    match action:
        case "cancel":
            return "Canceled", jobs.cancel
        case "cancel-family":
            return "Canceled everything under", lambda id: jobs.cancel(id, children=True)
        case "pause":
            return "Paused", jobs.pause
        case "resume":
            return "Resumed", jobs.resume
        case "postpone" if until:  # Unlike `postpone`, this also moves a suspended job's time.
            return "Postponed", lambda id: jobs.update(id, postpone_until=until)
        case "postpone":
            raise InvalidInput("until: is missing")
        case "delete":
            return "Deleted", jobs.delete
    raise NotFound("There is no such action.")
