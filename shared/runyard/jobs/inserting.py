"""The one statement that creates jobs.

Sending a row back costs Postgres more than storing it. So of jobs that are alike, it returns the
first in full, and the others are copied from that, into drafts made while Postgres works.
"""

from copy import copy
from uuid import UUID

import orjson
from pydantic import TypeAdapter
from sqlalchemy import Connection

from runyard.jobs.models import Job
from runyard.jobs.requests import Row
from runyard.stores.enlisting import announcing
from runyard.stores.line import Listener
from runyard.stores.postgres import Postgres

# Jobs are alike if their rows differ only in these.
_INDIVIDUAL = dict.fromkeys(("id", "data", "dependency_token", "key", "digest", "like"))
_BLANK = Job.model_construct(set(Job.model_fields))  # type: ignore[call-arg]
_job_of = TypeAdapter(Job).validator.validate_python
_uuid_of = TypeAdapter(UUID).validator.validate_python


def insert_jobs(
    postgres: Postgres,
    within: Connection | None,
    owner: str,
    rows: list[Row],
    fresh: bool = False,
    listener: Listener = None,
) -> tuple[list[Job], int | None]:
    """The rows must have their ids. Also returns the lowest sequence that is ready."""
    firsts: dict[bytes, int] = {}
    for index, row in enumerate(rows):
        first = firsts.setdefault(orjson.dumps(row | _INDIVIDUAL), index)
        row["like"] = first if first < index else None
    encoded = orjson.dumps(rows).decode()
    drafts: list[tuple[Job, Row]] = []

    def draft() -> None:
        if len(firsts) < len(rows) and not drafts:
            drafts.extend((copy(_BLANK), _own_fields(row)) for row in rows)

    certain = fresh and not any(
        row.get("dependency_token") or row.get("postpone_until") for row in rows
    )
    arguments = {"owner": owner, "jobs": encoded, "count": len(rows)}
    arguments |= announcing(within, certain, rows, len(encoded))
    function = "enqueue_jobs_fresh" if fresh else "enqueue_jobs"
    [(woken, text)] = postgres.call(function, within, draft, listener, **arguments)
    draft()
    jobs = orjson.loads(text)
    for index, stored in enumerate(jobs):
        if isinstance(stored, int):
            row, (job, own) = rows[index], drafts[index]
            # Not drafted, since data that goes to a blob is not worth parsing.
            data = orjson.loads(orjson.dumps(row["data"]))
            job.__dict__.update(jobs[row["like"]].__dict__, sequence=stored, data=data, **own)
            jobs[index] = job
        else:
            jobs[index] = _job_of(stored)
    return jobs, woken


def _own_fields(row: Row) -> Row:
    return {
        "id": _uuid_of(row["id"]),
        "data_blob_id": None,
        "dependency_token": row.get("dependency_token"),
        "key": row.get("key"),
    }
