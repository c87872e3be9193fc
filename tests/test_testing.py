"""`runyard.testing`, and the pytest plugin."""

import asyncio
import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from inspect import signature
from itertools import count
from pathlib import Path
from runpy import run_path
from unittest.mock import Mock

import pytest

from runyard import App, ChildFailed, InvalidInput, InvalidState, JobError, NotFound, Reject
from runyard.slots.attempt import Result
from runyard.testing import Harness, ReplayMismatch
from runyard.testing.runs import _is_retried
from runyard_cli.pytest_plugin import runyard_client, runyard_services  # noqa: F401

START = datetime(2027, 1, 31, tzinfo=UTC)
ERRORS = {"net": ConnectionError("Down."), "bug": KeyError("x"), "no": Reject("Blocked", "No.")}


@pytest.fixture
def app():
    app = App(version="7")

    @app.flow
    def echo(ctx, day: date, more: tuple[int, ...] = ()):
        return {"day": day, "weekday": day.weekday(), "more": more}

    @app.job
    def double(ctx, n: int):
        return 2 * n

    return app


@pytest.fixture
def harness(app, monkeypatch):
    monkeypatch.setattr("runyard.stores.connect.Stores._open", None)
    return Harness(app, secrets={"sap": "hunter22"}, now=START)


def test_inputs_and_outputs_make_the_round_trip(app, harness):
    app.flow(name="nan")(lambda ctx: float("nan"))
    run = harness.run("echo", {"day": date(2027, 2, 1), "more": {3}}, run_as="ana")
    assert run.output == {"day": "2027-02-01", "weekday": 0, "more": [3]}
    assert (run.state, run.run_as, run.app_version) == ("succeeded", "ana", "7")
    assert harness.run("echo").error_message == "inputs.day: is missing"
    assert "NaN" in harness.run("nan").error_message
    with pytest.raises(InvalidInput, match="no zone"):
        harness.run("echo", {"day": datetime.now()})
    with pytest.raises(NotFound, match="Did you mean 'echo'"):
        harness.run("ecko")


@pytest.mark.parametrize(
    ("retry_on", "error", "attempts", "code"),
    [
        ((), "bug", 3, "FlowError"),
        ((), "no", 1, "Blocked"),
        (ConnectionError, "net", 3, "FlowError"),
        (ConnectionError, "bug", 1, "FlowError"),
    ],
)
def test_retries_take_only_virtual_time(app, harness, retry_on, error, attempts, code):
    @app.flow(retries=2, retry_on=retry_on)
    def failing(ctx):
        print("Try", ctx.attempt)
        raise ERRORS[error]

    run = harness.run("failing")
    assert (run.state, run.attempt, run.error_code) == ("failed", attempts, code)
    assert ("[attempt 3]\nTry 3\nTraceback" in run.log) == (attempts == 3)
    assert harness.now() - START == timedelta(seconds=3 if attempts == 3 else 0)


def test_the_rule_for_retries_is_that_of_the_database(site, yard):
    machine = site.puppet(slots=10, retries=1)
    outcomes = ["succeeded", "failed", "transient", "unlisted", "refused"]
    cases = [(outcome, selective) for outcome in outcomes for selective in (False, True)]
    cases.remove(("transient", False))  # Only a flow with `retry_on` ends so.
    runs = [site.submit() for _ in cases]
    machine.turn()
    for run, (outcome, selective) in zip(runs, cases, strict=True):
        site.sql(f"UPDATE run SET selective = {selective} WHERE id = '{run.id}'")
        machine.finish(run, result := Result(outcome, code=None if outcome == "succeeded" else "X"))
        retried = yard.runs.get(run).state == "queued"
        assert _is_retried(Mock(retry_on=selective), result) == retried, (outcome, selective)


def test_secrets_are_masked_everywhere_and_in_this_test_alone(app, harness, monkeypatch):
    @app.flow
    def leaky(ctx, name: str = "sap"):
        secret = ctx.secret(name)
        print(secret)
        ctx.progress(f"With {secret}", done=1, total=2)
        ctx.attach("now.txt", secret)
        (ctx.folder / "later.txt").write_text(secret)
        return [secret, ctx.folder]

    run = harness.run("leaky")
    assert "hunter22" not in repr(run)
    assert run.attachments == {"now.txt": b"***", "later.txt": b"***"}
    assert [(it.message, it.done) for it in run.reports] == [("With ***", 1)]
    assert (run.output[0], Path(run.output[1]).exists()) == ("***", False)

    app.flow(name="plain")(lambda ctx: print("hunter22"))
    assert Harness(app).run("plain").log == "hunter22\n"
    monkeypatch.setenv("RUNYARD_SECRET_SAP", "the real one")
    assert "This test has no secret 'sap'" in Harness(app).run("leaky").error_message


def test_a_command_gets_its_secrets_and_leaves_its_files(app, harness):
    script = 'echo "$0 $SAP" | tee "$RUNYARD_FOLDER/report"; exit 3'
    app.command_flow("report", ["sh", "-c", script, "{month}"], secrets=["sap"])
    run = harness.run("report", {"month": "May"})
    assert run.error_message == "It exited with status 3: May ***"
    assert run.log == "May ***\n[A secret was masked in report]\n"
    assert run.attachments == {"report": b"May ***\n"}


def test_an_async_flow_times_out_even_inside_an_event_loop(app, harness):
    @app.flow(timeout=0.01)
    async def endless(ctx):
        while not ctx.canceled:
            await asyncio.sleep(0.001)

    async def main():
        return harness.run("endless")

    assert asyncio.run(main()).error_code == "RunTimeout"


def test_the_client_is_the_one_that_the_test_gives(app, harness):
    app.flow(name="asks")(lambda ctx: ctx.client.runs.find("ab"))
    app.job(name="asks")(lambda ctx: ctx.client.runs.find("ab"))
    assert "Harness(app, client=...)" in harness.run("asks").error_message
    assert "Harness(app, client=...)" in harness.job("asks").friendly_message
    given = Harness(app, client=Mock(**{"runs.find.return_value": "abc"}))
    assert given.run("asks").output == given.job("asks").output == "abc"


def test_a_job_goes_on_from_its_checkpoint_after_a_pause_or_a_retry(app, harness):
    seen = []

    @app.job(retries=1)
    def rows(ctx):
        seen.append(ctx.saved)
        for row in range(ctx.saved[0] if ctx.saved else 0, 4):
            if (row, ctx.attempt) == (3, 3):
                raise ConnectionError
            ctx.progress("Rows", done=row, total=4)
            ctx.checkpoint((row + 1,))
        return "done"

    job = harness.job("rows", pause_at=1)
    assert (job.status_code, job.friendly_message, job.output) == (10, "Rows (0 of 4)", None)
    job = harness.resume(harness.resume(job, pause_at=2))
    assert (job.status_code, job.output, job.retry_count, job.error_code) == (30, "done", 1, None)
    assert (seen, job.checkpoints) == ([None, [1], [2], [3]], [[1], [2], [3], [4]])
    with pytest.raises(InvalidState, match="no suspended job"):
        harness.resume(job)


def test_a_job_fails_with_the_codes_of_production(app, harness):
    @app.job(retries=1)
    def failing(ctx, error: str):
        raise ERRORS[error]

    bug, no = (harness.job("failing", {"error": it}) for it in ("bug", "no"))
    assert (bug.error_code, bug.attempt, "Traceback" in bug.message) == (1, 2, True)
    assert (no.error_code, no.attempt, no.friendly_message) == (
        JobError.REJECTED,
        1,
        "Blocked: No.",
    )


def test_steps_get_their_event(app, harness):
    @app.step("Create", mode="sync")
    def check(ctx, event):
        ctx.transaction.append(ctx.secret("sap"))
        if not event.payload:
            raise ValueError("Empty.")

    app.step("Create", "invoice", name="notify")(lambda ctx, event: event.payload)
    [job] = harness.publish(
        "create", "Invoice", {"due": date(2027, 2, 1)}, transaction=(mine := [])
    )
    assert (job.output, job.operation_type, mine) == ({"due": "2027-02-01"}, 1, ["hunter22"])
    with pytest.raises(ValueError, match="Empty"):
        harness.publish("Create", "invoice", transaction=[])
    harness.stub("check")
    harness.stub("notify", returns="stubbed")
    assert harness.publish("Create", "invoice")[0].output == "stubbed"


def test_children_are_values_functions_failures_or_real(app, harness):
    app.command_flow("report", ["false", "{month}"])
    app.workflow(name="inner")(lambda ctx: ctx.wait(ctx.enqueue("double", {"n": 2})).output)

    @app.workflow
    def parent(ctx):
        ctx.stage("Fanning out")
        day = {"day": "2027-02-01"}
        calls = [("echo", day), ("echo", {}), ("report", {"month": 5}), ("report", {}), ("far", {})]
        runs = ctx.submit_many({"flow": it, "inputs": given, "target": "g"} for it, given in calls)
        ended = ctx.wait(runs, check=False)
        with pytest.raises(ChildFailed, match="3 of 5"):
            ctx.wait(runs)
        return [it.output or it.error_message for it in ended], ctx.wait(
            ctx.enqueue("inner")
        ).output

    harness.stub("echo", lambda ctx, day: day.year)
    harness.stub("report", returns="filed")
    harness.stub("far", raises=Reject("MachineLost", "Gone."))
    harness.real("inner", "double")
    job = harness.job("parent")
    outputs = [2027, "inputs.day: is missing", "filed", "inputs.month: is missing", "Gone."]
    assert job.output == [outputs, 4]
    assert (job.attempt, job.stages, len(job.runs)) == (4, ["Fanning out"], 5)
    assert (job.runs[0].parent_id, job.jobs[0].jobs[0].depth) == (job.id, 3)


def test_a_child_with_no_stub_fails_the_test(app, harness):
    app.workflow(name="parent")(lambda ctx: ctx.enqueue("double", {"n": 1}))
    with pytest.raises(AssertionError, match=r"harness.real\('double'\)"):
        harness.job("parent")
    with pytest.raises(InvalidInput, match="returns="):
        harness.stub("double", 2)


def test_keys_and_refusals_hold_in_a_replay(app, harness):
    @app.workflow
    def parent(ctx):
        first, second = (ctx.enqueue("double", {"n": 1}, key="k") for _ in "12")
        with pytest.raises(InvalidInput, match="other data"):
            ctx.enqueue_many([{"name": "other"}, {"name": "double", "key": "k"}])
        with pytest.raises(InvalidInput, match="run_as"):
            ctx.submit("echo", target="g", mode="attended")
        return [it.output for it in ctx.wait([first, second])]

    harness.real("double")
    job = harness.job("parent")
    assert (job.output, len(job.jobs)) == ([2, 2], 1)


def test_the_clock_moves_with_sleeps_and_the_slowest_child(app, harness):
    @app.workflow
    def daily(ctx):
        while True:
            ctx.wait([ctx.submit(name, target="g") for name in ("slow", "quick")])
            ctx.sleep(timedelta(hours=22))

    harness.stub("slow", takes=7200)
    harness.stub("quick", takes=60)
    job = harness.job("daily", until=START + timedelta(hours=25))
    assert (job.status_code, harness.now()) == (10, START + timedelta(hours=25))
    job = harness.resume(job, until=START + timedelta(hours=60))
    days = [START + timedelta(days=n) for n in range(3)]
    assert [run.enqueued_on for run in job.runs if run.flow == "slow"] == days


@pytest.mark.parametrize("pause", ["wait", "sleep"])
def test_a_parent_that_is_not_deterministic_fails_the_test(app, harness, pause):
    numbers = count()

    @app.workflow
    def parent(ctx, careful: bool):
        n = ctx.once(next, numbers) if careful else next(numbers)
        child = ctx.enqueue("double", {"n": n})
        ctx.wait(child) if pause == "wait" else ctx.sleep(1)

    harness.real("double")
    assert harness.job("parent", {"careful": True}).status_code == 30
    with pytest.raises(
        ReplayMismatch, match=r"call 1 was enqueue\(double\), and now there is other"
    ):
        harness.job("parent", {"careful": False})


def test_the_plugin_imports_nothing_until_it_is_used():
    code = (
        "import inspect, sys, runyard_cli.pytest_plugin as plugin; "
        "inspect.getmembers(plugin); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"runyard", "pydantic", "sqlalchemy"} & set(loaded)


@pytest.fixture
def runyard_stores(stack):
    return stack.urls


def test_the_tests_on_the_page_pass(request, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/testing.md").read_text()
    for name, code in re.findall(r"^```py\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        with (tmp_path / name).open("a") as file:
            file.write(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "flows", raising=False)
    defined = run_path(str(tmp_path / "test_flows.py"))
    del sys.modules["flows"]
    tests = [it for name, it in defined.items() if name.startswith("test_")]
    assert len(tests) == 4
    for test in tests:
        test(*map(request.getfixturevalue, signature(test).parameters))
