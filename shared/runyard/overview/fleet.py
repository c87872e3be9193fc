"""Parts of a fleet that may be large, and what takes each slot of a machine."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import select

from runyard.access.policy import one_of
from runyard.client import Client
from runyard.fleet.changes import require_group
from runyard.fleet.machines import read_machines
from runyard.fleet.models import Machine
from runyard.queues.entries import RUNNING
from runyard.stores.tables import group, machine, run


@dataclass(frozen=True)
class Session:
    """An idle one is a user who is signed in."""

    kind: Literal["unattended", "attended", "idle"]
    user: str | None = None
    run_id: UUID | None = None
    flow: str | None = None


def group_names(yard: Client) -> list[str]:
    names = select(group.c.name).where(yard.policy.visible(group)).order_by(group.c.name)
    return [name for (name,) in yard.stores.postgres.rows(names)]


def groups_offering(yard: Client, flow: str) -> set[str]:
    offering = select(machine.c.group_name).where(machine.c.flows.has_key(flow)).distinct()
    visible = offering.where(yard.policy.visible(machine))
    return {name for (name,) in yard.stores.postgres.rows(visible)}


def machines_of(yard: Client, groups: list[str]) -> list[Machine]:
    return read_machines(yard.stores.postgres, yard.policy, one_of(machine.c.group_name, groups))


def machine_page(yard: Client, of_group: str | None, limit: int, offset: int) -> list[Machine]:
    postgres, wanted = yard.stores.postgres, []
    if of_group is not None:
        require_group(postgres, of_group, "group", yard.policy.visible(group))
        wanted = [machine.c.group_name == of_group]
    return read_machines(postgres, yard.policy, *wanted, limit=limit, offset=offset)


def sessions(yard: Client, machines: list[Machine]) -> dict[str, list[Session]]:
    running = select(*run.c["id", "machine", "flow", "mode", "run_as", "account"]).where(
        RUNNING, one_of(run.c.machine, (it.name for it in machines)), yard.policy.visible(run)
    )
    by_machine = defaultdict(list)
    for row in yard.stores.postgres.rows(running.order_by(run.c.started_on)):
        by_machine[row.machine].append(row)
    return {it.name: _sessions(it, by_machine[it.name]) for it in machines}


def _sessions(host: Machine, runs: list[Any]) -> list[Session]:
    working = {it.account for it in runs}
    return [
        *(Session(it.mode, it.run_as, it.id, it.flow) for it in runs),
        *(Session("idle", user) for user in host.signed_in if user not in working),
    ]
