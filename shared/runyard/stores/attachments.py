"""Stores and reads the files of runs and jobs."""

from datetime import datetime
from mimetypes import guess_file_type
from uuid import UUID, uuid5

from pydantic import BaseModel
from sqlalchemy import select

from runyard.errors import missing
from runyard.stores.job_tables import file_attachment
from runyard.stores.postgres import Postgres
from runyard.values import checked_name

_FILE = file_attachment.c


class Attachment(BaseModel, frozen=True):
    id: UUID
    name: str
    size: int
    media_type: str
    attempt: int
    created_on: datetime


def save(postgres: Postgres, owner: UUID, attempt: int, name: str, content: bytes) -> None:
    """Replaces the attempt's file of this name, so it is safe to repeat."""
    kind, encoding = guess_file_type(name)
    postgres.call(
        "attach_file",
        id=uuid5(owner, f"{attempt} {name}"),
        owner=owner,
        attempt=attempt,
        name=name,
        type=kind if kind and not encoding else "application/octet-stream",
        content=content,
    )


def listed(postgres: Postgres, owner: UUID) -> list[Attachment]:
    columns = (_FILE.id, _FILE.filename, _FILE.filesizeinbytes, _FILE.mimetype, _FILE.attempt)
    files = select(*columns, _FILE.createdon).where(_FILE.objectid == owner, _FILE.attempt > 0)
    return [
        Attachment.model_validate(dict(zip(Attachment.model_fields, row, strict=True)))
        for row in postgres.rows(files.order_by(_FILE.attempt, _FILE.filename))
    ]


def read(postgres: Postgres, owner: UUID, name: str | UUID) -> bytes:
    files, wanted = listed(postgres, owner), checked_name("name", str(name))
    for file in reversed(files):
        if wanted in (file.name, str(file.id)):
            for (content,) in postgres.rows(select(_FILE.content).where(_FILE.id == file.id)):
                return bytes(content)
    raise missing("attachment", wanted, (it.name for it in files), "See the list of attachments.")
