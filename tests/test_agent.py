"""An agent's life: starting, draining, dying and being replaced."""

import signal
from datetime import timedelta

import psutil
import pytest

from support.site import Site
from support.waiting import is_gone, until


@pytest.fixture
def site(stack, tmp_path):
    with Site(stack.urls, tmp_path, lease_seconds=3) as site:
        yield site


@pytest.mark.parametrize("pool", ["processes", "threads"])
def test_the_first_signal_drains(site, yard, gate, pool):
    agent = site.agent("m1", "--slots=2", pool=pool)
    running = gate.submit()
    gate.entered()
    family = psutil.Process(agent.process.pid).children(recursive=True)
    agent.signal()
    until(lambda: yard.machines.get("m1").draining)
    waiting = site.submit()
    until(lambda: yard.runs.explain(waiting).reason == "shutting_down")
    gate.open()

    assert agent.wait() == 0
    assert yard.runs.get(running).state == "succeeded"
    assert yard.runs.explain(waiting).reason == "offline"
    until(lambda: all(is_gone(process.pid) for process in family))


@pytest.mark.parametrize("pool", ["processes", "threads"])
def test_the_second_signal_stops_by_force(site, yard, gate, pool):
    agent = site.agent(pool=pool, lease_seconds=30)
    run = gate.submit(heed=False)
    pid = gate.entered()
    agent.signal(signal.SIGINT)
    agent.said("Signal again").signal()

    assert agent.wait() == 1
    assert yard.runs.get(run).error_code == "MachineLost"
    assert not yard.machines.get("m1").online
    assert is_gone(pid)


def test_a_second_live_agent_under_one_name_is_refused(site, yard):
    site.agent()
    second = site.agent("m1", group="elsewhere", wait=False)

    assert second.wait() == 1
    assert "already serving the machine 'm1'" in second.output
    assert [group.name for group in yard.groups.list()] == ["g"]
    assert site.wait(site.submit()).state == "succeeded"


def test_a_killed_agent_takes_its_runs_along_and_can_restart_at_once(site, yard, gate, tmp_path):
    agent = site.agent("m1", "--slots=2", pool="processes", lease_seconds=600)
    runs = [
        gate.submit(heed=False),
        site.submit("daemon", {"pidfile": tmp_path / "pid", "seconds": 600}),
    ]
    pids = [
        gate.entered(),
        int(until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())),
    ]
    agent.kill()
    site.agent()

    assert all(map(is_gone, pids))
    assert [yard.runs.get(run).error_code for run in runs] == ["MachineLost"] * 2
    assert site.wait(site.submit()).state == "succeeded"
    assert gate.story == ["start 1"]


def test_a_dead_agents_retryable_run_moves_to_another(site, gate):
    site.scheduler()
    agent = site.agent()
    run = gate.submit("hold_again")
    gate.entered()
    site.agent("m2")
    agent.kill()
    gate.entered(2)
    gate.open()

    ended = site.wait(run)
    assert (ended.state, ended.machine, ended.attempt) == ("succeeded", "m2", 2)


def test_a_run_that_lasts_five_leases_starts_once(site, gate):
    site.scheduler()
    for agent in [site.agent(name, wait=False) for name in ("m1", "m2")]:
        agent.said("Serving")
    run = gate.submit("hold_again")
    started = site.running(run).started_on
    five_leases_on = started + 5 * timedelta(seconds=site.settings.lease_seconds)
    until(lambda: site.sql("SELECT min(renewed_on) FROM worker")[0][0] >= five_leases_on)
    gate.open()

    assert site.wait(run).state == "succeeded"
    assert gate.story == ["start 1", "end 1"]


def test_a_frozen_agent_that_was_replaced_ends_when_it_wakes(site, yard, gate):
    frozen = site.agent()
    run = gate.submit()
    gate.entered()
    frozen.signal(signal.SIGSTOP)
    site.agent()
    assert yard.runs.get(run).error_code == "MachineLost"

    frozen.signal(signal.SIGCONT)
    assert frozen.wait() == 1
    assert "another agent has taken over" in frozen.output
    assert site.wait(site.submit()).state == "succeeded"


def test_one_agent_can_simulate_many_machines(site, yard):
    site.start("agent", "--simulate=50", "--group=g", "--slots=2", lease_seconds=30).said("Serving")
    rows = [{"flow": "simulate", "target": "g", "inputs": {"seconds": 600}}] * 101
    *_, last = yard.runs.submit_many(rows)

    until(lambda: [machine.running for machine in yard.machines.list("g")] == [2] * 50)
    assert yard.runs.explain(last).reason == "no_free_slot"
