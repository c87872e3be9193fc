"""`runyard demo` and `runyard up`, with the stores that they bring."""

import json
import re
import signal
from urllib.parse import urlsplit

import httpx2
import psycopg
import pytest
import redis

from support.commands import watch_demo
from support.waiting import until


@pytest.mark.walkthrough
def test_the_demo_plays_to_its_end(terminal):
    output = watch_demo(terminal, "runyard")
    assert "bob is not signed in" in output
    summary = output.partition("Summary:")[2].splitlines()
    assert "export_ledger" in summary[2]
    assert "high" in summary[3]
    assert "9 runs: 9 succeeded." in summary
    assert "5 jobs: 5 succeeded." in summary


@pytest.mark.parametrize("moment", ["Starting Postgres", "Maintenance ends"])
def test_ctrl_c_leaves_nothing_of_the_demo(terminal, moment):
    demo = terminal.start("runyard", "demo").said(moment)
    until(lambda: terminal.note_family(demo) >= 4)
    demo.signal(signal.SIGINT)

    assert demo.wait() == 130
    assert "Traceback" not in demo.output
    assert terminal.survivors() == list(terminal.temporary.iterdir()) == []


@pytest.mark.walkthrough
def test_up_keeps_its_data_however_it_is_stopped(terminal):
    def start(*options):
        up = terminal.start("runyard", "up", *options).said("Serving")
        terminal.note_family(up)
        return up

    up = start()
    terminal.run("runyard", "submit", "simulate", "--target=local", "--wait")
    link = re.search(r"http://\S+link=\S+", up.said("Listening").output)[0]
    page = httpx2.get(link, follow_redirects=True, trust_env=False, timeout=45)
    assert (page.status_code, "local" in page.text) == (200, True)
    terminal.run("runyard", "machine", "maintenance", "local", "on")
    waiting = terminal.run("runyard", "submit", "simulate", "--target=local").strip()
    assert "already running" in terminal.start("runyard", "up").said("Error").output
    up.signal(signal.SIGINT)
    assert (up.wait(), terminal.survivors()) == (0, [])

    start().kill()
    until(lambda: not terminal.survivors())

    assert "Groups put into maintenance: local" in start("--after-restore").output
    for kind in ("machine", "group"):
        terminal.run("runyard", kind, "maintenance", "local", "off")
    terminal.run("runyard", "run", "wait", waiting)
    runs = json.loads(terminal.run("runyard", "run", "list", "--json"))
    assert [run["state"] for run in runs] == ["succeeded"] * 2


def test_the_stores_need_their_passwords(own_stack):
    def without_password(url):
        return url.replace(urlsplit(url).password, "")

    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(without_password(own_stack.postgres.url))
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(without_password(own_stack.redis.url)).ping()
    assert (own_stack.postgres.log.parent / "stores.json").stat().st_mode & 0o077 == 0
