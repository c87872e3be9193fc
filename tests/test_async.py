"""`AsyncClient`, and the FastAPI example."""

import asyncio
import inspect
import threading
from contextlib import asynccontextmanager
from pathlib import Path
from runpy import run_path

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from runyard import App, AsyncClient, Client, InvalidInput, NotFound, PermissionDenied
from runyard.asynchronous.threads import _CALLERS
from runyard.testing import Harness
from support.site import Site
from support.waiting import PATIENCE

# What Runyard's own processes use of a client.
INTERNAL = {"stores", "policy", "inside", "for_run", "for_job"}
DRIVERS = pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
pytestmark = pytest.mark.anyio
app = App()


@app.step("Create", mode="sync")
def check(ctx, event):
    assert threading.current_thread() is not threading.main_thread()
    ctx.client.runs.submit("simulate", target="g", batch=event.entity)
    assert ctx.transaction.scalar(text("SELECT 1 + :n"), {"n": 1}) == 2
    if event.payload == "bad":
        raise ValueError("Bad.")
    if event.payload == "slow":
        app.entered.set()
        app.go_on.wait(PATIENCE)


@app.step("Create")
def notify(ctx, event):
    pass


@pytest.fixture
def anyio_backend():
    return "asyncio", {"debug": True}  # Which refuses any use of the loop from another thread.


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with Site(stack.urls, tmp_path_factory.mktemp("async")) as site:
        site.yard.groups.create("g")
        yield site


@pytest.fixture
async def client(site):
    given = site.settings.model_dump(include={"database_url", "redis_url", "namespace"})
    async with AsyncClient(**given, app=app) as client:
        yield client


@asynccontextmanager
async def engine_of(site, driver="psycopg", **options):
    url = make_url(site.settings.database_url).set(drivername=f"postgresql+{driver}")
    engine = create_async_engine(url, **options)
    try:
        yield engine
    finally:
        await engine.dispose()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


def blocked(site):
    return site.sql("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0]


def public(thing):
    return {name: getattr(thing, name) for name in dir(thing) if not name.startswith("_")}


def test_every_call_has_an_async_twin_with_the_same_parameters():
    def compare(original, twin, place):
        for name, member in public(original).items():
            if name in INTERNAL:
                continue
            assert hasattr(twin, name), f"AsyncClient{place}.{name} is missing"
            other = getattr(twin, name)
            if inspect.ismethod(member):
                assert inspect.iscoroutinefunction(other), name
                assert inspect.signature(other).parameters == inspect.signature(member).parameters
                waits = inspect.getclosurevars(other).nonlocals.get("waits", False)
                assert waits == ("lookup.wait(" in inspect.getsource(member)), f"{place}.{name}"
            elif member is not None and name != "settings":
                compare(member, other, f"{place}.{name}")

    assert inspect.signature(AsyncClient) == inspect.signature(Client)
    compare(Client(), AsyncClient(), "")


async def test_calls_have_the_results_errors_and_permissions_of_the_client(site, client):
    run = await client.runs.submit("simulate", target="g")
    assert await client.runs.get(run) == site.yard.runs.get(run)
    with pytest.raises(NotFound, match="Did you mean 'g'"):
        await client.runs.submit("simulate", target="gg")
    with pytest.raises(TimeoutError, match="has not ended"):
        await client.runs.wait(run, 0.01)

    await client.access.create_user("ana")
    token = await client.access.create_token("ana")
    for ana in (await client.acting_as("ana"), await client.access.authenticate(token)):
        with pytest.raises(NotFound):
            await ana.runs.wait(run)
        with pytest.raises(PermissionDenied):
            await ana.groups.create("hers")
    await client.close()
    assert (await client.runs.cancel(run)).state == "canceled"


async def test_hundreds_of_waits_hold_up_no_call_and_can_be_canceled(client):
    asyncio.get_running_loop().set_debug(False)
    row = {"flow": "simulate", "target": "g", "batch": "many"}
    runs, threads = await client.runs.submit_many([row] * 200), threading.active_count()
    waits = [asyncio.create_task(client.runs.wait(run)) for run in runs]
    whole = asyncio.create_task(client.batches.wait("many"))
    await client.runs.cancel(runs[-1])
    assert (await waits.pop()).state == "canceled"
    assert threading.active_count() <= threads + 3

    for wait in waits[:100]:
        wait.cancel()
    await asyncio.wait(waits[:100])
    assert all(wait.cancelled() for wait in waits[:100])
    assert (await client.batches.get("many")).queued == 199
    await client.batches.cancel("many")
    assert [run.id for run in await asyncio.gather(*waits[100:])] == [it.id for it in runs[100:-1]]
    assert (await whole).canceled == 200


@DRIVERS
@pytest.mark.parametrize("kind", ["connection", "session"])
async def test_work_in_a_transaction_exists_only_if_it_commits(site, client, driver, kind):
    name = f"{driver}-{kind}"
    async with engine_of(site, driver) as engine:
        for commit in (False, True):
            async with engine.connect() if kind == "connection" else AsyncSession(engine) as mine:
                given = {"target": "g", "batch": name, "key": name, "transaction": mine}
                await client.runs.submit("simulate", **given)
                with pytest.raises(InvalidInput, match="other inputs"):
                    await client.runs.submit("simulate", {"fail": True}, **given)
                await client.jobs.enqueue(name, dependency_token="t", transaction=mine)
                with pytest.raises(ValueError, match="Bad"):
                    await client.events.publish("Create", name, "bad", transaction=mine)
                [step] = await client.events.publish("Create", name, transaction=mine)
                assert await client.runs.list(batch=name) == []
                await (mine.commit() if commit else mine.rollback())
            assert len(await client.runs.list(batch=name)) == 2 * commit
            assert len(await client.jobs.list(name=name)) == commit
    assert (await client.jobs.get(step)).name == "notify"


@DRIVERS
async def test_what_is_no_async_transaction_is_refused(site, client, driver):
    async with engine_of(site, driver, isolation_level="AUTOCOMMIT") as engine:
        async with engine.connect() as mine:
            with pytest.raises(InvalidInput, match="autocommit"):
                await client.runs.submit("simulate", target="g", transaction=mine)
            with pytest.raises(InvalidInput, match="with AsyncClient"):
                site.submit(transaction=mine)
        for wrong in (engine, engine.connect()):
            with pytest.raises(InvalidInput, match="an open AsyncConnection"):
                await client.runs.submit("simulate", target="g", transaction=wrong)


@DRIVERS
async def test_a_canceled_submit_is_completed_unless_it_is_in_a_transaction(site, client, driver):
    def submit(key, **options):
        call = client.runs.submit("simulate", target="g", key=key, batch=driver, **options)
        return asyncio.create_task(call)

    async with engine_of(site, driver) as engine, engine.connect() as holder:
        await submit(driver, transaction=holder)
        async with AsyncSession(engine) as session:
            joined = submit(driver, transaction=session)
            await until(lambda: blocked(site))
            joined.cancel()
            await asyncio.wait([joined])
            assert joined.cancelled()
        await until(lambda: not blocked(site))

        begun = [submit(driver) for _ in range(_CALLERS)]
        await until(lambda: blocked(site) == _CALLERS)
        not_begun = submit(f"{driver} late")
        # Every shared thread now waits for this transaction, which can still go on.
        await submit(f"{driver} more", transaction=holder)
        for task in (*begun, not_begun):
            task.cancel()
        await asyncio.wait([*begun, not_begun])
        await holder.rollback()
    await client.close()
    assert [run.key for run in site.yard.runs.list(batch=driver)] == [driver]


async def test_a_publish_that_is_canceled_halfway_leaves_nothing_to_commit(site, client):
    app.entered, app.go_on = threading.Event(), threading.Event()
    async with engine_of(site) as engine, engine.begin() as mine:
        call = client.events.publish("Create", "halfway", "slow", transaction=mine)
        publishing = asyncio.create_task(call)
        await until(app.entered.is_set)
        publishing.cancel()
        await asyncio.wait([publishing])
        statements = []
        event.listen(mine.sync_connection, "before_execute", lambda *it: statements.append(it))
        app.go_on.set()
        await until(lambda: not any("transaction" in it.name for it in threading.enumerate()))
    assert statements == await client.runs.list(batch="halfway") == []


def test_the_shop_submits_a_run_only_with_its_order(site, monkeypatch):
    folder = Path(__file__).parents[1] / "examples/fastapi_producer"
    for name, value in site.settings.environment().items():
        monkeypatch.setenv(name, value)
    machine = site.puppet("packer", "warehouse", flows=["ship_order"])
    order = {"number": site.settings.namespace, "item": "Anvil"}
    with TestClient(run_path(str(folder / "shop.py"))["api"]) as shop:
        placed, again = shop.post("/orders", json=order), shop.post("/orders", json=order)
        assert (placed.status_code, again.status_code) == (201, 409)
        assert shop.get(f"/orders/{order['number']}").json()["state"] == "queued"
        [run] = site.yard.runs.list(flow="ship_order")
        site.timers.relay_outbox()
        assert machine.work_off() == [placed.json()["run"]]
        shown = shop.get(f"/orders/{order['number']}", params={"wait": PATIENCE})
        assert shown.json()["state"] == "succeeded"

    shipped = Harness(run_path(str(folder / "flows.py"))["app"]).run(run.flow, run.inputs)
    assert shipped.output == {"tracking": f"PARCEL-{order['number']}"}
