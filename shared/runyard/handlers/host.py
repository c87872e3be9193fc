"""A job worker reads and writes the rows of its jobs, so that a slot process needs no stores.

Only a job's present attempt is let through. A write returns the job's status, or None if refused.
"""

from typing import Any
from uuid import UUID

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

from runyard.jobs import reading, series
from runyard.slots.attempt import Attempt, Result
from runyard.slots.host import Host
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job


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


class JobHost(Host):
    def __init__(self, stores: Stores, for_handlers: Stores) -> None:
        """Handlers have connections of their own, so that they cannot hold up the lease."""
        super().__init__(stores)
        self._for_handlers = for_handlers

    def objection(self, attempt: Attempt) -> Result | None:
        """How an occurrence ends, if it is forbidden or too late."""
        if why := series.refusal(self._for_handlers, attempt.id):
            return Result("refused", code="PermissionDenied", message=why)
        if late := series.lateness(self._for_handlers.postgres, attempt.id):
            return Result("missed", message=f"Missed: it was {late:,.0f} s late.")
        return None

    def data(self, attempt: Attempt) -> str:
        return reading.data_text(self._for_handlers.postgres, ~job.c.deleted, UUID(attempt.id))

    def saved(self, attempt: Attempt) -> Any:
        rows = self._for_handlers.postgres.rows(select(job.c.saved).where(job.c.id == attempt.id))
        return rows[0].saved if rows else None

    def checkpoint(self, attempt: Attempt, state: str) -> int | None:
        return self._write(_CHECKPOINT, attempt, state)

    def say(self, attempt: Attempt, message: str) -> int | None:
        return self._write(_SAY, attempt, message)

    def name_stage(self, attempt: Attempt, name: str) -> int | None:
        return self._write(_NAME_STAGE, attempt, name)

    def _write(self, change: Update, attempt: Attempt, text: str) -> int | None:
        rows = self._for_handlers.postgres.poll(change, attempt.id, attempt.number, text)
        return rows[0][0] if rows else None


def hold_job(connection: Connection, attempt: Attempt) -> int | None:
    """Lock it in a transaction, which counts as progress."""
    status: int | None = connection.scalar(_HOLD, {"job": attempt.id, "number": attempt.number})
    return status
