"""Schedules, and the actions on them."""

from typing import Any

from fastapi import APIRouter, Response

from runyard.overview.fleet import group_names
from runyard_web.console.inputs import json_object
from runyard_web.console.visit import SignedIn

router = APIRouter(prefix="/schedules")


@router.get("")
def schedules(visit: SignedIn) -> Response:
    yard = visit.yard
    return visit.page("schedules", schedules=yard.schedules.list(), groups=group_names(yard))


@router.post("/set")
def set_schedule(visit: SignedIn) -> Response:
    starts, given = visit.text("starts").strip(), json_object(visit, "inputs")
    work: dict[str, Any] = {"job": starts, "data": given}
    if target := visit.text("target"):
        work = {"flow": starts, "inputs": given, "target": target}
        work["run_as"] = visit.value("run_as", str)
    schedule = visit.yard.schedules.set(
        visit.text("name").strip(),
        visit.text("recurrence").strip(),
        timezone=visit.value("timezone", str),
        start=visit.moment("start"),
        **work,
    )
    return visit.done(f"Set {schedule.name}.")


@router.post("/pause")
def pause(visit: SignedIn) -> Response:
    paused = visit.yard.schedules.pause(visit.text("name"), visit.moment("until"))
    return visit.done(f"Paused {paused.name}.")


@router.post("/resume")
def resume(visit: SignedIn) -> Response:
    return visit.done(f"Resumed {visit.yard.schedules.resume(visit.text('name')).name}.")


@router.post("/skip")
def skip_next(visit: SignedIn) -> Response:
    skipped = visit.yard.schedules.skip_next(visit.text("name"))
    return visit.done(f"{skipped.name} skips its next time.")


@router.post("/run")
def run_now(visit: SignedIn) -> Response:
    return visit.done(f"Started {visit.yard.schedules.run_now(visit.text('name')).name}.")


@router.post("/delete")
def delete(visit: SignedIn) -> Response:
    visit.yard.schedules.delete(visit.text("name"))
    return visit.done(f"Deleted {visit.text('name')}.")
