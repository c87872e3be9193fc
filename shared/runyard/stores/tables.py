"""The declared schema, with `job_tables` and `access_tables`. Migrations must produce just this."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Computed,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    Table,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

SYSTEM_USER = "system"

metadata = MetaData()
Time = DateTime(timezone=True)


def required(name: str, kind: Any, default: str | None = None, **options: Any) -> Column[Any]:
    server_default = text(default) if default else None
    return Column(name, kind, nullable=False, server_default=server_default, **options)


def partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, postgresql_where=text(where), unique=unique)


# One row. Its id tells this installation's Redis keys from those of an earlier one.
installation = Table(
    "installation",
    metadata,
    required("id", Uuid, "gen_random_uuid()", primary_key=True),
    # Schedulers have seen Postgres without a break from `watched_since` to `watched_on`.
    required("watched_since", Time, "now()"),
    required("watched_on", Time, "now()"),
    # Both are written by `migrate`: the oldest revision whose code still works with this schema,
    # and the release of Runyard whose SQL functions it has.
    Column("oldest_revision", Text),
    Column("release", Text),
)

# While it has a row, no job starts. Each job turn reads it, so it is apart from `installation`,
# which schedulers rewrite all the time.
job_hold = Table("job_hold", metadata, required("since", Time, "now()", primary_key=True))

# One row for each life of an agent or a scheduler.
worker = Table(
    "worker",
    metadata,
    required("id", Uuid, primary_key=True),
    required("host", Text),
    required("process", Text),
    required("renewed_on", Time),
    required("lease_until", Time),
    required("handlers", ARRAY(Text), "'{}'"),
    # Raised when a job worker rejoins, which voids any turn that it still has under way.
    required("generation", Integer, "0"),
    # The seconds by which its clock was ahead of Postgres's at the latest renewal.
    Column("clock_ahead", Double),
)

flow = Table(
    "flow",
    metadata,
    required("name", Text, primary_key=True),
    required("id", Uuid, "gen_random_uuid()", unique=True),
    required("owner", Text),
    required("created_on", Time, "now()"),
)

# A flow's inputs as JSON Schema, as the latest agent to join that group declared them.
flow_schema = Table(
    "flow_schema",
    metadata,
    required("flow", Text, primary_key=True),
    required("group_name", Text, primary_key=True),
    required("declared_on", Time, "now()"),
    required("inputs", JSON),
)

# The seconds that a flow's recent attempts have taken in a group, for forecasts.
flow_duration = Table(
    "flow_duration",
    metadata,
    required("group_name", Text, primary_key=True),
    required("flow", Text, primary_key=True),
    required("runs", Integer),
    required("mean", Double),
    # Of all time, for monitoring.
    *(required(name, BigInteger, "0") for name in ("ended", "failed")),
)

# Any change to a group or a member gives both the next number, so Redis can tell what it lacks.
fleet_version = Sequence("fleet_version", metadata=metadata)

group = Table(
    "machine_group",
    metadata,
    required("name", Text, primary_key=True),
    required("id", Uuid, "gen_random_uuid()", unique=True),
    required("owner", Text),
    required("created_on", Time, "now()"),
    required("version", BigInteger),
    Column("extended", Boolean),
    required("extended_detected", Boolean, "false"),
    Column("queue_timeout", Double),
    required("maintenance", Boolean, "false"),
    Column("quarantine_after", Integer, server_default=text("5")),
    # Name -> {"at_most": ..., "flows": [...]}
    required("limits", JSONB, "'{}'"),
)

machine = Table(
    "machine",
    metadata,
    required("name", Text, primary_key=True),
    required("id", Uuid, "gen_random_uuid()", unique=True),
    required("owner", Text),
    required("created_on", Time, "now()"),
    required("version", BigInteger),
    Column("group_name", Text, ForeignKey(group.c.name), nullable=False, index=True),
    Column("worker_id", Uuid, ForeignKey(worker.c.id), index=True),
    Column("offline_since", Time),
    required("draining", Boolean, "false"),
    required("maintenance", Boolean, "false"),
    required("slots", Integer),
    required("labels", ARRAY(Text)),
    # Flow name -> what `take_turn` stamps on a run as it starts.
    required("flows", JSONB),
    required("signed_in", ARRAY(Text), "'{}'"),
    Column("maintenance_reason", Text),
    Column("app_version", Text),
    # The failures in a row, and the flows whose latest run here failed.
    required("failures", Integer, "0"),
    required("failing_flows", ARRAY(Text), "'{}'"),
    CheckConstraint("(worker_id IS NULL) = (offline_since IS NOT NULL)", name="machine_offline"),
)

move_counter = Sequence("move_counter", metadata=metadata)
_RANK_BITS = 50
# What a run's place is beyond its rank, until it is moved.
PLACE_BANDS = {"high": 0, "normal": 1 << _RANK_BITS}

run = Table(
    "run",
    metadata,
    required("id", Uuid, primary_key=True),
    Column("rank", BigInteger, Identity(), nullable=False),
    Column("moved", BigInteger),
    # The queue's order and the sorted sets' score: moves, then High, then Normal, within 53 bits.
    Column(
        "place",
        BigInteger,
        Computed(
            "coalesce(-moved, "
            f"CASE priority WHEN 'high' THEN rank ELSE rank + (1::bigint << {_RANK_BITS}) END)",
            persisted=True,
        ),
        nullable=False,
    ),
    # Raised whenever the run enters the queue, leaves it or moves in it.
    required("version", Integer, "1"),
    required("attempt", Integer, "0"),
    required("retries", Integer, "0"),
    required("retries_used", Integer, "0"),
    required("enqueued_on", Time),
    required("waiting_since", Time),
    Column("retry_at", Time),
    Column("started_on", Time),
    # Set exactly when the state is final. As a constraint, that would be parsed for each statement.
    Column("completed_on", Time),
    Column("timeout", Double),
    Column("parent_id", Uuid),
    required("state", Text, "'queued'"),
    required("flow", Text),
    # Not a foreign key: finished runs outlast their group.
    required("target", Text),
    required("mode", Text),
    required("priority", Text),
    required("owner", Text),
    Column("run_as", Text),
    required("account", Text),
    required("requires", ARRAY(Text)),
    Column("key", Text),
    Column("batch", Text),
    Column("machine", Text),
    Column("stop_reason", Text),
    Column("error_code", Text),
    Column("error_message", Text),
    # json, not jsonb, which would reorder keys and rewrite numbers.
    required("inputs", JSON),
    Column("output", JSON),
    Column("late_result", JSON),
    # The submit's own, where `timeout` may be the flow's.
    Column("asked_timeout", Double),
    # Whether its retries are only for the exceptions that its flow names.
    Column("selective", Boolean),
    Column("app_version", Text),
    Column("progress", JSON),
    Column("retry_of", Uuid),
    Column("retried_as", Uuid),
    # That of the job or step that submitted it.
    Column("depth", Integer),
    partial("run_queued", "target", "place", where="state = 'queued'"),
    partial("run_waiting", "target", "waiting_since", where="state = 'queued'"),
    partial("run_delayed", "retry_at", where="retry_at IS NOT NULL"),
    partial("run_running", "machine", where="state = 'running'"),
    partial("run_stopping", "machine", where="stop_reason IS NOT NULL"),
    partial("run_key", "owner", "flow", "key", where="key IS NOT NULL", unique=True),
    partial("run_batch", "batch", where="batch IS NOT NULL"),
    partial("run_children", "parent_id", where="parent_id IS NOT NULL"),
    partial("run_ended", "completed_on", "flow", "target", where="completed_on IS NOT NULL"),
    # For what a restricted user may see.
    partial("run_owner", "owner", where=f"owner <> '{SYSTEM_USER}'"),
    partial("run_flow", "flow", where="state = 'queued'"),
)

# History that the run's own columns do not already tell.
run_event = Table(
    "run_event",
    metadata,
    Column("run_id", Uuid, ForeignKey(run.c.id, ondelete="CASCADE"), primary_key=True),
    Column("id", BigInteger, Identity(), primary_key=True),
    required("at", Time, "clock_timestamp()"),
    required("event", Text),
    required("actor", Text),
    Column("attempt", Integer),
    required("detail", Text, "''"),
)

# Of runs and of jobs.
log = Table(
    "log",
    metadata,
    required("id", Uuid, primary_key=True),
    required("attempt", Integer, primary_key=True),
    # Counted in bytes from the start of the first attempt.
    required("start", BigInteger, primary_key=True),
    required("data", LargeBinary),
)

# Runs whose latest change may not have reached Redis. The relay takes a row once it is due.
outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    required("due", Time, "now()"),
    required("target", Text),
    required("run_ids", ARRAY(Uuid)),
    # Of a submit. Redis remembers the marks that producers have delivered.
    Column("mark", Text),
)

# What has happened in the fleet, until a scheduler has made jobs of it for the steps that listen.
fleet_event = Table(
    "fleet_event",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    required("at", Time, "clock_timestamp()"),
    required("message", Text),
    required("regarding", Uuid),
    # Null for a run, which is read when the event is relayed.
    Column("payload", JSON),
)
