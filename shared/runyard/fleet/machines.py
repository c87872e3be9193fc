"""`Client.machines`."""

from sqlalchemy import ColumnElement, Text, delete, func, literal, select, update

from runyard.errors import InvalidState, missing
from runyard.fleet.changes import changing, require_group
from runyard.fleet.models import Machine
from runyard.queues.entries import RUNNING
from runyard.queues.index import ask_to_check_stops
from runyard.stores import tables
from runyard.stores.connect import Stores
from runyard.stores.tables import machine, run, worker
from runyard.values import account_of, checked, checked_name

_ONLINE = func.coalesce(worker.c.lease_until > func.now(), False)
_AWAY = machine.c.draining | machine.c.maintenance | tables.group.c.maintenance
_RUNNING = select(func.count()).where(run.c.machine == machine.c.name, RUNNING).scalar_subquery()
_MACHINES = (
    select(
        machine,
        machine.c.group_name.label("group"),
        _ONLINE.label("online"),
        (_ONLINE & ~_AWAY).label("ready"),
        _RUNNING.label("running"),
    )
    .select_from(machine.join(tables.group).outerjoin(worker))
    .order_by(machine.c.name)
)


class Machines:
    def __init__(self, stores: Stores, user: str) -> None:
        self._stores = stores

    def get(self, name: str) -> Machine:
        for found in self._where(_named(name)):
            return found
        known = (row.name for row in self._stores.postgres.rows(select(machine.c.name)))
        raise missing("machine", name, known, "A machine appears when its agent first starts.")

    def set_maintenance(self, name: str, on: bool) -> Machine:
        """In maintenance a machine starts nothing, and its running runs go on."""
        with changing(self._stores) as change:
            change.update_machines(_named(name), maintenance=checked("on", bool, on))
        return self.get(name)

    def sign_in(self, name: str, user: str) -> Machine:
        """Open a session for attended runs. It lasts until `sign_out`, whatever the agent does."""
        account = literal(account_of(checked_name("user", user)), Text)
        others = func.array_remove(machine.c.signed_in, account)
        with changing(self._stores) as change:
            change.update_machines(_named(name), signed_in=func.array_append(others, account))
        return self.get(name)

    def sign_out(self, name: str, user: str) -> Machine:
        """Close the user's session. An attended run in it fails with `SessionSignedOut`."""
        account = account_of(checked_name("user", user))
        others = func.array_remove(machine.c.signed_in, literal(account, Text))
        with changing(self._stores) as change:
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
        self.get(name)
        with changing(self._stores) as change:
            change.lock_groups_of(_named(name))
            offline = delete(machine).where(_named(name), machine.c.worker_id.is_(None))
            if not change.connection.execute(offline).rowcount:
                raise InvalidState(
                    f"The machine {name!r} still has an agent. Stop it, "
                    "or if it has died, wait until a scheduler has noticed."
                )

    def _where(self, *conditions: ColumnElement[bool]) -> list[Machine]:
        return [
            Machine.model_validate(
                row._asdict() | {"flows": sorted(row.flows), "signed_in": sorted(row.signed_in)}
            )
            for row in self._stores.postgres.rows(_MACHINES.where(*conditions))
        ]

    def list(self, group: str | None = None) -> list[Machine]:
        if group is None:
            return self._where()
        require_group(self._stores.postgres, group)
        return self._where(machine.c.group_name == group)


def _named(name: str) -> ColumnElement[bool]:
    return machine.c.name == checked_name("name", name)
