"""An agent's dealings with Postgres: the ends and starts of its runs, their logs and its lease."""

from typing import Any

import orjson
from sqlalchemy import Text, cast, select

from runyard.queues.entries import RUNNING
from runyard.slots.attempt import Attempt
from runyard.slots.lease import Lease
from runyard.stores.connect import Stores
from runyard.stores.postgres import Rows
from runyard.stores.tables import machine, run


class Record:
    def __init__(self, stores: Stores, lease: Lease) -> None:
        self._stores = stores
        self._lease = lease
        self._worker = str(lease.worker_id)
        self._mine = machine.c.worker_id == lease.worker_id
        self._on_my_machines = run.c.machine.in_(select(machine.c.name).where(self._mine))
        self._stopping = select(run.c.id, run.c.attempt, run.c.stop_reason).where(
            self._on_my_machines, run.c.stop_reason.is_not(None)
        )

    def take_turn(self, ended: list[Attempt], starts: list[dict[str, Any]]) -> Rows:
        successes, others = [], []
        for attempt in ended:
            assert attempt.result
            outcome, output, code, message, _ = attempt.result
            end = {"id": attempt.id, "attempt": attempt.number}
            if output:
                end["output"] = orjson.Fragment(output)
            if outcome == "succeeded":
                successes.append(end)
            else:
                others.append(end | {"outcome": outcome, "code": code, "message": message})
        return self._stores.postgres.call(
            "take_turn",
            worker=self._worker,
            successes=_json(successes),
            other_ends=_json(others),
            starts=_json(starts),
        )

    def profiles(self) -> Rows:
        columns = select(machine.c.name, machine.c.version, machine.c.signed_in)
        return self._stores.postgres.rows(columns.where(self._mine))

    def running(self) -> Rows:
        """What Postgres has running on this agent's machines."""
        columns = select(
            cast(run.c.id, Text),
            *run.c["attempt", "version", "machine", "flow", "mode", "requires", "account"],
            *run.c["run_as", "timeout"],
            ((run.c.retries_used < run.c.retries) & run.c.selective.is_not(True)).label(
                "retryable"
            ),
            cast(run.c.inputs, Text),
        )
        return self._stores.postgres.rows(columns.where(self._on_my_machines, RUNNING))

    def renew(self) -> dict[tuple[str, int], str] | None:
        """Returns the reasons to stop runs, or None if the lease has been lost."""
        postgres = self._stores.postgres
        if not self._lease.renew(postgres):
            return None
        return {(str(id), number): why for id, number, why in postgres.poll(self._stopping)}


def _json(rows: list[dict[str, Any]]) -> str | None:
    return orjson.dumps(rows).decode() if rows else None
