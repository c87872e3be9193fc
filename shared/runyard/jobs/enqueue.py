"""Enqueues jobs, by themselves or in the caller's transaction."""

from collections.abc import Callable

from sqlalchemy import Connection

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput
from runyard.ids import call_of, give_ids
from runyard.jobs import series
from runyard.jobs.inserting import insert_jobs
from runyard.jobs.models import Job
from runyard.jobs.requests import Row
from runyard.jobs.wake import wake_workers
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction, enlisted, insisting, keyless
from runyard.stores.postgres import Refused


def enqueue(
    stores: Stores,
    caller: Caller,
    rows: list[Row],
    transaction: Transaction | None,
    bulk: bool,
    also: Callable[[Connection], None] | None = None,
) -> list[Job]:
    """`also` is done in the transaction that stores the jobs."""
    if not rows:
        return []
    Policy(stores, caller).require_team()
    give_ids(rows)
    postgres, recurring = stores.postgres, [row for row in rows if row.get("recurrence")]

    def insert(within: Connection, fresh: bool) -> tuple[list[Job], int | None]:
        begun = [series.plan(within, caller.user, row) for row in recurring]
        jobs, woken = insert_jobs(postgres, within, caller.user, rows, fresh)
        if begun:
            # A key that was taken has given back an earlier job, and starts no second series.
            created = {str(job.id) for job in jobs}
            series.store(postgres, within, [it for it in begun if it["job_id"] in created])
        if also:
            also(within)
        return jobs, woken

    def wake_early(sequence: str) -> None:
        wake_workers(stores, f"{sequence} {call_of(rows[0]['id'])}")

    def commit(fresh: bool) -> list[Job]:
        if not (recurring or also):
            return insert_jobs(postgres, None, caller.user, rows, fresh, wake_early)[0]
        with postgres.transaction() as connection:
            jobs, woken = insert(connection, fresh)
        wake_workers(stores, woken)
        return jobs

    try:
        if (transaction := caller.joining(transaction)) is None:
            return insisting(commit, rows)
        with enlisted(postgres, transaction) as connection:
            return insert(connection, keyless(rows))[0]
    except Refused as refused:
        index = int(refused.args[1])
        problem = f"key: {rows[index]['key']!r} was already used for a job with other data"
        raise InvalidInput(f"jobs[{index}]: {problem}" if bulk else problem) from None
