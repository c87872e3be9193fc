"""The command line, for people and for scripts."""

import json
import shlex
import signal
import socket

import pytest

from runyard.slots.attempt import failure
from runyard_cli import main, views
from support.site import ids


@pytest.fixture
def cli(site, monkeypatch, capsys):
    for name, value in site.settings.environment().items():
        monkeypatch.setenv(name, value)

    def run(line, status=0):
        actual = main.run(shlex.split(line))
        printed = capsys.readouterr()
        assert actual == status, printed
        if status:
            return printed.err
        return json.loads(printed.out) if "--json" in line else printed.out

    return run


def test_a_table_is_aligned_and_is_folded_only_if_it_must_be(monkeypatch, capsys):
    rows = [{"name": "請求書", "why": "one two three"}, {"name": "b", "why": None}]
    for width, *lines in [(21, "請求書  one two three"), (20, "請求書  one two", "        three")]:
        monkeypatch.setattr(views, "_width", lambda width=width: width)
        views.show_view(views.table(rows))
        assert capsys.readouterr().out.splitlines() == ["NAME    WHY", *lines, "b"]


def test_submitting_and_steering(site, cli):
    cli("group create g")
    first = cli("submit simulate --target g -i month=007 -i 'rows:=[1, 2]'").strip()
    second = cli("submit simulate --target g --run-as ana --key k --requires sap --json")
    assert cli(f"run show {first[-8:]} --json")["inputs"] == {"month": "007", "rows": [1, 2]}

    def order():
        return [entry["run"]["id"] for entry in cli("queue g --json")]

    for change, expected in (
        (f"set-priority {second['id']} High", [second["id"], first]),
        (f"move-to-top {first[:30]}", [first, second["id"]]),
        (f"undo-move-to-top {first}", [second["id"], first]),
        (f"cancel {first}", [second["id"]]),
    ):
        cli(f"run {change}")
        assert order() == expected
    assert cli("queue g").splitlines()[1].split()[:3] == ["1", "next_to_run", second["id"][-8:]]
    assert "g has no machines yet" in cli(f"run explain {second['id']}")
    assert "canceled" in cli(f"run history {first}")
    assert [run["id"] for run in cli("run list --state canceled --since 2020-01-01 --json")] == [
        first
    ]


def test_waiting_gives_the_runs_status(site, cli):
    site.agent()
    ended = cli("submit typed --target g -i day=2027-01-04 --wait --json")
    assert ended["output"]["weekday"] == 1
    advice = cli("submit simulate --target g -i fail=true --wait", status=1)
    assert "Failing, as asked" in cli(advice.split("`runyard ")[1].split("`")[0])
    assert "succeeded" in cli(f"run wait {ended['id']}")


def test_machines_and_groups(site, cli):
    machine = site.puppet(labels=["sap"])
    assert cli("machine sign-in m1 Ana --json")["signed_in"] == ["ana"]
    assert cli("machine maintenance m1 ON --json")["maintenance"]
    row = cli("machine list").splitlines()[1]
    assert " ".join(row.split()) == "m1 g maintenance 1 0 sap ana"
    assert cli("machine sign-out m1 ana --json")["signed_in"] == []
    assert cli("group update g --extended off --queue-timeout 5 --json")["extended"] is False
    assert cli("group update g --extended auto --json")["queue_timeout"] == 5
    assert cli("group maintenance g on --json")["maintenance"]
    assert "auto (on)" in cli("group list")

    machine.source.leave()
    cli("machine remove m1")
    cli("group delete g")
    assert cli("group list --json") == cli("machine list --json") == []


def test_jobs(site, cli):
    head = cli("job enqueue echo -d word=007 --dependency-token t").strip()
    follower = cli("job enqueue echo --dependency-token t --json")
    assert cli(f"job show {head[-8:]} --json")["data"] == {"word": "007"}
    assert head in cli(f"job explain {follower['id']}")
    assert "Waiting (10)" in cli(f"job postpone {head} 2099-01-01")
    assert "Cannot pause a job that is Suspended" in cli(f"job pause {head}", status=1)
    assert [job["id"] for job in cli("job list --filter 'statecode eq 1' --json")] == [head]
    assert "Execute Async Request (54)" in cli("diagnose")
    cli(f"job resume {head}")
    cli(f"job cancel {follower['id']}")

    site.job_worker()
    assert cli(f"job wait {head} --json")["output"] == {"word": 3}
    assert cli(f"job logs {head}") == "echoing\n"
    assert "Failed" in cli("job enqueue flaky --wait", status=1)
    purge = cli("job bulk-delete \"name eq 'echo'\" --wait --json")
    assert purge["output"] == {"deleted": 2}
    cli(f"job delete {purge['id']}")
    assert "Nothing is wrong" in cli("doctor")


def test_schedules(cli):
    rule = "--recurrence FREQ=DAILY --start 2099-03-01T09:30 --timezone Asia/Tokyo"
    assert "Sun 2099-03-01 09:30:00 JST" in cli(f"schedule set daily --job echo {rule}")
    assert "2099-03-01" not in cli("schedule skip-next daily")
    assert "no time ahead" in cli("schedule pause daily")
    assert "job echo" in cli("schedule list")
    assert "2099-03-02" in cli("schedule resume daily")
    occurrence = cli("schedule run-now daily").strip()
    assert cli("schedule show daily --json")["job_id"] == occurrence
    assert "FREQ=WEEKLY" in cli(f"job set-recurrence {occurrence} FREQ=WEEKLY")
    cli("schedule delete daily")
    assert cli("schedule list --json") == []


def test_users_text_is_not_markup_or_a_terminal_command(site, cli):
    cli("group create g")
    run = site.submit("[bold]x[/red]", {"a": "\x1b[2J\x9b"})
    assert "[bold]x[/red]" in cli("queue g")
    assert not {"\x1b", "\x9b"} & set(cli(f"run show {run.id}"))


def test_watching_a_queue(site):
    site.yard.groups.create("g")
    watcher = site.start("queue", "g", "--watch").said("Nothing is running")
    watcher.said(ids(site.submit())[0][-8:]).signal(signal.SIGINT)
    assert watcher.wait() == 130


@pytest.mark.parametrize(
    ("line", "variables", "status", "message"),
    [
        ("queue g --wach", {}, 2, "`runyard queue --help`"),
        ("submit simulate", {}, 2, "--target"),
        ("redis://:hunter2@h", {}, 2, "No such command"),
        ("submit f --target g -i x", {}, 1, "NAME=text"),
        ("submit f --target g -i x:=nope", {}, 1, "not JSON"),
        ("run list --state done", {}, 1, "'succeeded'"),
        ("run list --since yesterday", {}, 1, "--since"),
        ("run show zzz", {}, 1, "not a run's id"),
        ("queue nowhere", {}, 1, "no target 'nowhere'"),
        ("queue g", {"NAMESPACE": "absent"}, 1, "Run `runyard migrate`"),
        ("queue g", {"NAMESPACE": "a-b"}, 1, "RUNYARD_NAMESPACE"),
        ("queue g", {"REDIS_URL": ""}, 1, "Set both"),
        ("queue g", {"REDIS_URL": "", "DATABASE_URL": ""}, 1, "Start `runyard up`"),
        ("queue g", {"DATABASE_URL": "postgresql://u:hunter2@{closed}/d"}, 1, "Check RUNYARD_"),
        ("migrate", {"DATABASE_URL": "postgresql://u:hunter2@{postgres}/d"}, 1, "authentication"),
        ("queue g", {"DATABASE_URL": "postgresql://u:a/hunter2@{closed}/d"}, 1, "percent-encoded"),
    ],
)
def test_an_error_is_one_line_without_a_password(
    cli, stack, monkeypatch, line, variables, status, message
):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ports = {"closed": unused.getsockname()[1], "postgres": stack.postgres.port}
        addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        for name, value in variables.items():
            monkeypatch.setenv(f"RUNYARD_{name}", value.format(**addresses))
        [error] = cli(line, status).splitlines()
    assert message in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["agent", "-A", "no_such_flows"], {}, "no module 'no_such_flows'"),
        (["agent", "--slots=0"], {}, "--slots"),
        (["agent"], {"redis_url": "unix:///no/such/socket"}, "Check RUNYARD_REDIS_URL"),
        (["agent"], {"redis_url": "unix:///no/such/socket?foo=1"}, "foo"),
        (["scheduler"], {"namespace": "absent"}, "runyard migrate"),
    ],
)
def test_a_service_that_cannot_start_says_why(site, arguments, settings, message):
    service = site.start(*arguments, **settings)
    assert service.wait() == 1
    [error] = service.output.splitlines()
    assert message in error


def test_batches_limits_and_retries(site, cli):
    agent = site.puppet()
    assert cli("group set-limit g one --at-most 1 --flow simulate --json")["limits"]
    assert "at_most" in cli("group update g --quarantine-after 0")
    runs = [cli("submit simulate --target g --batch b").strip() for _ in range(3)]
    agent.turn()
    assert "Unknown" in cli(f"run forecast {runs[1]}") + cli("batch forecast b")
    for run, code in zip(runs, ("FlowError", "FlowError", "RunTimeout"), strict=True):
        agent.finish(run, failure("No.", code=code))
    assert "3 of 3 did not succeed" in cli("batch wait b", status=1)
    assert cli(f"run retry {runs[0]} -i seconds=1 --json")[0]["inputs"] == {"seconds": "1"}
    assert "include" in cli(f"run retry {runs[2]}", status=1)
    assert cli("batch retry b").startswith("Retried 1.\nLeft out 1 that may have done")
    assert cli("batch cancel b --json")["canceled"] == 2
    assert cli("batch list").splitlines()[1].split()[:2] == ["b", "3"]
    assert cli("group remove-limit g one --json")["limits"] == {}


def test_managing_access(site, cli):
    cli("group create g")
    for line in (
        *("create-business-unit north", "create-user ana --business-unit north --role reader"),
        *("create-team finance", "add-to-team finance ana", "set-privilege ana write all"),
        *("share group g finance --co-owner", "share job close ana", "share flow pay ana"),
        *("create-connection c --target g --run-as robot", "share connection c ana"),
        *("unshare flow pay ana", "update-user ana --no-roles", "allow-callback-host Example.com"),
    ):
        cli(f"access {line}")
    me = site.yard.access.authenticate(cli("access create-token ana").strip()).access.me()
    assert (me.business_unit, me.roles, me.teams) == ("north", (), ("finance",))
    assert [it["name"] for it in cli("access shares --json")] == ["c", "close", "g"]
    for listing, word in (("users", "north"), ("teams", "ana"), ("callback-hosts", "example.com")):
        assert word in cli(f"access {listing}")
    cli(f"access revoke-token {cli('access tokens --json')[0]['id']}")
    assert "revoke token" in cli("access audit --subject ana")
