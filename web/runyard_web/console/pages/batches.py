"""Batches: their progress, and the retry of their failures."""

from fastapi import APIRouter, Response

from runyard.errors import Unavailable
from runyard.overview import history
from runyard.overview.actions import batch_actions, run_actions
from runyard.overview.batches import MOST_COUNTED, recent_batches
from runyard_web.console.pages.runs import search_of
from runyard_web.console.rendering import link
from runyard_web.console.visit import PAGE, SignedIn
from runyard_web.console.wording import counted

router = APIRouter(prefix="/batches")
_LISTED = 15


@router.get("")
def batches(visit: SignedIn) -> Response:
    if name := visit.value("name", str):
        return visit.go(link("batches", name))
    found = recent_batches(visit.yard, _LISTED, visit.offset)
    paging = (visit.offset, _LISTED, len(found) == _LISTED)
    return visit.page("batches", batches=found, paging=paging, most_counted=MOST_COUNTED)


@router.get("/{name:path}")
def batch(visit: SignedIn, name: str) -> Response:
    yard = visit.yard
    counts = yard.batches.get(name)
    found = history.search(yard, search_of(visit, batch=name), PAGE)
    try:
        forecast = None if counts.done else yard.batches.forecast(name)
    except Unavailable:
        forecast = None
    return visit.page(
        "batch",
        batch=counts,
        forecast=forecast,
        found=found,
        actions=run_actions(yard, found.runs),
        may=batch_actions(yard, counts),
    )


@router.post("/retry")
def retry(visit: SignedIn) -> Response:
    name = visit.text("batch")
    flags = {it: bool(visit.value(it, bool)) for it in ("include_unknown", "include_canceled")}
    new = visit.yard.batches.retry(name, **flags)
    left = visit.yard.batches.get(name).failed
    why = " Those left are not yours to retry, or may have done their work." if left else ""
    return visit.done(f"Retried {counted(len(new), 'run')}.{why}")


@router.post("/cancel")
def cancel(visit: SignedIn) -> Response:
    batch = visit.yard.batches.cancel(visit.text("batch"))
    return visit.done(f"Canceled the unfinished runs of {batch.name}.")
