"""Seeing and steering work, through the client, the command line, the Web API and the console."""

import asyncio
from functools import partial

from benchmarks.website import Website, fetch, milliseconds, post
from runyard import AsyncClient
from runyard.doctor import problems
from runyard.export import runs_csv
from runyard.fleet import membership
from runyard.queues.queue import Queue
from runyard.slots.lease import Lease

_FLOWS = 10
# Copies of g0 and its machine. Every seventh machine is offline, and every third has a label.
_FLEET = """
    INSERT INTO bench.machine_group (name, owner, version, extended_detected)
    SELECT 'g' || n, owner, version, true
    FROM bench.machine_group, generate_series(1, {groups} - 1) AS n;
    INSERT INTO bench.machine (name, owner, version, group_name, worker_id, offline_since, slots,
        labels, flows, signed_in)
    SELECT 'm' || n, owner, version, 'g' || n % {groups}, CASE WHEN n % 7 > 0 THEN worker_id END,
        CASE WHEN n % 7 = 0 THEN now() END, slots, (ARRAY['sap'])[1:(n % 3 = 0)::int], flows,
        ARRAY['user' || n % 50]
    FROM bench.machine, generate_series(1, 5 * {groups} - 1) AS n;
    INSERT INTO bench.flow_duration SELECT 'g0', name, 100, 1 FROM bench.flow;
    INSERT INTO bench.share
    SELECT me.id, 'group', it.name, CASE WHEN it.name LIKE '%0' THEN 'co-owner' ELSE 'user' END
    FROM bench.systemuser AS me, bench.machine_group AS it WHERE me.name = 'ana';
    INSERT INTO bench.audit (actor, action, kind, subject, detail)
    SELECT CASE WHEN n <= 100 THEN 'ana' ELSE 'system' END, 'moved', 'run', md5(n::text), ''
    FROM generate_series(1, 100 * {groups}) AS n
"""
# Of mixed flows, modes, priorities, users and labels. Ids are made from the time, as the client's.
_RUNS = f"""
    INSERT INTO bench.run (id, flow, mode, priority, owner, run_as, account, requires, enqueued_on,
        waiting_since, target, batch, inputs, state, machine, started_on, completed_on)
    SELECT (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '70008000'
            || left(md5(at::text), 12))::uuid,
        'flow' || n % {_FLOWS}, CASE n % 11 WHEN 0 THEN 'attended' ELSE 'unattended' END,
        CASE n % 9 WHEN 0 THEN 'high' ELSE 'normal' END, 'system', who, who,
        (ARRAY['sap'])[1:(n % 13 = 0)::int], at, at, {{target}}, {{batch}}, {{inputs}}, {{state}}
    FROM generate_series(1, {{count}}) AS n,
        LATERAL (SELECT now() - interval '{{ago}}' + n * interval '1 ms', 'user' || n % 50)
            AS its(at, who)
"""
_ENDED = "CASE n % 17 WHEN 0 THEN 'failed' ELSE 'succeeded' END, 'm0', at, at + interval '9 s'"
_LOG = """
    INSERT INTO bench.log
    SELECT '{id}', 1, n * 66000, convert_to(repeat(md5(n::text) || E'\\n', 2000), 'UTF8')
    FROM generate_series(0, 15 * {scale}) AS n
"""
_COUNTS = """<fetch aggregate="true"><entity name="asyncoperation">
    <attribute name="name" alias="name" groupby="true" />
    <attribute name="asyncoperationid" alias="jobs" aggregate="count" />
</entity></fetch>"""


def measure(urls, scale):
    with Website(urls) as site:
        fill(site, scale)
        site.serve()
        figures = {name: milliseconds(3, call)[0] for name, call in _readings(site, scale).items()}
        return figures | {
            name: milliseconds(1, call)[0] for name, call in _changes(site, scale).items()
        }


def fill(site, scale):
    yard, groups = site.yard, 100 * scale
    flows = {f"flow{n}": {"timeout": None, "retries": 0} for n in range(_FLOWS)}
    membership.join(yard.stores, Lease(3600), membership.Registration(["m0"], "g0", 4, [], flows))
    yard.access.create_user("ana")
    yard.access.share_flow("flow1", "ana")
    site.sql(_FLEET.format(groups=groups))

    def runs(count, ago, target, batch, state="'queued', NULL, NULL, NULL", size=1):
        text = f"(SELECT string_agg(md5(k::text), '') FROM generate_series(1, {size}) AS k)"
        inputs = f"json_build_object('invoice', n, 'text', {text})"
        columns = {"target": target, "batch": batch, "inputs": inputs, "state": state}
        site.sql(_RUNS.format(count=count, ago=ago, **columns))

    runs(10_000 * scale, "50 min", f"'g' || n % {groups}", "'old-' || n / 100", _ENDED)
    runs(2_000 * scale, "30 min", f"'g' || 2 + n % {groups - 2}", "NULL")
    runs(1_000 * scale, "20 min", "'g0'", "'large'")
    runs(100, "10 min", "'g1'", "'bulky'", size=320 * scale)
    site.sql(_LOG.format(id=yard.runs.list(batch="old-1")[0].id, scale=scale))
    yard.jobs.enqueue_many({"name": f"job{n % 20}", "data": {"n": n}} for n in range(5000 * scale))
    site.sql("VACUUM ANALYZE")
    for n in range(groups):
        Queue(yard.stores, f"g{n}").renew()


def _readings(site, scale):
    yard, ana = site.yard, site.yard.acting_as("ana")
    api, hers = site.api("system"), site.api("ana")
    page = partial(partial, fetch, site.console("system"))
    logged = yard.runs.list(batch="old-1")[0].id
    ids = [it.id for it in yard.runs.list(batch="large", limit=100 * scale)]
    queue = "flowmachinegroups(name='g1')/Microsoft.Dynamics.CRM.RetrieveQueue"

    assert len(yard.access.audit(actor="ana")) == 100

    async def get_each():
        stores = site.urls.database_url, site.urls.redis_url
        async with AsyncClient(*stores, namespace="bench") as client:
            await asyncio.gather(*map(client.runs.get, ids))

    return {
        "Client, a page of 100 of 1,000 queued": partial(yard.runs.queue, "g0"),
        "Client, a change of priority among those": partial(yard.runs.set_priority, ids[0], "high"),
        "Client, the likely end of those": partial(yard.batches.forecast, "large"),
        "Client, 500 machines": yard.machines.list,
        "Client, a page of runs, as a user with 100 shares": ana.runs.list,
        "Client, a page of 100 batches": yard.batches.list,
        "Client, one user's entries in an audit trail of 10,000": partial(
            yard.access.audit, actor="ana"
        ),
        "AsyncClient, 100 gets at once": lambda: asyncio.run(get_each()),
        "Export of 13,000 runs": lambda: sum(map(len, runs_csv(yard))),
        "`doctor`, 100 groups with waiting runs": partial(problems, yard, 60),
        "`runyard machine list`, 500": partial(site.command, "machine", "list"),
        "`runyard queue`, inputs of 10 KB": partial(site.command, "queue", "g1"),
        "Web API, a queue's page, inputs of 10 KB": partial(fetch, api, queue),
        "Web API, 500 runs, as that user": partial(fetch, hers, f"flowsessions?$top={500 * scale}"),
        "Web API, a log of 1 MB": partial(fetch, api, f"flowsessions({logged})/log/$value"),
        "Web API, counts of 5,000 jobs in FetchXml": partial(
            fetch, api, "asyncoperations", params={"fetchXml": _COUNTS}
        ),
        "`runyard job list`, among those": partial(site.command, "job", "list"),
        "`runyard diagnose`, of those": partial(site.command, "diagnose"),
        "Console, a page of those": page("/jobs"),
        "Console, runs, as that user": partial(fetch, site.console("ana"), "/runs"),
        "Metrics, 100 groups": partial(fetch, api, api.base_url.join("/metrics")),
        "Console, the overview of 100 groups": page("/"),
        "Console, the list of those": page("/groups"),
        "Console, a queue, inputs of 10 KB": page("/groups/g1"),
        "Console, runs, inputs of 10 KB": page("/runs"),
        "Console, a page of 500 machines": page("/machines"),
        "Console, the submit form": page("/submit"),
    }


def _changes(site, scale):
    batches, api, console = site.yard.batches, site.api("system"), site.console("system")
    new = {"runs": [{"flow": "flow1", "target": "g1", "batch": "new"}] * 100 * scale}
    queued = site.yard.runs.list(batch="large", limit=1)[0]
    return {
        "Console, moving one of 1,000 to the top": partial(
            post, console, f"/runs/{queued.id}/move"
        ),
        "Web API, submitting 100 runs": partial(post, api, "SubmitRuns", json=new),
        "`runyard batch cancel`, those": partial(site.command, "batch", "cancel", "new"),
        "Client, canceling a batch of 1,000": partial(batches.cancel, "large"),
        "Client, retrying it": partial(batches.retry, "large", include_canceled=True),
    }
