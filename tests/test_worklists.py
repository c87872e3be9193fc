"""Submitting a list: each row runs once, whatever is done to the file in between."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from runyard import InvalidInput, NotFound, PermissionDenied
from runyard_cli import main
from runyard_cli.progress import watch_batch
from samples.site import SAMPLES, sample_site
from support.waiting import PATIENCE


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with sample_site(stack, tmp_path_factory.mktemp("lists")) as site:
        site.yard.groups.create("idle")
        yield site


@pytest.fixture
def submit(yard):
    """Each test has a vendor of its own, so that its rows are not another's."""
    vendor = uuid4().hex

    def submit(*lines, header="invoice,amount", target="g", inputs=(), client=yard, **options):
        content = "\n".join([header, *lines]).encode()
        options |= {"filename": "Jan 2027.csv", "inputs": {"vendor": vendor, **dict(inputs)}}
        return client.lists.submit("post", content, target=target, **options)

    return submit


@pytest.fixture
def cli(site, monkeypatch, capsys):
    for name, value in site.settings.environment().items():
        monkeypatch.setenv(name, value)

    def run(line, status=0):
        assert main.run(shlex.split(line)) == status
        return capsys.readouterr()

    return run


def counts(submission):
    return submission.new, submission.already_submitted


def runs_of(yard, submission):
    return yard.runs.list(batch=submission.batch)[::-1]


def test_rows_run_in_order_in_one_batch_with_exact_amounts(yard, submit):
    planned = submit("007,0.10", "008,1234567890123456.78", dry_run=True)
    assert counts(planned) == (2, 0) and runs_of(yard, planned) == []

    done = submit("007,0.10", "008,1234567890123456.78", run_as="ana", timeout=30, target="idle")
    assert done.batch == planned.batch and done.batch.startswith("Jan-2027-")
    assert [
        (run.inputs["invoice"], run.inputs["amount"], run.run_as, run.timeout)
        for run in runs_of(yard, done)
    ] == [("007", "0.10", "ana", 30), ("008", "1234567890123456.78", "ana", 30)]


def test_only_the_rows_that_are_new_run(submit):
    first = submit("a,1.50", "b,2", "b,2")
    assert counts(first) == (3, 0)

    same = submit("2;b;high", "1,5;a;", "2,00;b;", header="Amount;Invoice;Priority")
    assert counts(same) == (0, 3) and same.batch == first.batch

    longer = submit("c,3", "b,2", "b,2", "b,2", "a,1.5")
    assert counts(longer) == (2, 3)
    assert longer.earlier_batches == (first.batch,) != (longer.batch,)


def test_inputs_make_other_work_but_the_target_and_the_user_do_not(submit):
    submit("a,1", inputs={"copies": "2"})
    assert counts(submit("a,1,2,", header="invoice,amount,copies,due")) == (0, 1)
    assert counts(submit("a,1", inputs={"copies": 3})) == (1, 0)
    moved = submit("a,1", inputs={"copies": 2}, target="idle", run_as="bob")
    assert counts(moved) == (0, 1) and "1 had another target or user" in moved.notes[0]


def test_a_derived_key_is_the_same_in_every_version(submit):
    header = "invoice,amount,vendor,due,urgent"
    [row] = submit("a,1.50,é,2027-01-31,yes", header=header, dry_run=True).preview
    assert row.key == "row:1b0e72b97999bb30d880980b5b733b85:1"


def test_of_rows_that_differ_only_in_user_the_added_one_runs(yard, submit):
    header = "invoice,amount,run_as"
    submit("a,1,ana", "a,1,bob", header=header)
    longer = submit("a,1,cy", "a,1,bob", "a,1,ana", header=header)
    assert [run.run_as for run in runs_of(yard, longer)] == ["cy"]


def test_again_runs_every_row_and_forgets_none(yard, submit):
    first = submit("a,1")
    repeat = submit("a,1", "b,2", again=True)
    assert counts(repeat) == (2, 0) and repeat.batch != first.batch
    assert yard.lists.wait(repeat, PATIENCE).succeeded == 2
    assert counts(submit("a,1", "b,2")) == (0, 2)


def test_a_key_from_the_list_stands_for_its_inputs(yard, submit):
    header = "key,invoice,amount"
    submit("k1,a,1.50", header=header)
    assert counts(submit("k1,a,1.5", header=header)) == (0, 1)
    with pytest.raises(InvalidInput, match="row 3, key: 'k1' was used with other inputs"):
        submit("k2,b,1", "k1,a,15", header=header, batch="refused")
    assert yard.runs.list(batch="refused") == []


@pytest.mark.parametrize("key", ["", "k3"])
def test_a_row_that_was_retried_with_corrections_stays_submitted(yard, submit, key):
    first = submit(f"{key},bad,1", header="key,invoice,amount")
    assert yard.lists.wait(first, PATIENCE).failed == 1
    [failed] = runs_of(yard, first)
    yard.runs.retry(failed, inputs=failed.inputs | {"invoice": "good"})

    second = submit(f"{key},bad,1", header="key,invoice,amount")
    assert counts(second) == (0, 1)
    assert yard.lists.wait(second, PATIENCE).succeeded == 1


def test_waiting_is_for_the_lists_own_rows_in_any_batch(yard, submit):
    held, _ = runs_of(yard, submit("a,1", "other,1", target="idle"))
    longer = submit("a,1", "b,2")
    with pytest.raises(TimeoutError):
        yard.lists.wait(longer, 0)
    yard.runs.cancel(held)
    ended = yard.lists.wait(longer, PATIENCE)
    assert (ended.total, ended.succeeded, ended.canceled) == (2, 1, 1)


def test_lists_submitted_at_once_run_each_row_once(submit):
    lines = [f"i{n},1" for n in range(50)]
    with ThreadPoolExecutor() as pool:
        all_four = list(pool.map(lambda _: submit(*lines, target="idle"), range(4)))
    assert sorted(map(counts, all_four)) == [(0, 50)] * 3 + [(50, 0)]


def test_a_dry_run_refuses_what_a_submit_would(yard, submit):
    yard.access.create_user("dana")
    yard.access.share_flow("post", "dana")
    yard.access.share_group("g", "dana")
    for dry_run in (True, False):
        with pytest.raises(PermissionDenied):
            submit("a,1", client=yard.acting_as("dana"), run_as="bob", dry_run=dry_run)
        with pytest.raises(NotFound, match="Did you mean 'idle'"):
            submit("a,1", target="idel", dry_run=dry_run)


def test_the_command_previews_submits_and_waits(cli):
    command = f"submit post --target g --from {SAMPLES}/invoices"
    preview = cli(f"{command}.csv --dry-run").out
    assert 'Row 2 (new, high, unattended): {"invoice":"00017"' in preview

    printed = cli(f"{command}.csv --batch close --wait")
    assert "close: 3 new, 0 already submitted.\n3 succeeded, 0 failed" in printed.out
    assert printed.err == ""
    assert json.loads(cli(f"{command}.xlsx --json").out)["already_submitted"] == 3
    assert json.loads(cli(f"{command}.jsonl --json --wait").out)["succeeded"] == 3


def test_the_command_fails_if_a_row_does(cli, tmp_path):
    (path := tmp_path / "list.csv").write_text("Nr;amount;x\nbad;1.000;x")
    command = f"submit post --target g --from {path} --column Nr=invoice --ignore x"
    assert "row 2, amount: '1.000' is 1 with --decimal . and" in cli(command, 1).err
    assert "Not every run succeeded" in cli(f"{command} --decimal , --wait", 1).err
    assert "--key" in cli(f"{command} --key k", 1).err
    assert "decimal: " in cli(f"{command} --decimal x", 1).err
    assert "Add --from" in cli("submit post --target g --dry-run", 1).err
    assert "No such file" in cli("submit post --target g --from nothing.csv", 1).err


def test_a_terminal_gets_a_progress_bar(yard, submit, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert watch_batch(yard, submit("a,1", "b,2").batch, PATIENCE).succeeded == 2
    assert "2/2" in capsys.readouterr().err


def test_text_that_a_spreadsheet_has_respelled_is_not_new_work(submit):
    submit("007,1", "12.50,1", "31.01.2027,1")
    for respelled in ("7", '"12,5"', "2027-01-31"):
        with pytest.raises(InvalidInput, match="written another way"):
            submit(f"{respelled},1")


def test_a_row_that_is_mended_as_its_retry_was_does_not_run(yard, submit):
    [run] = runs_of(yard, submit("X1,-5", target="idle"))
    yard.runs.cancel(run)
    with pytest.raises(InvalidInput, match="Did you mean 'amount'"):
        yard.runs.retry(run, {"amout": "5"})
    yard.runs.retry(run, {"amount": "5"})
    assert counts(submit("X1,5.00", "X2,5", target="idle")) == (1, 1)
