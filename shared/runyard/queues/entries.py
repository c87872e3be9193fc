"""Reads from Postgres what Redis should hold."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Text,
    any_,
    bindparam,
    cast,
    func,
    literal_column,
    select,
)
from sqlalchemy.types import NullType

from runyard.ids import calls_of
from runyard.queues.index import PAGE, Entry, kind_of
from runyard.stores.postgres import Postgres, Rows, array_text, in_first_argument
from runyard.stores.tables import group, machine, run

QUEUED = run.c.state == "queued"
RUNNING = run.c.state == "running"
IN_QUEUE = QUEUED & run.c.retry_at.is_(None)
EXTENDED = func.coalesce(group.c.extended, group.c.extended_detected)

_ENTRIES = select(
    cast(run.c.id, Text),
    run.c.version,
    run.c.place,
    IN_QUEUE,
    run.c.mode,
    run.c.flow,
    run.c.requires,
    run.c.account,
).order_by(run.c.place)
_LISTED = _ENTRIES.where(in_first_argument(run.c.id))
_FIRST_PAGE = _ENTRIES.where(run.c.target == literal_column("$1"), IN_QUEUE).limit(PAGE)
_NEXT_PAGE = _FIRST_PAGE.where(run.c.place > literal_column("$2"))


def among(ids: Iterable[object], column: ColumnElement[Any] = run.c.id) -> ColumnElement[bool]:
    """Matches rows by id, through one parameter however many they are."""
    # Untyped, so that Postgres reads it as an array once. Cast from text, it does so for each row.
    listed = bindparam(None, array_text(ids), type_=NullType())
    return column == any_(listed)


def entries_of(postgres: Postgres, ids: Iterable[object]) -> list[Entry]:
    return _entries(postgres.poll(_LISTED, array_text(ids)))


def await_commits(postgres: Postgres, ids: Iterable[str]) -> None:
    postgres.call("await_commits", calls=array_text(calls_of(ids)))


def page_after(postgres: Postgres, target: str, place: int | None) -> list[Entry]:
    if place is None:
        return _entries(postgres.poll(_FIRST_PAGE, target))
    return _entries(postgres.poll(_NEXT_PAGE, target, place))


def fleet_since(postgres: Postgres, name: str, since: int) -> dict[str, Any] | None:
    """The request for `put_fleet.lua`, from one snapshot. None if there is no such group."""
    with postgres.transaction("REPEATABLE READ") as connection:
        settings = connection.execute(
            select(group, EXTENDED.label("in_force")).where(group.c.name == name)
        ).first()
        if settings is None:
            return None
        members = machine.c.group_name == name
        names = connection.scalars(select(machine.c.name).where(members)).all()
        changed = connection.execute(
            select(machine).where(members, machine.c.version > since)
        ).all()
    return {
        "since": since,
        "version": settings.version,
        "extended": settings.in_force,
        "limits": [
            {"name": name, "at_most": limit["at_most"], "flows": _lua_set(limit["flows"])}
            for name, limit in sorted(settings.limits.items())
        ],
        "members": names,
        "profiles": [
            {
                "name": row.name,
                "version": row.version,
                "worker": str(row.worker_id) if row.worker_id else False,
                "offline_since": row.offline_since.timestamp() if row.offline_since else False,
                "draining": row.draining,
                "maintenance": row.maintenance or settings.maintenance,
                "slots": row.slots,
                "flows": _lua_set(row.flows),
                "labels": _lua_set(row.labels),
                "signed_in": _lua_set(row.signed_in),
            }
            for row in changed
        ],
    }


def _lua_set(names: Sequence[str]) -> dict[str, bool]:
    return dict.fromkeys(names, True)


def _entries(rows: Rows) -> list[Entry]:
    return [
        (run_id, str(version), queued and str(place), kind_of(mode, flow, labels), account)
        for run_id, version, place, queued, mode, flow, labels, account in rows
    ]
