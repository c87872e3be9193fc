"""Submitting: what is stored, what is refused, keys and transactions."""

import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from uuid import uuid4

import pytest
from asyncpg.pgproto.pgproto import UUID as DriversUUID
from pydantic import ValidationError
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from runyard import InvalidInput, NotFound, Unavailable
from support.proxy import Proxy
from support.site import ids


@pytest.fixture(autouse=True)
def machine(site):
    return site.puppet(flows=["simulate", "export"])


@pytest.fixture
def engine(site):
    url = site.settings.database_url.replace("postgresql:", "postgresql+psycopg:")
    return create_engine(url, poolclass=NullPool)


def nested(depth):
    return reduce(lambda inner, _: {"x": inner}, range(depth - 1), {})


def test_submit_returns_what_get_does(site, yard):
    inputs = {"z": 1, "a": [1.5, None, "é'%s😀"], "big": 2**63, "amount": Decimal("1.10")}
    options = {"run_as": "Ana", "mode": "Attended", "priority": "high", "requires": ["b", "a"]}
    run = site.submit("export", inputs, timeout=5, key="k", batch="march", **options)

    assert run == yard.runs.get(str(run.id))
    assert list(run.inputs.items()) == list((inputs | {"amount": "1.10"}).items())
    assert (run.state, run.mode, run.run_as) == ("queued", "attended", "Ana")
    assert (run.owner, run.requires, run.attempt) == ("system", ("a", "b"), 0)
    assert run.enqueued_on.utcoffset() is not None
    with pytest.raises(ValidationError):
        run.state = "failed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flow": ""}, "flow:"),
        ({"run_as": "a\0"}, "run_as: must not contain NUL"),
        ({"batch": "\ud800"}, "batch: must not contain a lone surrogate"),
        ({"key": "k" * 257}, "key: .*256"),
        ({"mode": "attended"}, "run_as: an attended run needs"),
        ({"priority": "urgent"}, "priority: .*'normal' or 'high'"),
        ({"timeout": float("nan")}, "timeout:"),
        ({"timeout": 0}, "timeout:"),
        ({"requires": [1]}, "requires:"),
        ({"inputs": [1]}, "inputs: must be a dict"),
        ({"inputs": {"a": [float("inf")]}}, r"inputs\.a\.0: NaN"),
        ({"inputs": {"a": "\0"}}, r"inputs\.a: NUL"),
        ({"inputs": {"\udc00": 1}}, "inputs: NUL and lone surrogates"),
        ({"inputs": {"a": datetime(2027, 1, 1)}}, "no zone"),
        ({"inputs": {"a": object()}}, r"inputs\.a: this object"),
        ({"inputs": {"a": "x" * 2**21}}, "2 MiB"),
        ({"inputs": nested(101)}, "100 deep"),
        ({"inputs": {"a": '\\"}]' * 200, "b\\": nested(100)}}, "100 deep"),
        ({"inputs": {"a": [None, {"b": float("nan")}]}}, r"inputs\.a\.1\.b: NaN"),
    ],
)
def test_a_bad_value_is_refused_by_name_and_nothing_is_stored(yard, options, message):
    good = {"flow": "simulate", "target": "g"}
    with pytest.raises(InvalidInput, match=message):
        yard.runs.submit(**good | options)
    with pytest.raises(InvalidInput, match=rf"^runs\[1\]: .*{message}"):
        yard.runs.submit_many([good, good | options])
    assert yard.runs.list() == []


def test_values_at_the_limits_are_stored(site, yard):
    for inputs in (nested(100), {"a": "x" * (2**21 - 8)}, {"a": "\\u0000 null"}, {"a": '"[' * 300}):
        assert yard.runs.get(site.submit(inputs=inputs)).inputs == inputs
    name = "".join(chr(0x10000 + n * 3571) for n in range(256))
    assert site.submit(name, key=name[::-1], batch=name, run_as=name, check=False).flow == name


def test_an_unknown_target_or_flow_is_refused_with_the_nearest_names(site, yard):
    yard.groups.create("finance")
    with pytest.raises(NotFound, match=r"no target 'Finanse'. Did you mean 'finance'\?"):
        site.submit(target="Finanse")
    with pytest.raises(NotFound, match=r"runs\[1\]: There is no flow 'exprot'.*'export'"):
        yard.runs.submit_many([{"flow": name, "target": "g"} for name in ("export", "exprot")])
    assert yard.runs.list() == []

    assert site.submit("exprot", check=False).state == "queued"
    assert site.submit("exprot", target="finance").state == "queued"


def test_a_key_returns_the_first_run_even_after_it_has_ended(site, yard, machine):
    first = site.submit(inputs={"a": 1, "b": 2}, key="k")
    assert site.submit(inputs={"b": 2, "a": 1}, key="k") == first
    assert machine.work_off() == ids(first)

    assert site.submit(inputs={"a": 1, "b": 2}, key="k") == yard.runs.get(first)
    assert site.submit("export", key="k").id != first.id
    with pytest.raises(InvalidInput, match="other inputs"):
        site.submit(inputs={"a": 2}, key="k")


def test_keys_hold_within_a_bulk_and_between_producers(yard):
    def produce(seed):
        rows = [{"flow": "simulate", "target": "g", "key": f"k{n % 20}"} for n in range(40)]
        runs = yard.runs.submit_many(rows[:: (-1) ** seed])
        return {run.key: run.id for run in runs}

    with ThreadPoolExecutor(4) as producers:
        first, *others = producers.map(produce, range(4))
    assert others == [first] * 3
    assert len(yard.runs.list()) == 20


@pytest.mark.parametrize("kind", ["connection", "session"])
def test_a_run_in_the_callers_transaction_exists_only_if_it_commits(
    site, yard, machine, engine, kind
):
    with engine.connect() if kind == "connection" else Session(engine) as mine:
        undone = site.submit(transaction=mine)
        mine.rollback()
        early = site.submit(transaction=mine)
        with pytest.raises(NotFound):
            site.submit(target="nowhere", transaction=mine)
        assert mine.scalar(text("SELECT 1")) == 1

        busy, later = site.submit(), site.submit()
        site.timers.relay_outbox()
        assert machine.turn() == ids(busy)
        mine.commit()

    site.timers.relay_outbox()
    assert machine.work_off() == ids(busy, early, later)
    with pytest.raises(NotFound):
        yard.runs.get(undone)


def test_a_serialization_failure_is_left_to_the_callers_retry_loop(site, engine):
    with engine.execution_options(isolation_level="REPEATABLE READ").connect() as mine:
        mine.execute(text("SELECT 1"))
        site.submit(key="k", requires=None)
        with pytest.raises(OperationalError, match="serialize"):
            site.submit(key="k", transaction=mine)


def test_sixteen_open_transactions_do_not_wait_for_each_other(site, yard, engine):
    with ExitStack() as cleanup:
        producers = [cleanup.enter_context(engine.connect()) for _ in range(16)]
        for producer in producers:
            producer.execute(text("SET LOCAL lock_timeout = '1ms'"))
            site.submit(transaction=producer)
        yard.groups.set_maintenance("g", True)
        for producer in reversed(producers):
            producer.commit()
    assert len(yard.runs.queue("g")) == 16
    # NOTIFY would take one lock for the whole cluster at each commit.
    assert not site.sql("SELECT FROM pg_proc WHERE prolang <> 12 AND prosrc ~* 'notify'")


def test_a_lost_reply_does_not_submit_twice(site, yard, machine):
    with Proxy(site.settings.database_url) as proxy:
        proxy.lose_reply_to(re.compile(b"simulate"))
        run = site.client(database_url=proxy.url).runs.submit("simulate", target="g")
    assert proxy.replies_lost == 1
    assert yard.runs.list() == [run]

    site.sql("UPDATE outbox SET due = now()")
    site.timers.relay_outbox()
    assert machine.work_off() == ids(run)


def test_an_unknown_outcome_carries_the_ids(site):
    with Proxy(site.settings.database_url) as proxy:
        proxy.block(re.compile(b"submit_runs"))
        with pytest.raises(Unavailable) as raised:
            site.client(database_url=proxy.url).runs.submit("simulate", target="g")
    assert len(raised.value.ids) == 1


def test_an_id_may_be_of_a_drivers_own_type(site, yard):
    run = yard.runs.cancel(site.submit())
    assert yard.runs.retry(DriversUUID(str(run.id))).retry_of == run.id


def test_the_client_survives_a_fork(site, yard):
    site.submit()
    children = [multiprocessing.get_context("fork").Process(target=site.submit) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert len(yard.runs.list()) == 4


def test_listing_finding_and_waiting(site, yard, machine):
    done = site.submit(batch="b")
    machine.work_off()
    queued = site.submit("export")
    hour = timedelta(hours=1)

    assert ids(*yard.runs.list()) == ids(queued, done)
    for only_done in ({"batch": "b"}, {"state": "succeeded"}, {"machine": "m1"}, {"offset": 1}):
        assert ids(*yard.runs.list(**only_done)) == ids(done)
    assert ids(*yard.runs.list(flow="export", target="g", since=done.enqueued_on)) == ids(queued)
    assert yard.runs.list(until=datetime.now(UTC) - hour) == []

    assert yard.runs.find(done.id.hex[-8:].upper()) == yard.runs.find(str(done.id)[:30]) == done.id
    with pytest.raises(InvalidInput, match="several"):
        yard.runs.find(done.id.hex[:2])
    with pytest.raises(TimeoutError, match="has not ended"):
        yard.runs.wait(queued, timeout=0)
    for call in (
        yard.runs.get,
        yard.runs.wait,
        yard.runs.logs,
        yard.runs.explain,
        yard.runs.cancel,
    ):
        with pytest.raises(NotFound):
            call(uuid4())
        with pytest.raises(InvalidInput, match="id:"):
            call("nonsense")


@pytest.mark.parametrize("table", ["run", "asyncoperation"])
def test_a_key_whose_row_is_deleted_during_a_bulk_call_gets_a_new_row(site, yard, table):
    row = {"flow": "simulate", "target": "g"} if table == "run" else {"name": "work"}
    send = yard.runs.submit_many if table == "run" else yard.jobs.enqueue_many
    [doomed] = send([row | {"key": "old"}])
    site.sql(f"""
        CREATE FUNCTION vanish() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS
        'BEGIN DELETE FROM {table} WHERE key = ''old'' AND NEW.key = ''new''; RETURN NULL; END';
        CREATE TRIGGER vanish AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION vanish()""")
    sent = send([row | {"key": "old"}, row | {"key": "new"}])
    assert [it.key for it in sent] == ["old", "new"]
    assert sent[0].id != doomed.id
    assert site.sql(f"SELECT count(*) FROM {table}") == [(2,)]
