"""The declared schema. The migrations must produce exactly this."""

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
_Time = DateTime(timezone=True)


def _required(name: str, kind: Any, default: str | None = None, **options: Any) -> Column[Any]:
    server_default = text(default) if default else None
    return Column(name, kind, nullable=False, server_default=server_default, **options)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, postgresql_where=text(where), unique=unique)


# One row. Its id tells this installation's Redis keys from those of an earlier one.
installation = Table(
    "installation",
    metadata,
    _required("id", Uuid, "gen_random_uuid()", primary_key=True),
    # Schedulers have seen Postgres without a break from `watched_since` to `watched_on`.
    _required("watched_since", _Time, "now()"),
    _required("watched_on", _Time, "now()"),
)

# One row for each life of an agent process.
worker = Table(
    "worker",
    metadata,
    _required("id", Uuid, primary_key=True),
    _required("host", Text),
    _required("process", Text),
    _required("renewed_on", _Time),
    _required("lease_until", _Time),
)

flow = Table(
    "flow",
    metadata,
    _required("name", Text, primary_key=True),
    _required("id", Uuid, "gen_random_uuid()", unique=True),
    _required("owner", Text),
    _required("created_on", _Time, "now()"),
)

# Any change to a group or a member gives both the next number, so Redis can tell what it lacks.
fleet_version = Sequence("fleet_version", metadata=metadata)

group = Table(
    "machine_group",
    metadata,
    _required("name", Text, primary_key=True),
    _required("id", Uuid, "gen_random_uuid()", unique=True),
    _required("owner", Text),
    _required("created_on", _Time, "now()"),
    _required("version", BigInteger),
    Column("extended", Boolean),
    _required("extended_detected", Boolean, "false"),
    Column("queue_timeout", Double),
    _required("maintenance", Boolean, "false"),
)

machine = Table(
    "machine",
    metadata,
    _required("name", Text, primary_key=True),
    _required("id", Uuid, "gen_random_uuid()", unique=True),
    _required("owner", Text),
    _required("created_on", _Time, "now()"),
    _required("version", BigInteger),
    Column("group_name", Text, ForeignKey(group.c.name), nullable=False, index=True),
    Column("worker_id", Uuid, ForeignKey(worker.c.id), index=True),
    Column("offline_since", _Time),
    _required("draining", Boolean, "false"),
    _required("maintenance", Boolean, "false"),
    _required("slots", Integer),
    _required("labels", ARRAY(Text)),
    # Flow name -> {"timeout": ..., "retries": ...}
    _required("flows", JSONB),
    _required("signed_in", ARRAY(Text), "'{}'"),
    CheckConstraint("(worker_id IS NULL) = (offline_since IS NOT NULL)", name="machine_offline"),
)

move_counter = Sequence("move_counter", metadata=metadata)

run = Table(
    "run",
    metadata,
    _required("id", Uuid, primary_key=True),
    Column("rank", BigInteger, Identity(), nullable=False),
    Column("moved", BigInteger),
    # The queue's order and the sorted sets' score: moves, then High, then Normal, within 53 bits.
    Column(
        "place",
        BigInteger,
        Computed(
            "coalesce(-moved, "
            "CASE priority WHEN 'high' THEN rank ELSE rank + (1::bigint << 50) END)",
            persisted=True,
        ),
        nullable=False,
    ),
    # Raised whenever the run enters the queue, leaves it or moves in it.
    _required("version", Integer, "1"),
    _required("attempt", Integer, "0"),
    _required("retries", Integer, "0"),
    _required("retries_used", Integer, "0"),
    _required("enqueued_on", _Time),
    _required("waiting_since", _Time),
    Column("retry_at", _Time),
    Column("started_on", _Time),
    Column("completed_on", _Time),
    Column("timeout", Double),
    Column("parent_id", Uuid),
    _required("state", Text, "'queued'"),
    _required("flow", Text),
    # Not a foreign key: finished runs outlast their group.
    _required("target", Text),
    _required("mode", Text),
    _required("priority", Text),
    _required("owner", Text),
    Column("run_as", Text),
    _required("account", Text),
    _required("requires", ARRAY(Text)),
    Column("key", Text),
    Column("batch", Text),
    Column("machine", Text),
    Column("stop_reason", Text),
    Column("error_code", Text),
    Column("error_message", Text),
    # json, not jsonb, which would reorder keys and rewrite numbers.
    _required("inputs", JSON),
    Column("output", JSON),
    Column("late_result", JSON),
    # Postgres parses this anew for each statement, so it is short.
    CheckConstraint(
        "(state = ANY ('{queued,running}')) = (completed_on IS NULL)", name="run_state"
    ),
    _partial("run_queued", "target", "place", where="state = 'queued'"),
    _partial("run_waiting", "target", "waiting_since", where="state = 'queued'"),
    _partial("run_delayed", "retry_at", where="retry_at IS NOT NULL"),
    _partial("run_running", "machine", where="state = 'running'"),
    _partial("run_stopping", "machine", where="stop_reason IS NOT NULL"),
    _partial("run_key", "owner", "flow", "key", where="key IS NOT NULL", unique=True),
    _partial("run_batch", "batch", where="batch IS NOT NULL"),
)

# History that the run's own columns do not already tell.
run_event = Table(
    "run_event",
    metadata,
    Column("run_id", Uuid, ForeignKey(run.c.id, ondelete="CASCADE"), primary_key=True),
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("at", _Time, "clock_timestamp()"),
    _required("event", Text),
    _required("actor", Text),
    Column("attempt", Integer),
    _required("detail", Text, "''"),
)

run_log = Table(
    "run_log",
    metadata,
    Column("run_id", Uuid, ForeignKey(run.c.id, ondelete="CASCADE"), primary_key=True),
    _required("attempt", Integer, primary_key=True),
    # Counted in bytes from the start of the run's first attempt.
    _required("start", BigInteger, primary_key=True),
    _required("data", LargeBinary),
)

# Runs whose latest change may not have reached Redis. The relay takes a row once it is due.
outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("due", _Time, "now()"),
    _required("target", Text),
    _required("run_ids", ARRAY(Uuid)),
)
