"""What takes each slot of a machine."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import select

from runyard.client import Client
from runyard.fleet.models import Machine
from runyard.queues.entries import RUNNING
from runyard.stores.tables import run


@dataclass(frozen=True)
class Session:
    """An idle one is a user who is signed in."""

    kind: Literal["unattended", "attended", "idle"]
    user: str | None = None
    run_id: UUID | None = None
    flow: str | None = None


def sessions(yard: Client, machines: list[Machine]) -> dict[str, list[Session]]:
    running = select(*run.c["id", "machine", "flow", "mode", "run_as", "account"]).where(
        RUNNING, run.c.machine.in_([it.name for it in machines]), yard.policy.visible(run)
    )
    by_machine = defaultdict(list)
    for row in yard.stores.postgres.rows(running.order_by(run.c.started_on)):
        by_machine[row.machine].append(row)
    return {it.name: _sessions(it, by_machine[it.name]) for it in machines}


def _sessions(machine: Machine, runs: list[Any]) -> list[Session]:
    working = {it.account for it in runs}
    return [
        *(Session(it.mode, it.run_as, it.id, it.flow) for it in runs),
        *(Session("idle", user) for user in machine.signed_in if user not in working),
    ]
