"""Looks for what keeps an installation from working, or slows it down."""

from datetime import timedelta

from sqlalchemy import any_, exists, func, select, text

from runyard.errors import Unavailable
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.tables import installation, worker

_OLD_TRANSACTIONS = """
    SELECT pid, usename, application_name, date_part('epoch', now() - xact_start) AS seconds
    FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
        AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) AND pid <> pg_backend_pid()
        AND xact_start < now() - make_interval(secs => :seconds)
    ORDER BY xact_start
"""


def problems(stores: Stores, old_seconds: float) -> list[str]:
    postgres, found = stores.postgres, []
    try:
        stores.check()
    except Unavailable as error:
        found.append(str(error))
    if postgres.rows(
        select(installation).where(installation.c.watched_on < func.now() - timedelta(seconds=10))
    ):
        found.append("No scheduler is running. Start `runyard scheduler`.")
    for old in postgres.rows(text(_OLD_TRANSACTIONS).bindparams(seconds=old_seconds)):
        found.append(
            f"Postgres process {old.pid} ({old.usename}, {old.application_name or 'no name'}) has "
            f"had a transaction open for {old.seconds:,.0f} s, so dead rows pile up. End it."
        )
    waiting = select(job.c.handler, func.count().label("jobs")).where(
        job.c.state_code == 0, ~job.c.blocked
    )
    ready = waiting.group_by(job.c.handler).subquery()
    served = exists().where(
        ready.c.handler == any_(worker.c.handlers), worker.c.lease_until > func.now()
    )
    for name, count in postgres.rows(select(ready).where(~served).order_by(ready.c.handler)):
        found.append(f"No worker has the handler {name}, for which {count:,} jobs are waiting.")
    return found
