"""The first page: what needs attention, and each group at a glance."""

from datetime import timedelta

from fastapi import APIRouter, Response

from runyard.overview.activity import activity
from runyard.overview.attention import concerns
from runyard.overview.fleet import group_names, machines_of, sessions
from runyard_web.console.visit import SignedIn

router = APIRouter()
_SPANS = {"15 min": timedelta(minutes=15), "1 h": timedelta(hours=1), "24 h": timedelta(days=1)}
_GROUPS, _TILES = 12, 12


@router.get("/")
def overview(visit: SignedIn) -> Response:
    yard = visit.yard
    span = visit.text("span") if visit.text("span") in _SPANS else "1 h"
    every, offset = group_names(yard), visit.offset
    names = every[offset : offset + _GROUPS]
    period, activities = activity(yard, names, _SPANS[span])
    troubled_first = sorted(machines_of(yard, names), key=lambda it: it.ready)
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
        concerns=concerns(yard),
        paging=(offset, _GROUPS, len(every) > offset + _GROUPS),
    )
