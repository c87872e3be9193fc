"""The handlers that every scheduler has, and the recurrences of the platform's own."""

from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import func, select, text

from runyard.caller import Caller
from runyard.handlers.bulk_delete import bulk_delete
from runyard.handlers.callback import RETRIES, callback
from runyard.handlers.context import JobContext
from runyard.handlers.handler import Handler, Workflow
from runyard.handlers.workflow import WorkflowContext
from runyard.jobs.changes import change_jobs
from runyard.jobs.codes import BULK_DELETE, OPERATION_TYPES, RESERVED_PREFIX, StatusCode
from runyard.jobs.requests import row_for
from runyard.jobs.schedules import set_schedule
from runyard.runs.callbacks import FLOW_NOTIFICATION
from runyard.slots.threads import logger
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job, series
from runyard.stores.tables import SYSTEM_USER, run

_TABLES = """
    SELECT relname, pg_total_relation_size(relid) AS bytes, n_live_tup, n_dead_tup, seq_scan,
        idx_scan, greatest(last_vacuum, last_autovacuum) AS vacuumed
    FROM pg_stat_user_tables WHERE schemaname = :schema ORDER BY bytes DESC
"""


def scheduled_run(ctx: WorkflowContext, run: dict[str, Any]) -> Any:
    return ctx.wait(ctx.submit(**run)).output


def collect_statistics(ctx: JobContext) -> dict[str, Any]:
    """Roll up the runs and jobs that have ended in the last day."""
    postgres, since = ctx.client.stores.postgres, func.now() - timedelta(days=1)
    seconds = func.avg(func.date_part("epoch", run.c.completed_on - run.c.started_on))
    runs = select(
        run.c.flow, run.c.state, func.count().label("count"), seconds.label("mean_seconds")
    )
    runs = runs.where(run.c.completed_on > since).group_by(run.c.flow, run.c.state)
    jobs = select(
        job.c.handler, job.c.status_code, func.count(), func.avg(job.c.execution_time_span)
    )
    jobs = jobs.where(job.c.completed_on > since).group_by(job.c.handler, job.c.status_code)
    return {
        "runs": [
            row._asdict() for row in postgres.rows(runs.order_by(func.count().desc()).limit(1000))
        ],
        "jobs": [
            {
                "handler": name,
                "status": StatusCode(status).label,
                "count": count,
                "mean_seconds": mean,
            }
            for name, status, count, mean in postgres.rows(
                jobs.order_by(func.count().desc()).limit(1000)
            )
        ],
    }


def measure_storage(ctx: JobContext) -> dict[str, Any]:
    sizes = {row.relname: row.bytes for row in _tables(ctx)}
    ctx.progress(f"{sum(sizes.values()) / 1e6:,.1f} MB in all.")
    return {"bytes": sum(sizes.values()), "tables": sizes}


def collect_database_statistics(ctx: JobContext) -> dict[str, Any]:
    return {
        row.relname: {
            "live_rows": row.n_live_tup,
            "dead_rows": row.n_dead_tup,
            "sequential_scans": row.seq_scan,
            "index_scans": row.idx_scan,
            "vacuumed_on": row.vacuumed,
        }
        for row in _tables(ctx)
    }


def check_storage_limit(ctx: JobContext) -> dict[str, Any]:
    used, limit = sum(row.bytes for row in _tables(ctx)) / 1e9, ctx.client.settings.storage_limit_gb
    message = f"Runyard's tables take {used:,.2f} GB, and the limit is {limit:g} GB."
    if used > limit:
        message += " Remove old rows with `runyard job bulk-delete`."
        logger.warning("%s", message)
    ctx.progress(message)
    return {"used_gb": used, "limit_gb": limit, "exceeded": used > limit}


def _tables(ctx: JobContext) -> Any:
    postgres = ctx.client.stores.postgres
    return postgres.rows(text(_TABLES).bindparams(schema=postgres.namespace))


def _named(function: Any) -> str:
    return f"{RESERVED_PREFIX}{function.__name__}"


_PLATFORM = {
    16: collect_statistics,
    18: measure_storage,
    19: collect_database_statistics,
    31: check_storage_limit,
}
BUILT_IN = {
    handler.name: handler
    for handler in (
        Workflow(scheduled_run, name=_named(scheduled_run)),
        Handler(bulk_delete, _named(bulk_delete), BULK_DELETE),
        Handler(callback, _named(callback), FLOW_NOTIFICATION, RETRIES),
        *(Handler(function, _named(function), kind) for kind, function in _PLATFORM.items()),
    )
}


def schedule_platform_jobs(stores: Stores) -> None:
    """Start the series of each that has none, at first or because it was deleted."""
    names = {_named(function): kind for kind, function in _PLATFORM.items()}
    present = stores.postgres.rows(select(series.c.name).where(series.c.name.in_(names)))
    for name in sorted(names.keys() - {row.name for row in present}):
        kind = names[name]
        columns = {
            "name": OPERATION_TYPES[kind],
            "operation_type": kind,
            "recurrence": "FREQ=DAILY;",
        }
        row = row_for(Caller(SYSTEM_USER), name, **columns)
        change_jobs(stores, None, partial(set_schedule, owner=SYSTEM_USER, name=name, row=row))
