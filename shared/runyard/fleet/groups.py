"""`Client.groups`."""

from types import EllipsisType
from typing import Any

from sqlalchemy import delete, exists, func, select

from runyard.errors import InvalidState
from runyard.fleet.changes import changing, no_such_group
from runyard.fleet.models import Group
from runyard.queues.entries import QUEUED
from runyard.queues.queue import Queue
from runyard.stores.connect import Stores
from runyard.stores.tables import group, machine, run
from runyard.values import Seconds, checked, checked_name

_MEMBERS = select(machine.c.name).where(machine.c.group_name == group.c.name).order_by("name")
_GROUPS = select(
    group,
    func.coalesce(group.c.extended, group.c.extended_detected).label("extended_active"),
    func.array(_MEMBERS.scalar_subquery()).label("machines"),
).order_by(group.c.name)
_SETTINGS = {"extended": bool | None, "queue_timeout": Seconds | None}


class Groups:
    def __init__(self, stores: Stores, user: str) -> None:
        self._stores = stores
        self._user = user

    def create(
        self, name: str, extended: bool | None = None, queue_timeout: float | None = None
    ) -> Group:
        name = checked_name("name", name)
        settings = _checked(extended=extended, queue_timeout=queue_timeout)
        with changing(self._stores) as change:
            if not change.create_group(name, self._user):
                raise InvalidState(f"The group {name!r} already exists.")
            change.update_group(name, **settings)
        return self.get(name)

    def update(
        self,
        name: str,
        *,
        extended: bool | EllipsisType | None = ...,
        queue_timeout: float | EllipsisType | None = ...,
    ) -> Group:
        """Change the settings given. None makes `extended` automatic, and lifts the timeout."""
        name = checked_name("name", name)
        settings = _checked(extended=extended, queue_timeout=queue_timeout)
        with changing(self._stores) as change:
            change.update_group(name, **settings)
        return self.get(name)

    def set_maintenance(self, name: str, on: bool) -> Group:
        """In maintenance a group starts nothing, and its running runs go on."""
        name, on = checked_name("name", name), checked("on", bool, on)
        with changing(self._stores) as change:
            change.update_group(name, maintenance=on)
            change.update_machines(machine.c.group_name == name)
        return self.get(name)

    def get(self, name: str) -> Group:
        postgres = self._stores.postgres
        for row in postgres.rows(_GROUPS.where(group.c.name == checked_name("name", name))):
            return Group.model_validate(row._asdict())
        raise no_such_group(postgres, name)

    def list(self) -> list[Group]:
        return [Group.model_validate(row._asdict()) for row in self._stores.postgres.rows(_GROUPS)]

    def delete(self, name: str) -> None:
        """Delete a group that has no machines and no queued runs. Its finished runs stay."""
        name = self.get(name).name
        with self._stores.postgres.transaction() as connection:
            # Waits for submits that are under way, so that their runs are seen below.
            connection.execute(select(group).where(group.c.name == name).with_for_update())
            if connection.scalar(select(exists().where(machine.c.group_name == name))):
                raise InvalidState(f"The group {name!r} still has machines. Remove them first.")
            if connection.scalar(select(exists().where(run.c.target == name, QUEUED))):
                raise InvalidState(f"The group {name!r} still has queued runs. Cancel them first.")
            connection.execute(delete(group).where(group.c.name == name))
        self._stores.redis.attempt(Queue(self._stores, name).drop)


def _checked(**given: Any) -> dict[str, Any]:
    return {
        name: checked(name, _SETTINGS[name], value)
        for name, value in given.items()
        if value is not ...
    }
