"""Machines, their sessions and their maintenance."""

from fastapi import APIRouter, Response

from runyard.overview.fleet import machine_page, sessions
from runyard_web.console.visit import PAGE, SignedIn

router = APIRouter(prefix="/machines")


@router.get("")
def machines(visit: SignedIn) -> Response:
    found = machine_page(visit.yard, visit.text("group") or None, PAGE + 1, visit.offset)
    return visit.page(
        "machines",
        machines=found[:PAGE],
        paging=(visit.offset, PAGE, len(found) > PAGE),
        sessions=sessions(visit.yard, found),
    )


@router.get("/{name:path}")
def machine(visit: SignedIn, name: str) -> Response:
    found = visit.yard.machines.get(name)
    return visit.page(
        "machine",
        machine=found,
        sessions=sessions(visit.yard, [found])[name],
        manages=visit.yard.policy.grants.manages(found.group),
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
