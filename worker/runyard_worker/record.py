"""An agent's dealings with Postgres: the ends and starts of its runs, their logs and its lease."""

from typing import Any

import orjson
from sqlalchemy import Text, cast, select

from runyard.ids import calls_of
from runyard.queues.entries import RUNNING
from runyard.slots.attempt import Attempt
from runyard.slots.lease import Lease
from runyard.stores.connect import Stores
from runyard.stores.postgres import Rows, array_text
from runyard.stores.tables import machine, run

# A ticket, its machine and its flow.
Start = tuple[str, str, str]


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

    def take_turn(
        self,
        progressed: list[Attempt],
        ended: list[Attempt],
        starts: list[Start],
        machine_versions: dict[str, int],
    ) -> dict[Attempt, str]:
        """Returns what has started, with the tickets."""
        reports = {it: it.progress for it in progressed}
        ids, numbers, outputs, others = [], [], [], []
        for attempt in ended:
            assert attempt.result
            outcome, output, code, message, _ = attempt.result
            if outcome == "succeeded":
                ids.append(attempt.id)
                numbers.append(attempt.number)
                outputs.append(output)
            else:
                others.append(_about(attempt, outcome=outcome, code=code, message=message))
        # Several names differ only in a number of one width, so they sort as in Postgres.
        machines = {name: number for number, name in enumerate(sorted(machine_versions), 1)}
        run_ids = [ticket[:36] for ticket, _, _ in starts]
        rows = self._stores.postgres.call(
            "take_turn",
            worker=self._worker,
            progress=_json([_about(it, progress=said) for it, said in reports.items()]),
            succeeded=array_text(ids),
            attempts=array_text(numbers),
            outputs=_json([it and orjson.Fragment(it) for it in outputs]) if any(outputs) else None,
            other_ends=_json(others),
            machines=array_text(machines),
            machine_versions=array_text(map(machine_versions.get, machines)),
            starts=array_text(run_ids),
            versions=array_text([ticket[37:] for ticket, _, _ in starts]),
            on=array_text([machines[name] for _, name, _ in starts]),
            calls=array_text(calls_of(run_ids)),
        )
        for attempt, said in reports.items():
            attempt.saved_progress = said
        started = {}
        for start, number, run_as, timeout, retryable, inputs in rows:
            ticket, name, flow = starts[start - 1]
            attempt = Attempt(
                run_ids[start - 1], number, flow, inputs, name, run_as, timeout, retryable
            )
            started[attempt] = ticket
        return started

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


def _about(attempt: Attempt, **columns: Any) -> dict[str, Any]:
    return {"id": attempt.id, "attempt": attempt.number, **columns}


def _json(rows: list[Any]) -> str | None:
    return orjson.dumps(rows).decode() if rows else None
