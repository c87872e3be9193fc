"""Reads jobs."""

from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

from runyard.access.policy import Policy
from runyard.errors import NotFound
from runyard.jobs.entities import JOBS, matching
from runyard.jobs.models import Job, JobRef
from runyard.stores.job_tables import file_attachment, job
from runyard.stores.postgres import Postgres
from runyard.values import checked, checked_name

COLUMNS = [job.c[name].label(name) for name in Job.model_fields]


def id_of(ref: JobRef) -> UUID:
    job_id: UUID = ref.id if isinstance(ref, Job) else checked("id", UUID, ref)
    return job_id


def job_of(row: Any) -> Job:
    return Job.model_validate(row._asdict())


def row_of(postgres: Postgres, visible: ColumnElement[bool], job_id: UUID, *columns: Any) -> Any:
    for row in postgres.rows(select(*columns).where(job.c.id == job_id, visible)):
        return row
    raise NotFound(f"There is no job {job_id}. It may have been deleted, also by `auto_delete`.")


def get_within(connection: Connection, job_id: UUID) -> Job:
    return job_of(connection.execute(select(*COLUMNS).where(job.c.id == job_id)).one())


def filters(
    policy: Policy, filter: str | None, name: str | None, parent: JobRef | None
) -> list[ColumnElement[bool]]:
    wanted = [] if name is None else [job.c.name == checked_name("name", name)]
    if filter is not None:
        wanted.append(matching(policy, JOBS, filter))
    if parent is not None:
        wanted.append(job.c.parent_id == id_of(parent))
    return wanted


def search(
    postgres: Postgres, wanted: list[ColumnElement[bool]], limit: int, offset: int
) -> list[Job]:
    newest_first = select(*COLUMNS).where(*wanted).order_by(job.c.id.desc())
    return [job_of(row) for row in postgres.rows(newest_first.limit(limit).offset(offset))]


def data_text(postgres: Postgres, visible: ColumnElement[bool], job_id: UUID) -> str:
    blob = select(func.convert_from(file_attachment.c.content, "UTF8"))
    filed = blob.where(file_attachment.c.id == job.c.data_blob_id).scalar_subquery()
    return str(row_of(postgres, visible, job_id, func.coalesce(cast(job.c.data, Text), filed))[0])
