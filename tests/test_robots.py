"""What a flow gets from its agent: secrets, a folder, attachments, progress and retries."""

import json
import re
import signal
import zlib
from base64 import b64decode
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runyard import NotFound
from runyard.slots.masking import Mask
from runyard.stores import attachments
from support.waiting import until

ROBOTS = str(Path(__file__).with_name("support") / "robots.py")
MARK = "hunter2"
PASSWORD = f'{MARK} <&"é>{MARK}'


@pytest.fixture(autouse=True)
def password(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNYARD_SECRET_SAP_PASSWORD", PASSWORD)
    monkeypatch.setenv("RUNYARD_SECRET_OTHER", "another one")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_a_secret_reaches_its_flow_and_nothing_else(site, yard, pool):
    agent = site.agent(app=ROBOTS, pool=pool, log_format="json")
    returned, raised, rejected = (
        site.wait(site.submit("leak", {"how": how})) for how in ("return", "raise", "reject")
    )
    assert returned.output == {"length": len(PASSWORD), "***": ["a***b"]}
    assert (raised.error_code, rejected.error_code) == ("FlowError", "***")
    assert yard.runs.logs(returned).startswith("<***>\n")
    assert yard.runs.attachment(raised, "notes.txt") == b"password=***"
    assert returned.app_version == yard.machines.get("m1").app_version == "1.4.0"

    site.wait(command := site.submit("environment"))
    assert "SAP_PASSWORD=***\n" in yard.runs.logs(command)
    assert not re.search(
        "another one|RUNYARD_SECRET_|_URL=(postgres|redis)", yard.runs.logs(command)
    )
    assert MARK not in site.everything_stored() + agent.output

    folder = site.settings.secrets_folder
    assert str(folder / "bank") in site.wait(site.submit("peek", {"name": "bank"})).error_message
    assert "only letters" in site.wait(site.submit("peek", {"name": "../x"})).error_message
    folder.mkdir(parents=True)
    (folder / "bank").write_text("\ufeffvault\r\n")
    assert site.wait(site.submit("peek", {"name": "bank"})).output == ["tluav", False]

    lines = [json.loads(line) for line in agent.output.splitlines()]
    about = [it.get("outcome") for it in lines if it.get("run_id") == str(raised.id)]
    assert about == [None, "failed"]


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=2), st.data())
def test_a_stream_is_masked_alike_however_it_is_cut(secrets, data):
    mask, shown, held = Mask(secrets), b"", b""
    pieces = data.draw(st.lists(st.text("abc", max_size=5).map(str.encode), max_size=10))
    for piece in pieces:
        more, held = mask.split(held + piece)
        shown += more
    assert shown + mask.data(held) == mask.data(b"".join(pieces))


def test_data_is_changed_as_little_as_can_be_and_logs_lose_every_part():
    data, token = Mask(["1234", "passw0rd "], for_data=True), "sk-" + "abcdefghij" * 5
    untouched = ["5100012345", "1234.50", "0,1234", 12345]
    assert data.value([*untouched, "pin=1234.", "xpassw0rdx"]) == [*untouched, "pin=***.", "x***x"]
    assert data.file("a passw0rd b".encode("utf-16")).decode("utf-16") == "a ******** b"
    assert (
        Mask([token]).text(f"input_value='{token[:24]}...{token[-23:]}'")
        == "input_value='***...***'"
    )


def test_files_are_attached_however_a_run_ends(site, yard, tmp_path):
    def names(run):
        return [file.name for file in yard.runs.attachments(run)]

    def started(**inputs):
        run = site.submit("report", {"gate": tmp_path / "gate"} | inputs)
        until(lambda: yard.runs.get(run).progress)
        return run

    agent = site.agent(app=ROBOTS, pool="processes", stop_grace_seconds=0)
    crashed = site.wait(site.submit("report", {"gate": tmp_path, "end": "crash"}))
    assert dict(crashed.progress) == {"message": "Halfway", "done": 1, "total": 2}
    canceled = started()
    assert names(canceled) == ["early.png"]
    site.wait(yard.runs.cancel(canceled))
    lost = started()
    agent.kill()
    site.agent(app=ROBOTS)
    until(lambda: len(names(lost)) == 2)

    for run in (crashed, canceled, lost):
        assert names(run) == ["early.png", "pages/last.html"]
        assert yard.runs.attachment(run, "early.png") == b"\x89PNG"
    until(lambda: not list(tmp_path.glob("runyard.*")))
    with pytest.raises(NotFound, match="early"):
        yard.runs.attachment(lost, "earl.png")
    site.sql("DELETE FROM run")
    assert site.sql("SELECT FROM fileattachment") == []


def test_a_robot_framework_suite_brings_back_its_report(site, yard, tmp_path):
    site.agent("m1", "--slots=2", app=ROBOTS)
    passed, failed = map(site.wait, [site.submit("suite", {"month": m}) for m in ("2027-01", "x")])
    assert (passed.state, failed.state) == ("succeeded", "failed")
    assert b"Signing in with ***" in yard.runs.attachment(passed, "output.xml")
    assert MARK not in site.everything_stored()
    packed = re.findall(rb'"(eN[\w+/=]+)"', yard.runs.attachment(passed, "log.html"))
    assert any(b"packed.  ***" in zlib.decompress(b64decode(it)) for it in packed)

    saving = site.start("run", "attachments", str(failed.id), "--save", str(tmp_path / "out"))
    assert saving.wait() == 0, saving.output
    saved = {file.name: file.read_text() for file in (tmp_path / "out").iterdir()}
    assert saved.keys() == {"log.html", "output.xml", "report.html"}
    assert "x != 2027-01" in saved["output.xml"]


def test_only_the_exceptions_in_retry_on_are_retried(site, yard, tmp_path):
    site.scheduler()
    agent = site.agent("m1", "--slots=3", app=ROBOTS)
    runs = [
        site.submit("fussy", {"errors": it}) for it in (["reset"], ["reset", "value"], ["value"])
    ]
    ends = [(it.state, it.attempt) for it in map(site.wait, runs)]
    assert ends == [("succeeded", 2), ("failed", 2), ("failed", 1)]
    assert yard.flows.get("fussy").inputs_schema["required"] == ["errors"]

    agent.signal(signal.SIGTERM)
    assert agent.wait() == 0
    puppet = site.puppet(flows=["fussy"], retries=2, selective=True)
    lost = site.submit("fussy")
    assert not puppet.running[puppet.turn()[0]].retryable
    puppet.source.leave()
    assert yard.runs.get(lost).error_code == "MachineLost"


@pytest.mark.parametrize("name", ["step #1.png", "data:text/html,x.png", "ab://[x.png"])
def test_a_files_name_is_not_read_as_a_url(site, yard, name):
    yard.groups.create("g")
    run = site.submit()
    attachments.save(site.stores.postgres, run.id, 1, name, b"")
    assert [(it.name, it.media_type) for it in yard.runs.attachments(run)] == [(name, "image/png")]
