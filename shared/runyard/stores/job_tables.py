"""The declared schema of system jobs."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Identity,
    Integer,
    LargeBinary,
    Table,
    Text,
    Uuid,
)
from sqlalchemy.dialects.postgresql import JSON

from runyard.stores.tables import Time, metadata, partial, required

# As the latest worker to start declared it.
handler = Table(
    "handler",
    metadata,
    required("name", Text, primary_key=True),
    # It follows from the name. A second unique index would make two first starts collide.
    required("id", Uuid),
    required("operation_type", Integer),
    Column("concurrency", Integer),
    # Of an asynchronous step: what it listens for, case-folded, and when a worker last had it.
    Column("message", Text),
    Column("entity", Text),
    Column("served_on", Time),
)


def _always(key: str, kind: Any, default: str | None = None) -> Column[Any]:
    return required(key.replace("_", ""), kind, default, key=key)


def _maybe(kind: Any, keys: str) -> list[Column[Any]]:
    return [Column(key.replace("_", ""), kind, key=key) for key in keys.split()]


# Postgres has Dataverse's names for the columns, and Python has them in snake case.
job = Table(
    "asyncoperation",
    metadata,
    Column("asyncoperationid", Uuid, key="id", primary_key=True),
    Column("sequence", BigInteger, Identity(), nullable=False),
    *(_always(key, Time) for key in ("created_on", "modified_on")),
    *(_always(key, Integer) for key in ("state_code", "status_code", "operation_type", "depth")),
    # `deaths` counts the workers lost since the last progress.
    *(_always(key, Integer, "0") for key in ("retry_count", "attempt", "deaths")),
    # Behind an earlier job with its token.
    _always("blocked", Boolean),
    # A deleted job lingers, hidden, until its handler has stopped.
    *(_always(key, Boolean, "false") for key in ("deleted", "auto_delete", "is_waiting_for_event")),
    _always("execution_time_span", Double, "0"),
    *(_always(key, Uuid) for key in ("owner_id", "created_by", "modified_by")),
    *(_always(key, Uuid) for key in ("owning_business_unit", "owning_extension_id")),
    *_maybe(Uuid, "owning_user owning_team regarding_object_id data_blob_id"),
    # `awaiting` is the child whose end wakes a parent flow.
    *_maybe(Uuid, "parent_id series_id worker_id awaiting"),
    # `started_on` is the first start, and `locked_on` the latest.
    *_maybe(Time, "started_on locked_on completed_on postpone_until recurrence_start_time"),
    *_maybe(Integer, "error_code utc_conversion_time_zone_code"),
    *(_always(key, Text) for key in ("handler", "name", "message_name")),
    # `digest` is of the data, to compare with that of a second enqueue under the same key.
    *_maybe(Text, "primary_entity_type dependency_token key digest recurrence_pattern"),
    *_maybe(Text, "workflow_stage_name friendly_message message"),
    *_maybe(JSON, "data saved output"),
    # Spared by `auto_delete`, since a parent flow other than its own has got it by its key.
    _always("retain_job_history", Boolean, "false"),
    CheckConstraint("statecode = statuscode / 10", name="job_state"),
    partial("job_ready", "handler", "sequence", where="statecode = 0 AND NOT blocked"),
    partial("job_locked", "handler", where="statecode = 2"),
    partial("job_canceling", "worker_id", where="statuscode = 22"),
    partial("job_postponed", "postpone_until", where="statecode = 1"),
    partial("job_awaiting", "awaiting", where="awaiting IS NOT NULL"),
    partial("job_children", "parent_id", where="parentid IS NOT NULL"),
    partial("job_blocked", "owner_id", "dependency_token", "sequence", where="blocked"),
    partial(
        "job_token",
        "owner_id",
        "dependency_token",
        where="dependencytoken IS NOT NULL AND NOT blocked AND statecode <> 3",
        unique=True,
    ),
    partial("job_key", "owner_id", "handler", "key", where="key IS NOT NULL", unique=True),
)

# This table, `job_step` and `log` lose their rows through the triggers in `sql/deleting.sql`.
file_attachment = Table(
    "fileattachment",
    metadata,
    required("fileattachmentid", Uuid, key="id", primary_key=True),
    required("objectid", Uuid, index=True),
    required("objectidtypecode", Integer),
    required("filesizeinbytes", BigInteger),
    required("createdon", Time, "now()"),
    *(required(name, Text) for name in ("regardingfieldname", "filename", "mimetype")),
    required("content", LargeBinary),
    # Null for a job's data.
    Column("attempt", Integer),
)

# The calls that a parent flow has made, which a replay gets back.
job_step = Table(
    "job_step",
    metadata,
    required("id", Uuid, primary_key=True),
    required("number", Integer, primary_key=True),
    required("call", Text),
    required("digest", Text),
    required("result", JSON),
)

# Tokens whose first job has yet to be unblocked.
token_outbox = Table(
    "token_outbox",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    required("owner", Uuid),
    required("token", Text),
)

# A recurrence, which always has one unfinished occurrence. With a name, it is a schedule.
series = Table(
    "series",
    metadata,
    required("id", Uuid, primary_key=True),
    Column("name", Text, unique=True),
    required("owner", Text),
    required("job_id", Uuid, unique=True),
    required("due_on", Time),
    required("recurrence", Text),
    required("start", Time),
    Column("timezone", Text),
    Column("catch_up_within", Double),
    required("paused", Boolean, "false"),
    Column("paused_until", Time),
    Column("skip_through", Time),
    # The row for `enqueue_jobs` that each occurrence starts from.
    required("template", JSON),
    # Whether the unfinished occurrence is one that was asked for, apart from the rule.
    required("extra", Boolean, "false"),
)
