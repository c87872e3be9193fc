"""Machines, their sessions and their maintenance."""

from fastapi import APIRouter, Response

from runyard.overview.actions import manages
from runyard.overview.sessions import sessions
from runyard_web.console.visit import PAGE, SignedIn

router = APIRouter(prefix="/machines")


@router.get("")
def machines(visit: SignedIn) -> Response:
    every, offset = visit.yard.machines.list(visit.text("group") or None), visit.offset
    shown = every[offset : offset + PAGE]
    return visit.page(
        "machines",
        machines=shown,
        paging=(offset, PAGE, len(every) > offset + PAGE),
        sessions=sessions(visit.yard, shown),
    )


@router.get("/{name:path}")
def machine(visit: SignedIn, name: str) -> Response:
    found = visit.yard.machines.get(name)
    return visit.page(
        "machine",
        machine=found,
        sessions=sessions(visit.yard, [found])[name],
        manages=manages(visit.yard, found.group),
    )


@router.post("/maintenance")
def set_maintenance(visit: SignedIn) -> Response:
    name, on = visit.text("machine"), visit.value("on", bool)
    visit.yard.machines.set_maintenance(name, on, visit.value("reason", str))
    return visit.done(f"{name} is {'in' if on else 'out of'} maintenance.")


@router.post("/sign-in")
def sign_in(visit: SignedIn) -> Response:
    user = visit.text("user").strip()
    visit.yard.machines.sign_in(visit.text("machine"), user)
    return visit.done(f"Signed {user} in.")


@router.post("/sign-out")
def sign_out(visit: SignedIn) -> Response:
    visit.yard.machines.sign_out(visit.text("machine"), visit.text("user"))
    return visit.done(f"Signed {visit.text('user')} out.")


@router.post("/remove")
def remove(visit: SignedIn) -> Response:
    visit.yard.machines.remove(visit.text("machine"))
    return visit.go("/machines")
