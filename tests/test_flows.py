"""Flows on real agents, in both pools."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.site import Site
from support.waiting import is_gone, until


@pytest.fixture(scope="module", params=["processes", "threads"])
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory, pool):
    with Site(stack.urls, tmp_path_factory.mktemp(pool), stop_grace_seconds=0.3) as site:
        site.scheduler()
        site.agent("m1", "--slots=3", "--signed-in=Ana", pool=pool)
        yield site


@pytest.fixture
def run(site):
    return lambda flow, inputs=None, **options: site.wait(site.submit(flow, inputs, **options))


def only_in(wanted, pool):
    if pool != wanted:
        pytest.skip(f"concerns the pool of {wanted}")


def pid_in(file):
    return int(until(lambda: file.exists() and file.read_text()))


def test_inputs_go_in_and_the_output_comes_back(run):
    inputs = {"text": "é😀", "list": [1, 2.5, None], "long": "x" * 1_000_000}
    ended = run("echo", inputs)
    assert (ended.state, ended.output, ended.machine, ended.attempt) == (
        "succeeded",
        inputs,
        "m1",
        1,
    )
    assert ended.enqueued_on <= ended.started_on <= ended.completed_on


def test_inputs_are_validated_from_the_annotations(run):
    assert run("typed", {"day": "2027-01-04", "count": "3"}).output == {
        "weekday": 1,
        "count": 3,
        "day": "2027-01-04",
    }
    refused = run("typed", {"dya": "2027-01-04"})
    assert refused.error_code == "FlowError"
    assert set(refused.error_message.split("; ")) == {
        "inputs.day: is missing",
        "inputs.dya: is not expected",
    }


def test_the_context_describes_the_run(run):
    ended = run("whoami", run_as="ANA", mode="attended")
    assert ended.output == [str(ended.id), 1, "m1", "ANA", False, "running"]


def test_a_flow_is_offered_only_with_its_labels(yard):
    assert "simulate" in yard.machines.get("m1").flows
    assert "needs_sap" not in yard.machines.get("m1").flows


@pytest.mark.parametrize(
    ("how", "code", "message"),
    [
        ("raise", "FlowError", r"ValueError: bad \x00 \ud800 value"),
        ("exit", "FlowError", "SystemExit: 3"),
        ("reject", "Duplicate", "Already paid."),
        ("nan", "FlowError", "output: NaN"),
        ("nul", "FlowError", "output: NUL"),
        ("object", "FlowError", "output: this object"),
        ("huge", "FlowError", "2 MiB"),
    ],
)
def test_a_misbehaving_flow_fails_its_own_run_only(run, how, code, message):
    ended = run("misbehave", {"how": how})
    assert (ended.state, ended.error_code) == ("failed", code)
    assert message in ended.error_message
    assert run("simulate").state == "succeeded"


@pytest.mark.parametrize("how", ["fork", "keys", "close", "rewrap", "thread"])
def test_a_flow_that_meddles_with_its_process_disturbs_no_other(run, yard, pool, how):
    if how not in ("fork", "keys"):
        only_in("processes", pool)
    assert run("meddle", {"how": how}).output == 7
    following = run("echo", {"n": 1})
    assert (following.output, yard.runs.logs(following)) == ({"n": 1}, "")


def test_a_crashed_process_fails_its_run(run, pool):
    only_in("processes", pool)
    assert "SIGKILL" in run("misbehave", {"how": "crash"}).error_message
    assert run("parallel").output == [1, 2]


def test_each_run_gets_its_own_output_as_its_log(run, yard):
    words = [f"word{number}" for number in range(6)]
    with ThreadPoolExecutor(6) as producers:
        ended = list(producers.map(lambda word: run("chatty", {"word": word}), words))
    for word, each in zip(words, ended, strict=True):
        lines = yard.runs.logs(each).splitlines()
        endings = ["on stdout", "on stderr", "by ctx.log", "by logging"]
        assert [line[line.index(word) :] for line in lines[:4]] == [f"{word} {e}" for e in endings]
        assert lines[4:] == [r"\xff\x00"]


def test_a_long_log_keeps_its_start_and_end(run, yard):
    log = yard.runs.logs(flood := run("flood", {"megabytes": 25}))
    assert re.fullmatch(r"\[26,[\d,]+ bytes cut\]\nast\n", yard.runs.logs(flood, tail=4))
    assert log.startswith("first\n")
    assert log.endswith("last\n")
    assert log.count(" bytes cut]") == 1
    assert 9.8 * 2**20 < len(log) < 10 * 2**20 + 100


def test_a_cancel_wakes_a_flow_that_waits_for_one(site, yard):
    waiting = site.running(site.submit("simulate", {"seconds": 600}))
    yard.runs.cancel(waiting)
    assert site.wait(waiting).state == "canceled"


def test_an_async_flow_runs_logs_live_and_can_be_canceled(site, run, yard):
    assert run("later", {"seconds": 0}).output == 0
    slow = site.submit("later", {"seconds": 600})
    until(lambda: yard.runs.logs(slow) == "awaiting\n")
    yard.runs.cancel(slow)
    assert site.wait(slow).state == "canceled"


def test_retries_cover_errors_but_not_a_rejection(site, run, yard):
    mended = site.submit("flaky", {"failures": 1})
    assert run("flaky", {"failures": 1, "reject": True}).attempt == 1
    assert site.wait(mended).output == 2
    log = yard.runs.logs(mended)
    assert log.startswith("[attempt 1]\ntry 1\nTraceback")
    assert log.endswith("RuntimeError: not yet\n[attempt 2]\ntry 2\n")


def test_a_timeout_comes_from_the_submit_or_else_the_flow(site, gate):
    for submitted, seconds in ((gate.submit("hold_briefly"), 0.3), (gate.submit(timeout=0.2), 0.2)):
        ended = site.wait(submitted)
        assert (ended.error_code, ended.timeout) == ("RunTimeout", seconds)


def test_a_canceled_flow_is_told_to_stop(site, yard, gate):
    submitted = gate.submit()
    gate.entered()
    yard.runs.cancel(submitted)
    assert site.wait(submitted).state == "canceled"
    assert [entry.event for entry in yard.runs.history(submitted)][-2:] == ["canceled", "ended"]


def test_signing_out_stops_an_attended_run(site, yard, gate):
    yard.machines.sign_in("m1", "cy")
    submitted = gate.submit("hold_again", run_as="Cy", mode="attended")
    gate.entered()
    yard.machines.sign_out("m1", "CY")
    assert site.wait(submitted).error_code == "SessionSignedOut"


def test_a_run_that_is_slow_to_stop_keeps_its_session(site, yard, gate, pool):
    first, second = (gate.submit(run_as="bob", heed=False) for _ in range(2))
    pid = gate.entered()
    assert yard.runs.cancel(first).state == "running"
    if pool == "processes":
        gate.entered(2)
        assert is_gone(pid)
    else:
        assert site.wait(site.submit(inputs={"seconds": 0.5})).state == "succeeded"
        assert yard.runs.explain(second).reason == "session_open"
    gate.open()

    first, second = site.wait(first), site.wait(second)
    # A thread cannot be killed, and this one went on to finish its work.
    assert first.state == ("canceled" if pool == "processes" else "succeeded")
    assert first.completed_on <= second.started_on


def test_a_commands_inputs_are_arguments_and_never_shell(run, yard):
    ended = run("say", {"text": "a b; $(id) {x}"})
    assert (ended.output, yard.runs.logs(ended)) == ({"exit_code": 0}, "[a b; $(id) {x}][{x}]")
    assert run("say", {"txet": 1}).error_message == (
        "inputs.text: is missing; inputs.txet: is not expected"
    )


def test_a_command_gets_its_folder_and_variables_but_not_the_stores(run, yard, site):
    ended = run("shell", {"script": "env"}, run_as="bob")
    lines = yard.runs.logs(ended).splitlines()
    assert {"PWD=/", "GREETING=hello", "RUNYARD_RUN_AS=bob"} <= set(lines)
    assert not any(
        url in line for url in site.settings.urls().model_dump().values() for line in lines
    )


def test_a_failing_command_says_how(run):
    failed = run("shell", {"script": "echo fine; echo no disk >&2; exit 3"})
    assert (failed.error_code, failed.error_message) == (
        "FlowError",
        "It exited with status 3: no disk",
    )
    assert "Cannot start 'no-such-program'" in run("absent").error_message


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
@pytest.mark.parametrize("flow", ["daemon", "spawn"])
@pytest.mark.parametrize("ending", ["succeeded", "canceled"])
def test_no_process_outlives_its_run(site, yard, pool, tmp_path, flow, ending):
    if flow == "spawn":
        only_in("processes", pool)
    stay = ending == "canceled"
    inputs = {"stay": stay} if flow == "spawn" else {"seconds": 600 * stay}
    submitted = site.submit(flow, inputs | {"pidfile": tmp_path / "pid"})
    pid = pid_in(tmp_path / "pid")
    if stay:
        yard.runs.cancel(submitted)
    assert site.wait(submitted).state == ending
    assert is_gone(pid)
