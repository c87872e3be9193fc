"""`Client.machines`."""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Text, cast, delete, func, literal, select, update

from runyard.access.policy import Policy
from runyard.errors import InvalidState, missing
from runyard.fleet.changes import FleetChange, changing, require_group
from runyard.fleet.models import Machine
from runyard.queues.entries import RUNNING
from runyard.queues.index import ask_to_check_stops
from runyard.stores import lookup, tables
from runyard.stores.connect import Stores
from runyard.stores.postgres import Postgres
from runyard.stores.tables import machine, run, worker
from runyard.values import Name, account_of, checked, checked_name

ONLINE = func.coalesce(worker.c.lease_until > func.now(), False)
_AWAY = machine.c.draining | machine.c.maintenance | tables.group.c.maintenance
READY = ONLINE & ~_AWAY
WITH_GROUP_AND_AGENT = machine.join(tables.group).outerjoin(worker)
_RUNNING = select(run.c.machine, func.count().label("runs")).where(RUNNING).group_by(run.c.machine)
_COLUMNS = (
    *machine.c["id", "name", "draining", "maintenance", "app_version", "slots", "labels"],
    *machine.c["signed_in", "offline_since", "owner", "created_on"],
    machine.c.group_name.label("group"),
    cast(machine.c.flows, Text).label("flows"),
    ONLINE.label("online"),
    READY.label("ready"),
)


class Machines:
    def __init__(self, stores: Stores, policy: Policy) -> None:
        self._stores = stores
        self._policy = policy

    def get(self, name: str) -> Machine:
        for found in self._where(_named(name)):
            return found
        known = (it.name for it in self._where())
        raise missing("machine", name, known, "A machine appears when its agent first starts.")

    def set_maintenance(self, name: str, on: bool, reason: str | None = None) -> Machine:
        """In maintenance a machine starts nothing, and its running runs go on."""
        on, reason = checked("on", bool, on), checked("reason", Name | None, reason)
        found = self.get(name)
        self._policy.require_manager(found.group, "change a machine's maintenance")
        why = func.coalesce(literal(reason, Text), machine.c.maintenance_reason) if on else None
        fresh_start = {"failures": 0, "failing_flows": []} if found.maintenance and not on else {}
        with self._changing(name, "set maintenance", "on" if on else "off") as change:
            change.update_machines(
                _named(name), maintenance=on, maintenance_reason=why, **fresh_start
            )
        return self.get(name)

    def drain(self, name: str, *, wait: bool = False, timeout: float | None = None) -> Machine:
        """Put it in maintenance, and with `wait`, return once nothing is running there."""
        self.set_maintenance(name, True, self.get(name).maintenance_reason or "Drained.")
        if wait:
            work = select(run.c.id).where(run.c.machine == name, RUNNING).limit(1)
            lookup.wait(
                f"The work on {name}", lambda: not self._stores.postgres.rows(work), timeout
            )
        return self.get(name)

    def sign_in(self, name: str, user: str) -> Machine:
        """Open a session for attended runs. It lasts until `sign_out`, whatever the agent does."""
        self._require_admin(name, "sign a user in")
        account = literal(account_of(checked_name("user", user)), Text)
        others = func.array_remove(machine.c.signed_in, account)
        with self._changing(name, "sign in", user) as change:
            change.update_machines(_named(name), signed_in=func.array_append(others, account))
        return self.get(name)

    def sign_out(self, name: str, user: str) -> Machine:
        """Close the user's session. An attended run in it fails with `SessionSignedOut`."""
        self._require_admin(name, "sign a user out")
        account = account_of(checked_name("user", user))
        others = func.array_remove(machine.c.signed_in, literal(account, Text))
        with self._changing(name, "sign out", user) as change:
            change.update_machines(_named(name), signed_in=others)
            change.connection.execute(
                update(run)
                .where(run.c.machine == name, RUNNING, run.c.stop_reason.is_(None))
                .where(run.c.account == account, run.c.mode == "attended")
                .values(stop_reason="SessionSignedOut")
            )
            agent = change.connection.scalar(select(machine.c.worker_id).where(_named(name)))
        self._stores.redis.attempt(ask_to_check_stops, self._stores, agent)
        return self.get(name)

    def remove(self, name: str) -> None:
        """Forget a machine whose agent has stopped."""
        self._require_admin(name, "remove a machine")
        with self._changing(name, "remove", "") as change:
            change.lock_groups_of(_named(name))
            offline = delete(machine).where(_named(name), machine.c.worker_id.is_(None))
            if not change.connection.execute(offline).rowcount:
                raise InvalidState(
                    f"The machine {name!r} still has an agent. Stop it, "
                    "or if it has died, wait until a scheduler has noticed."
                )

    def _require_admin(self, name: str, action: str) -> None:
        self.get(name)
        self._policy.require_admin(action)

    @contextmanager
    def _changing(self, name: str, action: str, detail: str) -> Iterator[FleetChange]:
        with changing(self._stores) as change:
            self._policy.audit(change.connection, action, "machine", name, detail=detail)
            yield change

    def _where(self, *conditions: ColumnElement[bool]) -> builtins.list[Machine]:
        return read_machines(self._stores.postgres, self._policy, *conditions)

    def list(self, group: str | None = None) -> builtins.list[Machine]:
        if group is None:
            return self._where()
        require_group(self._stores.postgres, group, "group", self._policy.visible(tables.group))
        return self._where(machine.c.group_name == group)


def read_machines(
    postgres: Postgres,
    policy: Policy,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
    offset: int | None = None,
) -> list[Machine]:
    """In the order of their names."""
    policy = policy.pinned()
    running = _RUNNING.where(policy.visible(run)).subquery()
    shown = select(
        *_COLUMNS,
        func.coalesce(running.c.runs, 0).label("running"),
        policy.shown(machine.c.maintenance_reason).label("maintenance_reason"),
    ).select_from(WITH_GROUP_AND_AGENT.outerjoin(running, running.c.machine == machine.c.name))
    wanted = shown.where(policy.visible(machine), *conditions).order_by(machine.c.name)
    names, grants = shown.selected_columns.keys(), policy.grants

    @cache
    def visible_flows(offered: str) -> list[str]:
        return sorted(it for it in orjson.loads(offered) if grants.sees_all or it in grants.flows)

    def model(row: Any) -> Machine:
        fields = dict(zip(names, row, strict=True))
        fields["flows"] = visible_flows(fields["flows"])
        fields["signed_in"].sort()
        return Machine.model_validate(fields)

    return [model(row) for row in postgres.rows(wanted.limit(limit).offset(offset))]


def _named(name: str) -> ColumnElement[bool]:
    return machine.c.name == checked_name("name", name)
