"""Groups and machines, and the timers that act on them."""

import time

import pytest

from runyard import InvalidInput, InvalidState, NotFound
from runyard.fleet import membership
from runyard.slots.attempt import Result, failure
from runyard.slots.lease import Lease
from runyard_worker.source import RunSource
from support.site import ids


def expire(site, last_watched="0 s"):
    """Make every lease look as if it had just run out, and let a scheduler look."""
    site.sql("UPDATE worker SET lease_until = now(), renewed_on = now() - interval '1 ms'")
    site.sql("UPDATE installation SET watched_since = pg_postmaster_start_time()")
    site.sql(f"UPDATE installation SET watched_on = now() - interval '{last_watched}'")
    site.timers.settle_lost_workers()


def end_delays(site):
    site.sql("UPDATE run SET retry_at = now() WHERE retry_at IS NOT NULL")
    site.timers.end_retry_delays()


def test_a_groups_settings_change_one_at_a_time(yard):
    made = yard.groups.create("g", extended=True, queue_timeout=60)
    assert yard.groups.list() == [made]
    assert (made.extended_active, made.owner) == (True, "system")

    automatic = yard.groups.update("g", extended=None)
    assert (automatic.extended, automatic.extended_active, automatic.queue_timeout) == (
        None,
        False,
        60,
    )
    assert yard.groups.update("g", queue_timeout=None).queue_timeout is None
    with pytest.raises(InvalidState, match="already exists"):
        yard.groups.create("g")
    with pytest.raises(InvalidInput, match="queue_timeout"):
        yard.groups.update("g", queue_timeout=-1)


def test_unknown_names_are_not_found(site, yard):
    site.puppet("robot", "finance")
    for call in (yard.groups.get, yard.groups.update, yard.groups.delete, yard.machines.list):
        with pytest.raises(NotFound, match="Did you mean 'finance'"):
            call("financ")
    for call in (yard.machines.sign_in, yard.machines.sign_out, yard.machines.set_maintenance):
        with pytest.raises(NotFound, match="Did you mean 'robot'"):
            call("robo", "on")


def test_only_an_empty_group_and_an_offline_machine_can_go(site, yard):
    machine = site.puppet()
    with pytest.raises(InvalidState, match="still has an agent"):
        yard.machines.remove("m1")
    machine.source.leave()
    run = site.submit()
    with pytest.raises(InvalidState, match="still has machines"):
        yard.groups.delete("g")
    yard.machines.remove("m1")
    with pytest.raises(InvalidState, match="still has queued runs"):
        yard.groups.delete("g")
    yard.runs.cancel(run)

    yard.groups.delete("g")
    assert yard.groups.list() == []
    assert yard.runs.get(run).state == "canceled"
    assert site.stores.redis.client.keys(f"{site.settings.namespace}:*") == []


def test_sign_ins_and_maintenance_outlast_a_restart(site, yard):
    first = site.puppet()
    for user in ("Ana", "ANA", "bob"):
        yard.machines.sign_in("m1", user)
    yard.machines.sign_out("m1", "Bob")
    yard.machines.set_maintenance("m1", True)
    first.source.leave()
    assert not yard.machines.get("m1").online

    site.puppet(group="other", slots=2, labels=["sap"])
    [machine] = yard.machines.list("other")
    assert (machine.online, machine.ready, machine.maintenance) == (True, False, True)
    assert (machine.signed_in, machine.labels, machine.slots) == (("ana",), ("sap",), 2)
    assert yard.groups.get("g").machines == ()


def test_names_are_only_text(site, yard):
    odd = "a{b}:'%s\"\\ * é"
    machine = site.puppet(odd, odd, labels=[odd], flows=[odd])
    yard.machines.sign_in(odd, odd)
    run = site.submit(odd, target=odd, run_as=odd, mode="attended", requires=[odd])
    assert machine.work_off() == ids(run)
    assert yard.runs.get(run).machine == odd


def test_a_run_that_outlasts_the_queue_timeout_fails(site, yard):
    yard.groups.create("g", queue_timeout=60)
    old, young = site.submit(), site.submit()
    site.sql(f"UPDATE run SET waiting_since = now() - interval '61 s' WHERE id = '{old.id}'")
    site.timers.enforce_queue_timeouts()

    assert yard.runs.get(old).error_code == "NoCandidateMachine"
    assert "queue timeout of 60 s" in yard.runs.get(old).error_message
    assert site.puppet().work_off() == ids(young)


def test_a_retried_run_comes_back_after_its_delay_in_its_first_place(site, yard):
    machine = site.puppet(retries=1)
    flaky, second, third = (site.submit() for _ in range(3))
    machine.turn()
    assert machine.finish(flaky, failure("no")) == ids(second)
    assert yard.runs.explain(flaky).reason == "retry_delay"
    assert ids(*(entry.run for entry in yard.runs.queue("g"))) == ids(second, third, flaky)

    end_delays(site)
    assert machine.finish(second) == ids(flaky)
    machine.finish(flaky, failure("no again"))
    ended = yard.runs.get(flaky)
    assert (ended.state, ended.attempt, ended.enqueued_on) == ("failed", 2, flaky.enqueued_on)
    events = [entry.event for entry in yard.runs.history(flaky)]
    assert events == ["queued", "assigned", "retried", "assigned", "ended"]


def test_a_canceled_run_is_not_retried(site, yard):
    machine = site.puppet(retries=3)
    run = site.submit()
    machine.turn()
    assert yard.runs.cancel(run).state == "running"
    machine.finish(run, failure("interrupted"))
    assert yard.runs.get(run).state == "canceled"


def test_a_lost_machines_run_fails_and_its_late_result_is_shown(site, yard):
    machine = site.puppet()
    run, next_one = site.submit(), site.submit()
    machine.turn()
    expire(site)
    assert yard.runs.get(run).error_code == "MachineLost"
    assert not yard.machines.get("m1").online

    machine.source.keep_alive()
    assert machine.turn() == []  # The run is still going on there, and keeps its slot.
    assert machine.finish(run, Result("succeeded", b"7")) == ids(next_one)
    late = yard.runs.get(run)
    assert (late.state, late.late_result.state, late.late_result.output) == (
        "failed",
        "succeeded",
        7,
    )


def test_an_old_attempt_cannot_finish_its_successor(site, yard):
    old = site.puppet(retries=1)
    run = site.submit()
    old.turn()
    expire(site)
    end_delays(site)
    assert site.puppet("m2", retries=1).started == ids(run)

    old.finish(run)
    now = yard.runs.get(run)
    assert (now.state, now.attempt, now.machine) == ("running", 2, "m2")


def test_after_an_outage_workers_get_a_full_lease_to_reappear(site, yard):
    site.puppet()
    expire(site, last_watched="60 s")
    assert yard.machines.get("m1").offline_since is None


def test_a_slow_start_does_not_use_up_the_lease(site):
    lease, offer = Lease(600), membership.Registration(["m1"], "g")
    lease.deadline = 0
    membership.join(site.stores, lease, offer)
    RunSource(site.stores, lease, offer).turn([])
    assert lease.deadline > time.monotonic()
