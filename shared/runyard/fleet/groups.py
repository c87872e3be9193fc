"""`Client.groups`."""

import builtins
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import EllipsisType
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select

from runyard.access.policy import Policy
from runyard.errors import InvalidInput, InvalidState, missing
from runyard.fleet.changes import FleetChange, changing, no_such_group
from runyard.fleet.models import Group
from runyard.queues.entries import EXTENDED, QUEUED
from runyard.queues.queue import Queue
from runyard.stores import access_tables
from runyard.stores.access_tables import share
from runyard.stores.connect import Stores
from runyard.stores.tables import flow, flow_duration, flow_schema, group, machine, run
from runyard.values import Count, Names, Seconds, Several, checked, checked_name

_MEMBERS = select(machine.c.name).where(machine.c.group_name == group.c.name).order_by("name")
_GROUPS = select(
    *(it for it in group.c if it is not group.c.limits),
    EXTENDED.label("extended_active"),
    func.array(_MEMBERS.scalar_subquery()).label("machines"),
).order_by(group.c.name)
_SETTINGS = {
    "extended": bool | None,
    "queue_timeout": Seconds | None,
    "quarantine_after": Several | None,
}


class Groups:
    def __init__(self, stores: Stores, policy: Policy) -> None:
        self._stores = stores
        self._policy = policy

    def create(
        self,
        name: str,
        extended: bool | None = None,
        queue_timeout: float | None = None,
        quarantine_after: int | None = 5,
    ) -> Group:
        self._policy.require_admin("create a group")
        name = checked_name("name", name)
        settings = _checked(
            extended=extended, queue_timeout=queue_timeout, quarantine_after=quarantine_after
        )
        with changing(self._stores) as change:
            if not change.create_group(name, self._policy.user):
                raise InvalidState(f"The group {name!r} already exists.")
            change.update_group(name, **settings)
            self._policy.audit(change.connection, "create", "group", name, detail=settings)
        return self.get(name)

    def update(
        self,
        name: str,
        *,
        extended: bool | EllipsisType | None = ...,
        queue_timeout: float | EllipsisType | None = ...,
        quarantine_after: int | EllipsisType | None = ...,
    ) -> Group:
        """Change the settings given. None makes `extended` automatic, and turns the others off."""
        settings = _checked(
            extended=extended, queue_timeout=queue_timeout, quarantine_after=quarantine_after
        )
        with self._changing(name, "update", settings) as change:
            change.update_group(name, **settings)
        return self.get(name)

    def set_maintenance(self, name: str, on: bool) -> Group:
        """In maintenance a group starts nothing, and its running runs go on."""
        on = checked("on", bool, on)
        with self._changing(name, "set maintenance", "on" if on else "off") as change:
            change.update_group(name, maintenance=on)
            change.update_machines(machine.c.group_name == name)
        return self.get(name)

    def set_limit(
        self, group: str, name: str, at_most: int | None, flows: Iterable[str] = ()
    ) -> Group:
        """Cap how many runs of these flows execute at once. Zero holds them, and None lifts it.

        A limit that exists keeps its flows unless others are given.
        """
        name, at_most = checked_name("name", name), checked("at_most", Count | None, at_most)
        named = sorted(checked("flows", Names, flows))
        visible = self._policy.visible(flow)
        with self._changing(group, "set limit", f"{name}: {at_most} of {named}") as change:
            change.update_group(group)
            _set_limit(change, group, name, at_most, named, visible)
            change.update_machines(machine.c.group_name == group)
        return self.get(group)

    def get(self, name: str) -> Group:
        for found in self._where(group.c.name == checked_name("name", name)):
            return found
        raise no_such_group(self._stores.postgres, name, "group", self._policy.visible(group))

    def _where(self, *conditions: ColumnElement[bool]) -> builtins.list[Group]:
        policy = self._policy.pinned()
        shown = _GROUPS.add_columns(policy.shown(group.c.limits).label("limits"))
        rows = self._stores.postgres.rows(shown.where(policy.visible(group), *conditions))
        return [Group.model_validate(row._asdict()) for row in rows]

    def list(self) -> builtins.list[Group]:
        return self._where()

    def delete(self, name: str) -> None:
        """Delete a group that has no machines and no queued runs. Its finished runs stay."""
        name = self.get(name).name
        self._policy.require_admin("delete a group")
        with self._stores.postgres.transaction() as connection:
            # Waits for submits that are under way, so that their runs are seen below.
            connection.execute(select(group).where(group.c.name == name).with_for_update())
            if connection.scalar(select(exists().where(machine.c.group_name == name))):
                raise InvalidState(f"The group {name!r} still has machines. Remove them first.")
            if connection.scalar(select(exists().where(run.c.target == name, QUEUED))):
                raise InvalidState(f"The group {name!r} still has queued runs. Cancel them first.")
            connection.execute(delete(group).where(group.c.name == name))
            for table in (flow_schema, flow_duration):
                connection.execute(delete(table).filter_by(group_name=name))
            connection.execute(delete(share).filter_by(kind="group", name=name))
            self._delete_connections(connection, name)
            self._policy.audit(connection, "delete", "group", name)
        self._stores.redis.attempt(Queue(self._stores, name).drop)

    def _delete_connections(self, within: Connection, target: str) -> None:
        """Or they would open a later group of the same name."""
        table = access_tables.connection
        names = within.scalars(delete(table).filter_by(target=target).returning(table.c.name)).all()
        within.execute(delete(share).where(share.c.kind == "connection", share.c.name.in_(names)))
        self._policy.audit(within, "delete", "connection", *names, detail="with its group")

    @contextmanager
    def _changing(self, name: str, action: str, detail: object) -> Iterator[FleetChange]:
        self._policy.require_manager(self.get(name).name, "change a group")
        with changing(self._stores) as change:
            self._policy.audit(change.connection, action, "group", name, detail=detail)
            yield change


def _set_limit(
    change: FleetChange,
    target: str,
    name: str,
    at_most: int | None,
    flows: list[str],
    visible: ColumnElement[bool],
) -> None:
    connection = change.connection
    limits = connection.scalar(select(group.c.limits).where(group.c.name == target)) or {}
    if at_most is None:
        if not limits.pop(name, None):
            raise missing("limit", name, limits, "Nothing was lifted.")
    elif flows := flows or limits.get(name, {}).get("flows", []):
        _require_known(change, target, flows, visible)
        limits[name] = {"at_most": at_most, "flows": flows}
    else:
        raise InvalidInput("flows: name the flows that the limit is for")
    change.update_group(target, limits=limits)


def _require_known(
    change: FleetChange, target: str, flows: list[str], visible: ColumnElement[bool]
) -> None:
    """A limit on a misspelt flow would hold nothing back. As for a submit, members tell.

    A co-owner may limit whatever the group offers, but is told only of flows that they may see.
    """
    members = select(machine.c.flows).where(machine.c.group_name == target)
    if offered := {name for its in change.connection.scalars(members.distinct()) for name in its}:
        known = set(change.connection.scalars(select(flow.c.name).where(visible)))
        for name in sorted({*flows} - known - offered):
            raise missing("flow", name, offered & known, "No agent has registered it.")


def _checked(**given: Any) -> dict[str, Any]:
    return {
        name: checked(name, _SETTINGS[name], value)
        for name, value in given.items()
        if value is not ...
    }
