"""The history of runs, one run, and the actions on it."""

from uuid import UUID

from fastapi import APIRouter, Response

from runyard.errors import NotFound, Unavailable
from runyard.overview import history
from runyard.overview.actions import run_actions
from runyard.overview.fleet import group_names
from runyard.runs.models import Run, State
from runyard.values import validated
from runyard_web.console import inputs
from runyard_web.console.rendering import link
from runyard_web.console.visit import PAGE, SignedIn, Visit, download
from runyard_web.console.wording import SHOWN_CHARACTERS

router = APIRouter(prefix="/runs")
_REPEATED = {"flow", "target", "run_as", "mode", "priority", "requires", "timeout"}


def search_of(visit: Visit, **fixed: str) -> history.Search:
    given = {name: visit.value(name, str) for name in history.Search.model_fields}
    given |= {name: visit.moment(name) for name in ("since", "until")}
    wanted: history.Search = validated(history.Search.model_validate, given | fixed)
    return wanted


@router.get("")
def runs(visit: SignedIn) -> Response:
    yard = visit.yard
    found = history.search(yard, search_of(visit), PAGE)
    return visit.page(
        "runs",
        found=found,
        actions=run_actions(yard, found.runs),
        flows=[it.name for it in yard.flows.list()],
        groups=group_names(yard),
    )


@router.get("/{id}")
def run(visit: SignedIn, id: UUID) -> Response:
    runs = visit.yard.runs
    found, why, forecast, outage = runs.get(id), None, None, None
    if found.state == State.QUEUED:
        try:
            why, forecast = runs.explain(id), runs.forecast(id)
        except Unavailable as error:  # The rest of the page needs no Redis.
            outage = str(error)
    return visit.page(
        "run",
        run=found,
        why=why,
        forecast=forecast,
        outage=outage,
        log=runs.logs(id, tail=SHOWN_CHARACTERS),
        attachments=runs.attachments(id),
        history=runs.history(id),
        may=run_actions(visit.yard, [found])[id],
    )


@router.get("/{id}/log")
def log(visit: SignedIn, id: UUID) -> Response:
    return download(f"{id}.log", visit.yard.runs.logs(id).encode())


@router.get("/{id}/files/{name:path}")
def attachment(visit: SignedIn, id: UUID, name: str) -> Response:
    return download(name, visit.yard.runs.attachment(id, visit.value("id", UUID) or name))


@router.post("/{id}/priority")
def set_priority(visit: SignedIn, id: UUID) -> Response:
    changed = visit.yard.runs.set_priority(id, visit.text("priority"))
    return visit.done(f"{changed.flow} now has {changed.priority} priority.")


@router.post("/{id}/move")
def move_to_top(visit: SignedIn, id: UUID) -> Response:
    return visit.done(f"Moved {visit.yard.runs.move_to_top(id).flow} to the top.")


@router.post("/{id}/undo-move")
def undo_move_to_top(visit: SignedIn, id: UUID) -> Response:
    return visit.done(f"{visit.yard.runs.undo_move_to_top(id).flow} is back in its own place.")


@router.post("/{id}/cancel")
def cancel(visit: SignedIn, id: UUID) -> Response:
    run = visit.yard.runs.cancel(id)
    return visit.done(f"Canceled {run.flow}." if run.state.final else f"Told {run.flow} to stop.")


@router.post("/{id}/cancel-parent")
def cancel_parent(visit: SignedIn, id: UUID) -> Response:
    parent = visit.yard.runs.cancel_parent(id)
    return visit.done(f"Canceled {parent.name}, and everything unfinished under it.")


@router.get("/{id}/again")
def correction_form(visit: SignedIn, id: UUID) -> Response:
    old = visit.yard.runs.get(id)
    if "again" not in run_actions(visit.yard, [old])[id]:
        return visit.go(link("runs", id))
    schema = _schema_of(visit, old)
    return visit.page(
        "again",
        run=old,
        fields=inputs.fields_holding(schema, old.inputs),
        takes_others=inputs.takes_others(schema),
        others=inputs.others_text(schema, old.inputs),
    )


@router.post("/{id}/again")
def run_again(visit: SignedIn, id: UUID) -> Response:
    runs, changed = visit.yard.runs, {}
    old = runs.get(id)
    if visit.value("corrected", bool):
        changed = inputs.read_corrections(visit, _schema_of(visit, old), old.inputs)
    if old.state == State.SUCCEEDED:
        new = runs.submit(inputs=old.inputs | changed, **old.model_dump(include=_REPEATED))
    else:
        unknown = bool(visit.value("include_unknown", bool))
        new = runs.retry(id, changed or None, include_unknown=unknown)
    return visit.go(link("runs", new.id))


def _schema_of(visit: Visit, run: Run) -> inputs.Schema | None:
    try:
        return visit.yard.flows.get(run.flow, run.target).inputs_schema
    except NotFound:  # It was submitted unchecked.
        return None
