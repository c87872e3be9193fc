"""The calls that a parent flow has made. A replay gets their results back, in the same order."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple, NoReturn, Protocol
from uuid import UUID

import orjson
from sqlalchemy import JSON, Connection, Text, bindparam, insert, select

from runyard import errors
from runyard.client import Client
from runyard.handlers.progress import Progress
from runyard.jobs import reading as job_reading
from runyard.jobs.models import Job
from runyard.jobs.requests import digest_of
from runyard.jobs.series import now_in
from runyard.jobs.wake import wake_workers
from runyard.queues.entries import among
from runyard.queues.queue import sync_queues
from runyard.runs import reading as run_reading
from runyard.runs.models import Run
from runyard.slots.attempt import Result
from runyard.stores.job_tables import job, job_step
from runyard.stores.tables import run
from runyard.values import MAX_DATA_BYTES, to_json

# Refusals are recorded too, so that a flow that caught one takes the same path again.
_REFUSALS = (errors.InvalidInput, errors.InvalidState, errors.NotFound, errors.PermissionDenied)
_RESULT = select(job_step.c.result)
_APPEND = insert(job_step).values(result=bindparam("encoded", type_=Text).cast(JSON))


class Entry(NamedTuple):
    call: str
    digest: str
    result: Any


class Family(Protocol):
    """What one call of a parent flow can do and see."""

    def submit(self, rows: list[Mapping[str, Any]], bulk: bool) -> list[Run]: ...
    def enqueue(self, rows: list[Mapping[str, Any]], bulk: bool) -> list[Job]: ...
    def unfinished(self, ids: list[UUID]) -> set[UUID]: ...
    def children(self, ids: list[UUID]) -> list[Run | Job]: ...
    def now(self) -> datetime: ...


class Ledger(Protocol):
    """Where a journal is kept: in Postgres, or in the memory of a unit test."""

    def entries(self) -> Sequence[Entry]: ...

    def append(
        self, number: int, call: str, digest: str, act: Callable[[Family], bytes], done: bool
    ) -> Any:
        """Do `act` and keep its JSON, both or neither. Returns that, parsed."""

    def announce_runs(self, runs: list[Run]) -> None: ...
    def announce_jobs(self, jobs: list[Job]) -> None: ...


class Journal:
    def __init__(self, ledger: Ledger, interrupt: Callable[[Result], NoReturn]) -> None:
        self._ledger = ledger
        self._interrupt = interrupt
        self._made = 0

    @property
    def replaying(self) -> bool:
        return self._made < len(self._recorded)

    def step(self, call: str, arguments: Any, action: Callable[[Family], Any], done: bool) -> Any:
        """Do `action` and record its result in one transaction, or replay that result.

        A pause or a cancel takes effect here first, unless the work is `done` already.
        """
        digest = digest_of(to_json("arguments", arguments, MAX_DATA_BYTES))
        if self.replaying:
            before = self._recorded[self._made]
            if (before.call, before.digest) != (call, digest):
                now = "other arguments" if before.call == call else call
                self._interrupt(self.mismatch(now))
            outcome = before.result
        else:
            outcome = self._ledger.append(self._made, call, digest, partial(_outcome, action), done)
        self._made += 1
        if "refusal" in outcome:
            raise getattr(errors, outcome["refusal"])(outcome["message"])
        return outcome["value"]

    def mismatch(self, now: str) -> Result:
        return Result(
            "mismatched",
            message=f"Its code has changed: call {self._made + 1} was "
            f"{self._recorded[self._made].call}, and now there is {now}. "
            "Roll the code back and resume the job, or cancel it.",
        )

    @cached_property
    def _recorded(self) -> Sequence[Entry]:
        return self._ledger.entries()


def _outcome(action: Callable[[Family], Any], family: Family) -> bytes:
    try:
        outcome = {"value": action(family)}
    except _REFUSALS as refusal:
        outcome = {"refusal": type(refusal).__name__, "message": str(refusal)}
    return orjson.dumps(outcome, default=lambda model: model.model_dump(mode="json"))


class StoredLedger:
    def __init__(self, client: Client, job_id: UUID, progress: Progress) -> None:
        self._client = client
        self._job_id = job_id
        self._progress = progress

    def entries(self) -> Sequence[Entry]:
        steps = select(*job_step.c[Entry._fields]).filter_by(id=self._job_id)
        in_order = steps.order_by(job_step.c.number)
        return self._progress.patiently(lambda: self._client.stores.postgres.rows(in_order))

    def append(
        self, number: int, call: str, digest: str, act: Callable[[Family], bytes], done: bool
    ) -> Any:
        this, tries = {"id": self._job_id, "number": number}, count()

        def commit() -> Any:
            again = next(tries)
            with self._client.stores.postgres.transaction(patient=True) as connection:
                self._progress.hold(connection, regardless=done)
                # It is there already if the reply to the commit was lost.
                if again and (earlier := connection.scalar(_RESULT.filter_by(**this))):
                    return earlier
                encoded = act(
                    _StoredFamily(self._client.inside(self._job_id, connection), connection)
                )
                step = {"call": call, "digest": digest, "encoded": encoded.decode()}
                connection.execute(_APPEND, this | step)
            return orjson.loads(encoded)

        return self._progress.patiently(commit)

    def announce_runs(self, runs: list[Run]) -> None:
        sync_queues(self._client.stores, runs)

    def announce_jobs(self, jobs: list[Job]) -> None:
        wake_workers(self._client.stores, min((it.sequence for it in jobs), default=None))


class _StoredFamily:
    def __init__(self, client: Client, connection: Connection) -> None:
        self._client = client
        self._connection = connection

    def submit(self, rows: list[Mapping[str, Any]], bulk: bool) -> list[Run]:
        runs = self._client.runs
        return runs.submit_many(rows) if bulk else [runs.submit(**rows[0])]

    def enqueue(self, rows: list[Mapping[str, Any]], bulk: bool) -> list[Job]:
        jobs = self._client.jobs
        return jobs.enqueue_many(rows) if bulk else [jobs.enqueue(**rows[0])]

    def unfinished(self, ids: list[UUID]) -> set[UUID]:
        going = (
            select(table.c.id).where(among(ids, table.c.id), table.c.completed_on.is_(None))
            for table in (run, job)
        )
        return {*self._connection.scalars(query) for query in going}

    def children(self, ids: list[UUID]) -> list[Run | Job]:
        runs = self._connection.execute(select(*run_reading.COLUMNS).where(among(ids)))
        jobs = self._connection.execute(select(*job_reading.COLUMNS).where(among(ids, job.c.id)))
        return [*map(run_reading.run_of, runs), *map(job_reading.job_of, jobs)]

    def now(self) -> datetime:
        return now_in(self._connection)
