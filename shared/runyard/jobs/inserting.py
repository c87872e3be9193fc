"""The one statement that creates jobs."""

from typing import Any

import orjson
from pydantic import TypeAdapter
from sqlalchemy import Connection

from runyard.garbage import uncollected
from runyard.jobs.models import Job
from runyard.jobs.requests import Row
from runyard.stores.postgres import Postgres

_jobs_of = TypeAdapter(list[Job]).validator.validate_python


def insert_jobs(
    postgres: Postgres, within: Connection | None, owner: str, rows: list[Row]
) -> tuple[list[Job], int | None]:
    """The rows must have their ids. Also returns the lowest sequence that is ready."""
    arguments: dict[str, Any] = {"jobs": orjson.dumps(rows).decode(), "count": len(rows)}
    [(text,)] = postgres.call("enqueue_jobs", within, owner=owner, **arguments, promote=not within)
    with uncollected():
        reply = orjson.loads(text)
        return _jobs_of(reply.pop("jobs")), reply["woken"]
