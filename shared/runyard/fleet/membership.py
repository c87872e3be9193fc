"""Agents joining and leaving the fleet."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from runyard.errors import InvalidState
from runyard.fleet.announcing import MACHINE_LOST, announce_machines
from runyard.fleet.changes import changing
from runyard.queues.entries import RUNNING
from runyard.slots.attempt import LOST
from runyard.slots.lease import Lease
from runyard.stores.connect import Stores
from runyard.stores.tables import SYSTEM_USER, flow, flow_schema, machine, run, worker
lazy from runyard.jobs.changes import JobChange
lazy from runyard.jobs.endings import release_jobs_of


@dataclass(frozen=True)
class Registration:
    """What an agent says of the machines that it serves."""

    names: list[str]
    group: str
    slots: int = 1
    labels: list[str] = field(default_factory=list)
    flows: dict[str, dict[str, Any]] = field(default_factory=dict)
    schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    version: str | None = None


class NameTaken(InvalidState):
    def __init__(self, name: str, holder: UUID) -> None:
        super().__init__(f"Another agent is serving the machine {name!r}.")
        self.name = name
        self.holder = holder


def join(stores: Stores, lease: Lease, offer: Registration, draining: bool = False) -> None:
    """Put machines online. Repeating it voids any start that the agent still has under way."""
    named = machine.c.name.in_(offer.names)
    with changing(stores) as change:
        connection = change.connection
        lease.take(connection)
        change.create_group(offer.group, SYSTEM_USER)
        change.lock_groups_of(named, offer.group)
        if offer.slots > 1 or offer.labels:
            change.update_group(offer.group, extended_detected=True)
        profile = {
            "group_name": offer.group,
            "version": change.versions[offer.group],
            "worker_id": lease.worker_id,
            "offline_since": None,
            "draining": draining,
            "slots": offer.slots,
            "labels": offer.labels,
            "flows": offer.flows,
            "app_version": offer.version,
        }
        mine_to_take = func.coalesce(machine.c.worker_id, lease.worker_id) == lease.worker_id
        new = insert(machine)
        replacing = {column: new.excluded[column] for column in profile}
        connection.execute(
            new.on_conflict_do_update(index_elements=["name"], set_=replacing, where=mine_to_take),
            [profile | {"name": name, "owner": SYSTEM_USER} for name in offer.names],
        )
        taken = select(machine.c.name, machine.c.worker_id).where(named, ~mine_to_take)
        for name, holder in connection.execute(taken):
            raise NameTaken(name, holder)
        if flows := [{"name": name, "owner": SYSTEM_USER} for name in sorted(offer.flows)]:
            connection.execute(insert(flow).on_conflict_do_nothing(), flows)


def declare_schemas(stores: Stores, offer: Registration) -> None:
    """Once in an agent's life, so that an old one that rejoins does not undo a deployment."""
    new = insert(flow_schema).values(group_name=offer.group)
    latest = {"inputs": new.excluded.inputs, "declared_on": func.now()}
    rows = [{"flow": name, "inputs": it} for name, it in sorted(offer.schemas.items())]
    with stores.postgres.transaction() as connection:
        connection.execute(new.on_conflict_do_update(flow_schema.primary_key, set_=latest), rows)


def retire(
    stores: Stores, worker_id: UUID, why: str, *only_if: ColumnElement[bool], lost: bool = True
) -> bool:
    """Put a worker's machines offline, and settle as lost whatever was running there."""
    its_row, its_machines = worker.c.id == worker_id, machine.c.worker_id == worker_id
    with changing(stores) as change:
        connection = change.connection
        if not connection.scalar(select(worker.c.id).where(its_row, *only_if).with_for_update()):
            return False
        names = connection.scalars(select(machine.c.name).where(its_machines)).all()
        if lost:
            announce_machines(connection, MACHINE_LOST, its_machines, why)
        change.update_machines(
            its_machines, worker_id=None, offline_since=func.now(), draining=False
        )
        running = select(*run.c["id", "attempt", "target"]).where(run.c.machine.in_(names), RUNNING)
        for run_id, attempt, target in connection.execute(running).all():
            change.runs[target].append(run_id)
            end = {"outcome": "lost", "output": None, "code": LOST, "message": why}
            stores.postgres.call("end_attempt", connection, id=run_id, attempt=attempt, **end)
        jobs = JobChange(stores, connection)
        release_jobs_of(jobs, worker_id)
        jobs.settle()
        connection.execute(delete(worker).where(its_row))
    jobs.announce()
    return True
