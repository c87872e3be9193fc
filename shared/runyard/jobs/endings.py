"""How an attempt's end changes its job. Plain successes take a shortcut, in `sql/job_turn.sql`."""

from collections import defaultdict
from datetime import UTC, timedelta
from random import uniform
from typing import Any
from uuid import UUID

import orjson
from sqlalchemy import func

from runyard.jobs import series
from runyard.jobs.changes import JobChange
from runyard.jobs.codes import JobError, StateCode, StatusCode
from runyard.jobs.requests import Row
from runyard.slots.attempt import Result
from runyard.stores.job_tables import job

_MOST_DEATHS = 3
LOCKED = job.c.state_code == StateCode.LOCKED

type Ending = tuple[StatusCode, Row]


def end_attempts(change: JobChange, endings: list[tuple[Any, Ending]]) -> None:
    """Takes locked rows, each with its ending. Those that set the same columns go together."""
    alike: dict[tuple[StatusCode, tuple[str, ...]], list[tuple[Any, Row]]] = defaultdict(list)
    for row, (status, values) in endings:
        alike[status, tuple(values)].append((row, values))
    spent = func.date_part("epoch", func.clock_timestamp() - job.c.locked_on)
    unlocked = {"worker_id": None, "execution_time_span": job.c.execution_time_span + spent}
    for (status, _), group in alike.items():
        rows, each = zip(*group, strict=True)
        change.set_status(rows, status, each, **unlocked)
    for row, (status, _) in endings:
        if row.series_id and status.state == StateCode.COMPLETED:
            change.woke(series.advance(change.stores.postgres, change.connection, row))


def release_jobs_of(change: JobChange, worker_id: UUID) -> None:
    rows = change.lock_all(LOCKED, job.c.worker_id == worker_id)
    end_attempts(change, [(row, ending_of(row, Result("lost"))) for row in rows])


def longest_delay(retries_used: int) -> timedelta:
    return timedelta(seconds=min(2**retries_used, 600))


def ending_of(row: Any, result: Result, retries: int = 0, auto_delete: bool = False) -> Ending:
    if row.status_code == StatusCode.CANCELING:
        return StatusCode.CANCELED, {"error_code": JobError.CANCELED}
    said: Row = {
        "friendly_message": _one_line(result),
        "message": result.detail or result.message,
    }
    match result.outcome:
        case "succeeded":
            return StatusCode.SUCCEEDED, {
                "output": orjson.Fragment(result.output or b"null"),
                "auto_delete": auto_delete,
                "saved": None,
                "message": None,
                "error_code": None,
            }
        case "missed":
            return StatusCode.CANCELED, said | {"error_code": JobError.MISSED}
        case "mismatched":
            mismatch = {"error_code": JobError.REPLAY_MISMATCH, "postpone_until": None}
            return StatusCode.WAITING, said | mismatch
        case "refused" if result.code != "FlowError":
            return StatusCode.FAILED, said | {"error_code": JobError.REJECTED}
        case "failed" if row.retry_count < retries:
            delay = longest_delay(row.retry_count) * uniform(0.5, 1)
            said["retry_count"] = row.retry_count + 1
            retry = {"postpone_until": row.now.astimezone(UTC) + delay}
            return _unless_pausing(row, StatusCode.WAITING, said, retry)
        case "failed" | "refused":
            return StatusCode.FAILED, said | {"error_code": JobError.HANDLER_ERROR}
        case "lost" if row.status_code != StatusCode.PAUSING and row.deaths + 1 >= _MOST_DEATHS:
            why = f"Its worker died {_MOST_DEATHS} times, with no progress in between."
            return StatusCode.FAILED, {"error_code": JobError.WORKER_LOST, "friendly_message": why}
        case "waiting":
            assert result.output
            return _unless_pausing(
                row, StatusCode.WAITING, {"error_code": None}, _waiting(result.output)
            )
    deaths = {"deaths": row.deaths + (result.outcome == "lost")}
    return _unless_pausing(row, StatusCode.WAITING_FOR_RESOURCES, deaths, {})


def _unless_pausing(row: Any, status: StatusCode, always: Row, otherwise: Row) -> Ending:
    """A pause or a postponement outranks the job's own reasons to go on."""
    if row.status_code == StatusCode.PAUSING:
        return StatusCode.WAITING, always
    return status, always | otherwise


def _waiting(reason: bytes) -> Row:
    """A parent flow waits for a child to end, or for a time."""
    child, until = orjson.loads(reason)
    if child:
        return {"awaiting": child, "is_waiting_for_event": True, "deaths": 0}
    return {"postpone_until": until, "deaths": 0}


def _one_line(result: Result) -> str:
    code = "" if result.code in (None, "FlowError") else f"{result.code}: "
    return code + " ".join((result.message or "").split())
