"""The one statement that creates jobs.

Sending a row back costs Postgres more than storing it. So of jobs that are alike, it returns the
first in full, and the others are copied from that.
"""

from typing import Any
from uuid import UUID

import orjson
from pydantic import TypeAdapter
from sqlalchemy import Connection

from runyard.garbage import uncollected
from runyard.jobs.models import Job
from runyard.jobs.requests import Row
from runyard.stores.postgres import Postgres

# Jobs are alike if their rows differ only in these.
_INDIVIDUAL = dict.fromkeys(("id", "data", "dependency_token", "key", "digest", "like"))
_job_of = TypeAdapter(Job).validator.validate_python
_uuid_of = TypeAdapter(UUID).validator.validate_python


def insert_jobs(
    postgres: Postgres, within: Connection | None, owner: str, rows: list[Row]
) -> tuple[list[Job], int | None]:
    """The rows must have their ids. Also returns the lowest sequence that is ready."""
    firsts: dict[bytes, int] = {}
    for index, row in enumerate(rows):
        first = firsts.setdefault(orjson.dumps(row | _INDIVIDUAL), index)
        row["like"] = first if first < index else None
    arguments: dict[str, Any] = {"jobs": orjson.dumps(rows).decode(), "count": len(rows)}
    [(text,)] = postgres.call("enqueue_jobs", within, owner=owner, **arguments, promote=not within)
    jobs: list[Job] = []
    with uncollected():
        reply = orjson.loads(text)
        for row, stored in zip(rows, reply["jobs"], strict=True):
            brief = isinstance(stored, int)
            jobs.append(_copied(jobs[row["like"]], row, stored) if brief else _job_of(stored))
    return jobs, reply["woken"]


def _copied(first: Job, row: Row, sequence: int) -> Job:
    own = {
        "id": _uuid_of(row["id"]),
        "sequence": sequence,
        "data": orjson.loads(orjson.dumps(row["data"])),
        "data_blob_id": None,
        "dependency_token": row.get("dependency_token"),
        "key": row.get("key"),
    }
    return first.model_copy(update=own)
