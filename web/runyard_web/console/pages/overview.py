"""The first page: what needs attention, and each group at a glance."""

from datetime import timedelta

from fastapi import APIRouter, Response

from runyard.overview.activity import activity
from runyard.overview.attention import concerns
from runyard.overview.sessions import sessions
from runyard_web.console.visit import SignedIn

router = APIRouter()
_SPANS = {"15 min": timedelta(minutes=15), "1 h": timedelta(hours=1), "24 h": timedelta(days=1)}
_TILES = 12


@router.get("/")
def overview(visit: SignedIn) -> Response:
    yard = visit.yard
    span = visit.text("span") if visit.text("span") in _SPANS else "1 h"
    names = [it.name for it in yard.groups.list()]
    machines = yard.machines.list()
    period, activities = activity(yard, names, _SPANS[span])
    troubled_first = sorted(machines, key=lambda it: it.ready)
    members = {name: [it for it in troubled_first if it.group == name] for name in names}
    tiles = {name: its[:_TILES] for name, its in members.items()}
    return visit.page(
        "overview",
        spans=_SPANS,
        span=span,
        period=period,
        activities=activities,
        members=members,
        tiles=tiles,
        sessions=sessions(yard, [it for its in tiles.values() for it in its]),
        concerns=concerns(yard, [it for it in names if activities[it].now.queued], machines),
    )
