"""What a running handler writes to its own job. Only the job's present attempt is let through."""

import time
from collections.abc import Callable
from typing import Any, NoReturn
from uuid import UUID

import orjson
from sqlalchemy import (
    JSON,
    Connection,
    Text,
    Update,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    select,
    update,
)

from runyard.errors import Unavailable
from runyard.jobs import reading, series
from runyard.jobs.codes import StatusCode
from runyard.slots.attempt import Attempt, Result
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.postgres import Rows
from runyard.values import MAX_MESSAGE, MAX_NAME, escaped, to_json

_STOPPED = Result("released")


def _of_attempt(id: Any, number: Any) -> Update:
    mine = (job.c.id == id, job.c.attempt == number, job.c.worker_id.is_not(None))
    return update(job).where(*mine).values(modified_on=func.now()).returning(job.c.status_code)


# A handler may write all the time, so the statements are built once. `$3` is the text to write.
_WRITE = _of_attempt(literal_column("$1"), literal_column("$2"))
_TEXT = cast(literal_column("$3"), Text)
_SAY = _WRITE.values(friendly_message=_TEXT)
_NAME_STAGE = _WRITE.values(workflow_stage_name=_TEXT)
_CHECKPOINT = _WRITE.values(
    saved=cast(_TEXT, JSON),
    # Saving the same state again is no progress.
    deaths=case((cast(job.c.saved, Text) == _TEXT, job.c.deaths), else_=0),
)
_HOLD = _of_attempt(bindparam("job"), bindparam("number")).values(deaths=0)


class Progress:
    def __init__(
        self, stores: Stores, attempt: Attempt, interrupt: Callable[[Result], NoReturn]
    ) -> None:
        self._stores = stores
        self._attempt = attempt
        self._interrupt = interrupt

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
                lambda: reading.data_text(postgres, ~job.c.deleted, job_id)
            )

    def saved(self) -> Any:
        statement = select(job.c.saved).where(job.c.id == self._attempt.id)
        rows = self.patiently(lambda: self._stores.postgres.rows(statement))
        return rows[0].saved if rows else None

    def checkpoint(self, state: Any) -> Any:
        """Returns the state as it will be read back."""
        encoded = to_json("state", state)
        self._go_on_if(self._write(_CHECKPOINT, encoded.decode()))
        return orjson.loads(encoded)

    def hold(self, connection: Connection, regardless: bool = False) -> None:
        """Lock the job for a step of work that counts as progress, unless it is to stop."""
        mine = {"job": self._attempt.id, "number": self._attempt.number}
        rows = connection.execute(_HOLD, mine).all()
        if not (rows and regardless):
            self._go_on_if(rows)

    def say(self, message: str) -> None:
        self._write(_SAY, escaped(str(message), MAX_MESSAGE))

    def name_stage(self, name: str) -> None:
        self._write(_NAME_STAGE, escaped(str(name), MAX_NAME))

    def patiently[T](self, action: Callable[[], T]) -> T:
        """An outage is no fault of the job's. If it lasts, the worker stops the attempt."""
        while True:
            try:
                return action()
            except Unavailable:
                if self._attempt.stop_reason:
                    self._interrupt(_STOPPED)
                time.sleep(0.25)

    def _write(self, change: Update, text: str) -> Rows:
        mine = self._attempt.id, self._attempt.number
        return self.patiently(lambda: self._stores.postgres.poll(change, *mine, text))

    def _go_on_if(self, rows: Rows) -> None:
        if self._attempt.stop_reason or not rows or rows[0][0] != StatusCode.IN_PROGRESS:
            self._interrupt(_STOPPED)
