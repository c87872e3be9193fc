"""What a running handler writes to its own job. Only the job's present attempt is let through."""

import time
from collections.abc import Callable
from typing import Any, NoReturn
from uuid import UUID

import orjson
from sqlalchemy import Connection, Text, case, cast, func, select, update

from runyard.errors import Unavailable
from runyard.jobs import reading, series
from runyard.jobs.codes import StatusCode
from runyard.slots.attempt import Attempt, Result
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.postgres import as_json
from runyard.values import MAX_MESSAGE, MAX_NAME, escaped, to_json

_STOPPED = Result("released")


class Progress:
    def __init__(
        self, stores: Stores, attempt: Attempt, interrupt: Callable[[Result], NoReturn]
    ) -> None:
        self._stores = stores
        self._attempt = attempt
        self._interrupt = interrupt
        mine = (
            job.c.id == attempt.id,
            job.c.attempt == attempt.number,
            job.c.worker_id.is_not(None),
        )
        self._update = update(job).where(*mine).values(modified_on=func.now())

    def prepare(self) -> None:
        attempt = self._attempt
        postgres, first_try = self._stores.postgres, attempt.recurs and attempt.number == 1
        if why := first_try and self.patiently(lambda: series.refusal(self._stores, attempt.id)):
            self._interrupt(Result("refused", code="PermissionDenied", message=why))
        if late := first_try and self.patiently(lambda: series.lateness(postgres, attempt.id)):
            self._interrupt(Result("missed", message=f"Missed: it was {late:,.0f} s late."))
        if not attempt.inputs:
            job_id = UUID(attempt.id)
            attempt.inputs = self.patiently(
                lambda: reading.data_text(self._stores.postgres, ~job.c.deleted, job_id)
            )

    def saved(self) -> Any:
        statement = select(job.c.saved).where(job.c.id == self._attempt.id)
        rows = self.patiently(lambda: self._stores.postgres.rows(statement))
        return rows[0].saved if rows else None

    def checkpoint(self, state: Any) -> Any:
        """Returns the state as it will be read back."""
        encoded = to_json("state", state)
        # Saving the same state again is no progress.
        deaths = case((cast(job.c.saved, Text) == encoded.decode(), job.c.deaths), else_=0)
        change = self._update.values(saved=as_json(orjson.Fragment(encoded)), deaths=deaths)
        self._go_on_if(
            self.patiently(lambda: self._stores.postgres.rows(change.returning(job.c.status_code)))
        )
        return orjson.loads(encoded)

    def hold(self, connection: Connection, regardless: bool = False, **values: Any) -> None:
        """Lock the job for a step of work that counts as progress, unless it is to stop."""
        change = self._update.values(deaths=0, **values).returning(job.c.status_code)
        rows = connection.execute(change).all()
        if not (rows and regardless):
            self._go_on_if(rows)

    def say(self, message: str) -> None:
        self._write(friendly_message=escaped(str(message), MAX_MESSAGE))

    def name_stage(self, name: str) -> None:
        self._write(workflow_stage_name=escaped(str(name), MAX_NAME))

    def patiently[T](self, action: Callable[[], T]) -> T:
        """An outage is no fault of the job's. If it lasts, the worker stops the attempt."""
        while True:
            try:
                return action()
            except Unavailable:
                if self._attempt.stop_reason:
                    self._interrupt(_STOPPED)
                time.sleep(0.25)

    def _write(self, **values: Any) -> None:
        self.patiently(lambda: self._stores.postgres.execute(self._update.values(values)))

    def _go_on_if(self, rows: Any) -> None:
        if self._attempt.stop_reason or not rows or rows[0][0] != StatusCode.IN_PROGRESS:
            self._interrupt(_STOPPED)
