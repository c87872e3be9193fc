"""The one way to change a group or its members, so that Redis can tell what it has missed.

Rows are locked in one order everywhere: workers, groups, machines (by name), runs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, select, update
from sqlalchemy.dialects.postgresql import insert

from runyard.errors import NotFound, missing
from runyard.queues import outbox
from runyard.queues.queue import Queue
from runyard.stores.connect import Stores
from runyard.stores.postgres import Postgres
from runyard.stores.tables import fleet_version, group, machine
from runyard.values import checked_name


class FleetChange:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.versions: dict[str, int] = {}
        self.created: set[str] = set()
        self.runs: dict[str, list[UUID]] = defaultdict(list)

    def create_group(self, name: str, owner: str) -> bool:
        """Returns False if it was there already."""
        new = insert(group).values(name=name, owner=owner, version=0).on_conflict_do_nothing()
        if self.connection.scalar(new.returning(group.c.name)):
            self.created.add(name)
        return name in self.created

    def update_group(self, name: str, **values: Any) -> bool:
        """Lock the group and give it a new version. Returns False if there is no such group."""
        changed = update(group).where(group.c.name == name).returning(group.c.version)
        version = self.connection.scalar(
            changed.values(version=fleet_version.next_value(), **values)
        )
        if version is not None:
            self.versions[name] = version
        return version is not None

    def lock_groups(self, names: Iterable[str]) -> None:
        for name in sorted(set(names)):
            self.update_group(name)

    def lock_groups_of(self, members: ColumnElement[bool], *others: str) -> None:
        homes = select(machine.c.group_name).where(members).distinct()
        wanted = {*others, *self.connection.scalars(homes)}
        # A machine may have moved to another group while this waited for the lock.
        while unlocked := wanted - self.versions.keys():
            self.lock_groups(unlocked)
            wanted = set(self.connection.scalars(homes))

    def update_machines(self, members: ColumnElement[bool], **values: Any) -> int:
        self.lock_groups_of(members)
        by_name = select(machine.c.name).where(members).order_by(machine.c.name)
        self.connection.execute(by_name.with_for_update(key_share=True))
        version = select(group.c.version).where(group.c.name == machine.c.group_name)
        changed = update(machine).where(members).values(version=version.scalar_subquery(), **values)
        return self.connection.execute(changed).rowcount


@contextmanager
def changing(stores: Stores) -> Iterator[FleetChange]:
    with stores.postgres.transaction() as connection:
        change = FleetChange(connection)
        yield change
        for name, run_ids in change.runs.items():
            connection.execute(outbox.noting(name, run_ids))
    # Runs first, or Redis would take those of a machine that has left for never started.
    for name, run_ids in change.runs.items():
        stores.redis.attempt(Queue(stores, name).sync_runs, run_ids)
    for name in change.versions:
        queue = Queue(stores, name)
        stores.redis.attempt(queue.renew if name in change.created else queue.sync_fleet)


def no_such_group(
    postgres: Postgres, name: str, called: str, *visible: ColumnElement[bool]
) -> NotFound:
    names = select(group.c.name).where(*visible).order_by(group.c.name)
    known = [row.name for row in postgres.rows(names)]
    some = f"There is {', '.join(map(repr, known[:5]))}. " if 0 < len(known) <= 5 else ""
    return missing(called, name, known, f"{some}Start an agent in it, or create the group.")


def require_group(
    postgres: Postgres, name: str, called: str = "group", *visible: ColumnElement[bool]
) -> None:
    named = group.c.name == checked_name(called, name)
    if not postgres.rows(select(group.c.name).where(named, *visible)):
        raise no_such_group(postgres, name, called, *visible)
