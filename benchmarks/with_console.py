"""The time of each of the console's pages, with 1,000,000 runs queued."""

from functools import partial

from benchmarks.website import Website, fetch, milliseconds
from runyard.fleet import membership
from runyard.queues.queue import Queue
from runyard.slots.lease import Lease

QUEUED, ENDED, MACHINES, JOBS = 1_000_000, 100_000, 100, 1_000
# Ids are made as the client makes them, from the time. The runs come in batches of 1,000.
_RUNS = """
    INSERT INTO bench.run (id, flow, target, mode, priority, owner, account, requires, inputs,
        batch, enqueued_on, waiting_since, state, machine, started_on, completed_on)
    SELECT (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '70008000'
            || lpad(to_hex(n), 12, '0'))::uuid,
        'simulate', 'deep', 'unattended', 'normal', 'system', '', '{{}}',
        json_build_object('invoice', n), '{name}-' || n / 1000, at, at, {columns}
    FROM generate_series(1, {count}) AS n,
        LATERAL (SELECT now() - interval '{ago}' + n * interval '1 ms' AS at) AS submit
"""
_HAS_ENDED = """
    CASE n % 20 WHEN 0 THEN 'failed' ELSE 'succeeded' END, 'm0',
    now() - interval '3601 s' + n * interval '36 ms', now() - interval '1 h' + n * interval '36 ms'
"""


def measure(urls):
    """Each page's median time in milliseconds, over HTTP, for an admin and a restricted user."""
    with Website(urls) as site:
        site.callback(Queue(site.yard.stores, "deep").drop)
        pages = _fill(site, site.yard)
        site.serve()
        browsers = {"an admin": site.console("system"), "a restricted user": site.console("ana")}
        return {
            f"Console, {name}, as {who}, ms": milliseconds(7, partial(fetch, browser, path))[0]
            for who, browser in browsers.items()
            for name, path in pages.items()
        }


def _fill(site, yard):
    flows = {name: {"timeout": None, "retries": 0} for name in ("simulate", "hers")}
    offer = membership.Registration([f"m{n}" for n in range(MACHINES)], "deep", 4, [], flows)
    membership.join(yard.stores, Lease(3600), offer)
    yard.access.create_user("ana")
    yard.access.share_flow("hers", "ana")
    yard.access.share_group("deep", "ana")
    queued = "'queued', NULL, NULL, NULL"
    site.sql(_RUNS.format(name="old", count=ENDED, ago="2 h", columns=_HAS_ENDED))
    site.sql(_RUNS.format(name="new", count=QUEUED, ago="30 min", columns=queued))
    site.sql(
        "UPDATE bench.run SET state = 'running', attempt = 1, started_on = now(), "
        f"machine = 'm' || rank % {MACHINES} "
        f"WHERE rank BETWEEN {ENDED + 1} AND {ENDED + 4 * MACHINES}"
    )
    site.sql("INSERT INTO bench.flow_duration VALUES ('deep', 'simulate', 100, 1)")
    last = yard.acting_as("ana").runs.submit("hers", target="deep", batch="hers")
    jobs = [{"name": "hers", "dependency_token": "chain"}] * JOBS
    job = yard.acting_as("ana").jobs.enqueue_many(jobs)[-1]
    site.sql("VACUUM ANALYZE bench.run")
    Queue(yard.stores, "deep").renew()
    return {
        "overview": "/",
        "queues": "/groups",
        "run queue": "/groups/deep",
        "settings": "/settings/deep",
        "the last queued run": f"/runs/{last.id}",
        "runs": "/runs",
        "failed runs": "/runs?state=failed",
        "a search with no match": "/runs?text=nowhere",
        "submit": "/submit",
        "batches": "/batches",
        "the last batch": "/batches/hers",
        "machines": "/machines",
        "a machine": "/machines/m0",
        "jobs": "/jobs",
        "a job": f"/jobs/{job.id}",
        "diagnostics": "/diagnostics",
    }
