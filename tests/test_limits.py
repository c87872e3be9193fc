"""A group's limits, and the quarantine of a machine."""

import pytest

from runyard import InvalidInput, InvalidState, NotFound
from runyard.fleet import membership
from runyard.queues.queue import Queue
from runyard.slots.attempt import Result, failure
from support.site import ids
from support.waiting import until

FLOWS = ("pay", "post", "scan")
BROKEN = failure("It broke.")


@pytest.mark.parametrize("extended", [True, False])
def test_a_limit_holds_back_its_flows_and_no_others(site, yard, extended):
    yard.groups.create("g", extended=extended)
    agent = site.puppet(slots=5, flows=FLOWS)
    yard.groups.set_limit("g", "SAP logins", 2, ["pay", "post"])
    pay, post, third, fourth, scan = (site.submit(it) for it in ("pay", "post") * 2 + ("scan",))
    assert agent.turn() == ids(pay, post, scan)
    why = yard.runs.explain(third)
    assert (why.reason, why.limit, why.position) == ("limit", "SAP logins", 1)
    assert "'SAP logins' allows 2" in why.message

    assert agent.finish(post) == ids(third)
    yard.groups.set_limit("g", "SAP logins", 0)
    assert agent.finish(pay) + agent.finish(third) == []
    assert yard.groups.set_limit("g", "SAP logins", None).limits == {}
    assert agent.turn() == ids(fourth)


def test_a_limit_holds_while_redis_has_yet_to_hear_what_is_running(site, yard):
    busy = site.puppet("busy", flows=FLOWS)
    first = site.submit("pay")
    assert busy.turn() == ids(first)
    idle = site.puppet("idle", slots=3, flows=FLOWS)
    yard.groups.set_limit("g", "one", 1, "pay")
    second, scan = site.submit("pay"), site.submit("scan")
    site.forget_redis()
    while not Queue(site.stores, "g").rebuild_step():
        pass
    assert idle.turn() + idle.turn() == ids(scan)
    busy.turn()
    assert busy.finish(first) + idle.turn() + busy.turn() == ids(second)


def test_a_limit_that_would_hold_nothing_is_refused(site, yard):
    site.puppet(flows=FLOWS)
    with pytest.raises(NotFound, match="Did you mean 'pay'"):
        yard.groups.set_limit("g", "one", 1, ["pays"])
    with pytest.raises(InvalidInput, match="flows"):
        yard.groups.set_limit("g", "one", 1)
    with pytest.raises(InvalidInput, match="at_most"):
        yard.groups.set_limit("g", "one", -1, ["pay"])
    with pytest.raises(NotFound, match="limit"):
        yard.groups.set_limit("g", "one", None)


@pytest.fixture
def end_on(site):
    def end(agent, *results, flow="pay"):
        for result in results:
            run = site.submit(flow, requires=agent.source._offer.labels)
            assert agent.turn() == ids(run)
            agent.finish(run, result)

    return end


@pytest.fixture
def pair(site):
    return [site.puppet(name, labels=[name], flows=FLOWS) for name in ("m1", "m2")]


def test_a_broken_machine_costs_five_runs(site, yard, pair, end_on):
    broken, _ = pair
    end_on(broken, *[failure("inputs.amout: is not expected", "refused")] * 5)
    end_on(broken, *[BROKEN] * 4, failure("No such invoice.", "refused", "Unknown"))
    end_on(
        broken, BROKEN, Result("canceled"), failure("Too slow.", code="RunTimeout"), BROKEN, BROKEN
    )
    fifth, sixth = (site.submit("pay", requires="m1") for _ in range(2))
    assert broken.turn() == ids(fifth)
    assert broken.finish(fifth, BROKEN) + broken.turn() == []

    machine = yard.machines.get("m1")
    assert machine.quarantined
    assert (
        machine.maintenance_reason == "Quarantined after 5 failures in a row, lastly pay: It broke."
    )
    assert yard.runs.explain(sixth).machines["m1"] == "maintenance"
    assert yard.machines.drain("m1", wait=True).quarantined

    assert yard.machines.set_maintenance("m1", False).maintenance_reason is None
    assert broken.turn() == ids(sixth)
    broken.finish(sixth, BROKEN)
    assert yard.machines.get("m1").ready


def test_a_flow_that_fails_elsewhere_too_is_not_the_machines_fault(yard, pair, end_on):
    first, second = pair
    end_on(second, BROKEN)
    end_on(second, Result("succeeded"), flow="scan")
    end_on(first, *[BROKEN] * 6)
    assert yard.machines.get("m1").ready
    end_on(second, Result("succeeded"))
    end_on(first, BROKEN)
    assert yard.machines.get("m1").quarantined
    end_on(second, *[BROKEN] * 6)
    assert yard.machines.get("m2").ready  # The last one.


def test_a_second_broken_machine_is_not_excused_by_the_first(site, yard, pair, end_on):
    site.puppet("m3", flows=FLOWS)
    yard.groups.update("g", quarantine_after=None)
    end_on(pair[0], *[BROKEN] * 6)
    assert yard.machines.get("m1").ready
    yard.groups.update("g", quarantine_after=2)
    end_on(pair[0], BROKEN)
    end_on(pair[1], BROKEN)
    pair[1].source.leave()
    end_on(site.puppet("m2", labels=["m2"], flows=FLOWS), BROKEN)
    assert [it.quarantined for it in yard.machines.list()] == [True, True, False]


def test_failures_losses_and_quarantines_reach_the_steps_that_listen(site, yard, pair, end_on):
    listeners = {
        "run": ("RunFailed", "run"),
        "lost": ("machinelost", None),
        "sick": ("MachineQuarantined", "Machine"),
        "other": ("RunFailed", "machine"),
    }
    site.job_puppet(steps=listeners).source.leave()  # As in a restart of the scheduler.
    yard.groups.update("g", quarantine_after=1, extended=False)
    unplaced = site.submit("pay", mode="attended", run_as="nobody")
    end_on(pair[0], BROKEN)
    membership.retire(site.stores, pair[1].lease.worker_id, "It went silent.")
    site.job_timers.relay_fleet_events()
    site.job_timers.relay_fleet_events()

    events = [(job.name, job.data["event"]["payload"]) for job in reversed(yard.jobs.list())]
    assert [name for name, _ in events] == ["run", "sick", "run", "lost"]
    assert (events[0][1]["id"], events[0][1]["error_code"]) == (
        str(unplaced.id),
        "NoCandidateMachine",
    )
    assert events[3][1] == {"name": "m2", "group": "g", "reason": "It went silent."}


def test_a_step_that_retries_every_failure_stops_at_the_depth_limit(site, yard):
    site.job_puppet(steps={"again": ("RunFailed", None)})
    agent, run = site.puppet(), site.submit()
    for depth in range(1, 9):
        agent.finish(agent.turn()[0], BROKEN)
        site.job_timers.relay_fleet_events()
        job = yard.jobs.list()[0]
        assert (job.depth, job.regarding_object_id) == (depth, run.id)
        if depth < 8:
            run = yard.for_job(job.id).runs.retry(run)
    with pytest.raises(InvalidState, match="loop"):
        yard.for_job(job.id).runs.retry(run)


def test_draining_waits_for_what_is_running(site, yard):
    agent, first, _ = site.puppet(), site.submit(), site.submit()
    agent.turn()
    draining = site.start("machine", "drain", "m1", "--wait")
    until(lambda: yard.machines.get("m1").maintenance)
    assert draining.process.poll() is None
    assert agent.finish(first) == []
    assert draining.wait() == 0
