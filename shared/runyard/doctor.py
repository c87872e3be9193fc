"""Looks for what keeps an installation from working, or slows it down."""

import time
from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import exists, func, select, text

from runyard.client import Client
from runyard.errors import Unavailable
from runyard.jobs.explain import served_by_a_worker
from runyard.overview.attention import blockages, out_of_service, stoppages
from runyard.queues.entries import IN_QUEUE
from runyard.stores.job_tables import job
from runyard.stores.tables import group, machine, run, worker

_OLD_TRANSACTIONS = """
    SELECT pid, usename, application_name, date_part('epoch', now() - xact_start) AS seconds
    FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
        AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) AND pid <> pg_backend_pid()
        AND xact_start < now() - make_interval(secs => :seconds)
    ORDER BY xact_start
"""
_SKEW_SECONDS = 5


def problems(yard: Client, old_seconds: float) -> list[str]:
    found: dict[str, None] = {}
    for check in (_schedulers, _redis, _clocks, _transactions, _machines, _queues, _handlers):
        try:
            for problem in check(yard, old_seconds):
                found[problem] = None
        except Unavailable as error:
            found[str(error)] = None
    return list(found)


def _schedulers(yard: Client, _: float) -> Iterator[str]:
    for it in stoppages(yard):
        yield f"{it.subject}. {it.message}"


def _redis(yard: Client, _: float) -> Iterator[str]:
    with yard.stores.redis.translating():
        memory = yard.stores.redis.client.info("memory")
    most, policy = memory.get("maxmemory"), memory.get("maxmemory_policy", "noeviction")
    # The volatile policies take only keys that expire, and Runyard's do not.
    if policy.startswith("allkeys"):
        yield f"Redis may evict queues ({policy}). Set `maxmemory-policy noeviction`."
    if most and memory["used_memory"] > 0.9 * most:
        yield "Redis has used over 90% of its `maxmemory`. Raise that."


def _clocks(yard: Client, _: float) -> Iterator[str]:
    postgres = yard.stores.postgres
    live = select(worker.c.host, worker.c.clock_ahead).where(worker.c.lease_until > func.now())
    ahead = {f"a worker on {host}": seconds or 0 for host, seconds in postgres.rows(live)}
    ahead["this machine"] = -postgres.rows(select(func.now()))[0][0].timestamp() + time.time()
    with yard.stores.redis.translating():
        ahead["Redis"] = yard.stores.redis.client.time()[0] - time.time() + ahead["this machine"]
    for name, seconds in ahead.items():
        if abs(seconds) > _SKEW_SECONDS:
            side = "ahead of" if seconds > 0 else "behind"
            yield f"The clock of {name} is {abs(seconds):,.0f} s {side} Postgres's. Check NTP."


def _transactions(yard: Client, seconds: float) -> Iterator[str]:
    for old in yard.stores.postgres.rows(text(_OLD_TRANSACTIONS).bindparams(seconds=seconds)):
        yield (
            f"Postgres process {old.pid} ({old.usename}, {old.application_name or 'no name'}) has "
            f"had a transaction open for {old.seconds:,.0f} s, so dead rows pile up. End it."
        )


def _machines(yard: Client, _: float) -> Iterator[str]:
    taken = func.bool_and(func.cardinality(machine.c.signed_in) >= machine.c.slots)
    online = select(machine.c.group_name).where(machine.c.worker_id.is_not(None))
    full = online.group_by(machine.c.group_name).having(taken).subquery()
    wanted = exists().where(run.c.target == full.c.group_name, IN_QUEUE, run.c.mode == "unattended")
    for (name,) in yard.stores.postgres.rows(select(full).where(wanted)):
        yield (
            f"Signed-in users take every slot in {name}, so its unattended runs cannot start. "
            "Sign one out, or add a slot."
        )
    for it in out_of_service(yard):
        if it.kind == "quarantined":
            yield f"{it.subject}: {it.message}"


def _queues(yard: Client, seconds: float) -> Iterator[str]:
    old = run.c.waiting_since < func.now() - timedelta(seconds=seconds)
    waiting = exists().where(run.c.target == group.c.name, IN_QUEUE, old)
    for name, why in blockages(yard, waiting.correlate(group)).items():
        yield f"The queue of {name} is blocked. {why}"


def _handlers(yard: Client, _: float) -> Iterator[str]:
    waiting = select(job.c.handler, func.count()).where(job.c.state_code == 0, ~job.c.blocked)
    ready = waiting.group_by(job.c.handler).subquery()
    unserved = select(ready).where(~served_by_a_worker(ready.c.handler)).order_by(ready.c.handler)
    for name, count in yard.stores.postgres.rows(unserved):
        yield (
            f"No worker has the handler {name} (jobs waiting: {count:,}). "
            "Start `runyard scheduler -A` with the app that declares it."
        )
