"""Stores and reads the files of runs and jobs."""

from datetime import datetime
from mimetypes import guess_type
from uuid import UUID, uuid5

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from runyard.errors import missing
from runyard.stores.job_tables import file_attachment, job
from runyard.stores.postgres import Postgres
from runyard.stores.tables import run
from runyard.values import checked_name

# Dataverse's numbers for the two tables.
_OWNERS = {4720: run, 4700: job}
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
    kind, encoding = guess_type(name)
    values = {
        "id": uuid5(owner, f"{attempt} {name}"),
        "objectid": owner,
        "attempt": attempt,
        "regardingfieldname": "attachments",
        "filename": name,
        "mimetype": kind if kind and not encoding else "application/octet-stream",
        "filesizeinbytes": len(content),
        "content": content,
    }
    with postgres.transaction() as connection:
        for code, table in _OWNERS.items():
            # The lock keeps a file from outliving a job that is being deleted.
            its_row = select(table.c.id).where(table.c.id == owner)
            if connection.scalar(its_row.with_for_update(read=True, key_share=True)):
                new = insert(file_attachment).values(objectidtypecode=code, **values)
                latest = {it: new.excluded[it] for it in ("filesizeinbytes", "content")}
                connection.execute(
                    new.on_conflict_do_update(file_attachment.primary_key, set_=latest)
                )
                return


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
