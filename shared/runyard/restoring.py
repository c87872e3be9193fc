"""What follows a restore from a backup: work that it has as waiting may have been done since."""

from dataclasses import dataclass
from urllib.parse import unquote

from sqlalchemy import BigInteger, Connection, delete, func, insert, select, true, update

from runyard.client import Client
from runyard.errors import InvalidState
from runyard.fleet.changes import changing
from runyard.fleet.membership import retire
from runyard.jobs.wake import wake_workers
from runyard.queues.entries import QUEUED, RUNNING
from runyard.queues.queue import Queue
from runyard.stores.connect import Stores
from runyard.stores.tables import fleet_version, group, job_hold, run, worker

_LOST = "It was running when the backup was taken. The outcome is unknown."


@dataclass(frozen=True)
class Hold:
    """`groups` are those that it has put into maintenance, and not those that already were."""

    groups: list[str]
    queued_runs: int
    running_runs: int


def hold_after_restore(yard: Client) -> Hold:
    """Let nothing start, and forget the workers and queues of before. Safe to repeat."""
    yard.policy.require_admin("hold everything after a restore")
    stores = yard.stores
    with changing(stores) as change:
        connection = change.connection
        _skip_used_versions(connection, stores.settings.namespace)
        groups = connection.execute(select(*group.c["name", "maintenance"]).order_by("name")).all()
        for name, _ in groups:
            change.update_group(name, maintenance=True)
        change.update_machines(true())
        _restart_queue_timeouts(connection)
        connection.execute(delete(job_hold))
        connection.execute(insert(job_hold))
        hold = Hold(
            [name for name, already in groups if not already],
            *connection.execute(
                select(func.count().filter(QUEUED), func.count().filter(RUNNING))
            ).one(),
        )
        yard.policy.audit(connection, "set maintenance", "group", *hold.groups, detail="on")
        yard.policy.audit(connection, "hold after restore", "installation", "jobs")
    # An agent that is still alive would take its runs of back then for starts that it had missed.
    for (worker_id,) in stores.postgres.rows(select(worker.c.id)):
        retire(stores, worker_id, _LOST, lost=False)
    _renew_queues(stores, {name for name, _ in groups})
    return hold


def release_jobs(yard: Client) -> None:
    yard.policy.require_admin("release the jobs")
    with yard.stores.postgres.transaction() as connection:
        if not connection.execute(delete(job_hold)).rowcount:
            raise InvalidState("Jobs are not on hold.")
        yard.policy.audit(connection, "release", "installation", "jobs")
    wake_workers(yard.stores, 0)


def _skip_used_versions(connection: Connection, namespace: str) -> None:
    """Agents remember versions from after the backup. The clock, in ms, is past all of those."""
    clock = (func.date_part("epoch", func.now()) * 1000).cast(BigInteger)
    onward = func.greatest(fleet_version.next_value(), clock)
    connection.execute(select(func.setval(f'"{namespace}".{fleet_version.name}', onward)))


def _restart_queue_timeouts(connection: Connection) -> None:
    """Or the age of the backup would fail runs before anyone had looked at them."""
    timed = run.c.target.in_(select(group.c.name).where(group.c.queue_timeout > 0))
    overdue = update(run).where(QUEUED, timed, run.c.waiting_since < func.now())
    connection.execute(overdue.values(waiting_since=func.now()))


def _renew_queues(stores: Stores, groups: set[str]) -> None:
    """Redis knows more than the backup does, and would ignore what seems older than that."""
    before, after = f"{stores.settings.namespace}:{{", "}:state"
    with stores.redis.translating():
        keys = list(stores.redis.client.scan_iter(f"{before}*{after}", count=1000))
    for name in {unquote(key[len(before) : -len(after)]) for key in keys} - groups:
        Queue(stores, name).drop()
    for name in groups:
        Queue(stores, name).renew()
