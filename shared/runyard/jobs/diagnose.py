"""Dataverse's diagnostic queries for system jobs, each with the largest first."""

from typing import Any

from sqlalchemy import ColumnElement, Select, desc, func, select

from runyard.errors import missing
from runyard.jobs.codes import WORKFLOW, StateCode
from runyard.stores.job_tables import file_attachment, job
from runyard.stores.postgres import Postgres

type _Query = Select[*tuple[Any, ...]]


def _counted(*keys: str) -> _Query:
    columns = [job.c[key].label(key) for key in keys]
    counted = select(*columns, func.count().label("count")).select_from(job)
    return counted.group_by(*columns).order_by(desc("count"), *columns)


_KINDS = ("state_code", "status_code", "operation_type")
_FILED = job.c.data_blob_id.is_not(None)
_SIZE = func.sum(file_attachment.c.filesizeinbytes).cast(file_attachment.c.filesizeinbytes.type)

QUERIES: dict[str, _Query] = {
    "by-state": _counted(*_KINDS),
    "suspended": _counted(*_KINDS).where(job.c.state_code == StateCode.SUSPENDED),
    "workflows": _counted(*_KINDS).where(job.c.operation_type == WORKFLOW),
    "waiting-for-resources": _counted(*_KINDS).where(job.c.state_code == StateCode.READY),
    "in-file-storage": _counted().where(_FILED),
    "not-in-file-storage": _counted().where(~_FILED),
    "names-using-file-storage": _counted("operation_type", "name", "friendly_message").where(
        _FILED
    ),
    "size-by-extension": _counted("owning_extension_id", "handler", *_KINDS)
    .join(file_attachment, file_attachment.c.id == job.c.data_blob_id)
    .add_columns(_SIZE.label("total_size"))
    .order_by(None)
    .order_by(desc("total_size")),
}


def diagnose(postgres: Postgres, visible: ColumnElement[bool], name: str) -> list[dict[str, Any]]:
    if (query := QUERIES.get(name.lower().replace("_", "-"))) is None:
        raise missing("diagnostic query", name, QUERIES, f"There is {', '.join(QUERIES)}.")
    return [row._asdict() for row in postgres.rows(query.where(visible))]
