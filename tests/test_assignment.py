"""Which machine takes a run, and whether a run that none can take waits or fails."""

from collections import Counter
from itertools import pairwise

import pytest

from support.site import ids
from support.waiting import until

WAITS = "queued"
RUNS = "running"
NOT_SIGNED_IN = "ana is signed in nowhere that can run this flow."
SESSION_OPEN = "ana already has a session on every machine with a free slot."

ANA = {"run_as": "ana"}
BOB = {"run_as": "bob"}
ANA_ATTENDED = {"run_as": "ana", "mode": "attended"}

in_both_modes = pytest.mark.parametrize("extended", [False, True], ids=["plain", "extended"])


def submit_all(site, *requests):
    rows = [{"flow": "simulate", "target": "g", "check": False} | it for it in requests]
    return site.yard.runs.submit_many(rows)


def fates(yard, runs):
    """Each run's state, or for one that no machine took, why."""
    now = [yard.runs.get(run) for run in runs]
    return [it.error_message if it.error_code == "NoCandidateMachine" else it.state for it in now]


def play(site, machine, *requests):
    runs = submit_all(site, *requests)
    machine.turn()
    return fates(site.yard, runs)


def offline_for(site, name, interval):
    site.sql(
        f"UPDATE machine SET offline_since = now() - '{interval}'::interval WHERE name = '{name}'"
    )
    site.yard.machines.set_maintenance(name, False)  # Tells Redis.


@in_both_modes
def test_a_second_run_of_one_user_beside_a_free_slot(site, yard, extended):
    yard.groups.create("g", extended=extended)
    expected = [RUNS, WAITS if extended else SESSION_OPEN, RUNS]
    assert play(site, site.puppet(slots=2), ANA, ANA, BOB) == expected


@in_both_modes
def test_a_second_run_of_one_user_in_a_full_group(site, yard, extended):
    yard.groups.create("g", extended=extended)
    assert play(site, site.puppet(), ANA, ANA) == [RUNS, WAITS]


@in_both_modes
def test_an_attended_run_whose_user_is_not_signed_in(site, yard, extended):
    yard.groups.create("g", extended=extended)
    expected = [WAITS if extended else NOT_SIGNED_IN, RUNS]
    assert play(site, site.puppet(slots=2), ANA_ATTENDED, BOB) == expected


@in_both_modes
def test_an_attended_run_whose_user_may_be_on_an_offline_machine(site, yard, extended):
    yard.groups.create("g", extended=extended)
    site.puppet("away").source.leave()
    expected = [WAITS, RUNS if extended else WAITS]
    assert play(site, site.puppet(slots=2), ANA_ATTENDED, BOB) == expected


@in_both_modes
def test_an_attended_run_behind_one_that_needs_a_slot(site, yard, extended):
    yard.groups.create("g", extended=extended)
    machine = site.puppet()
    yard.machines.sign_in("m1", "ana")
    assert play(site, machine, BOB, ANA_ATTENDED) == [WAITS, RUNS if extended else WAITS]


@in_both_modes
def test_an_attended_run_waits_for_its_busy_session(site, yard, extended):
    yard.groups.create("g", extended=extended)
    machine = site.puppet(slots=2)
    yard.machines.sign_in("m1", "ana")
    expected = [RUNS, WAITS, RUNS if extended else WAITS]
    assert play(site, machine, ANA_ATTENDED, ANA_ATTENDED, BOB) == expected


def test_a_machine_offline_for_12_hours_no_longer_holds_up_the_queue(site, yard):
    site.puppet("away").source.leave()
    machine = site.puppet()
    runs = submit_all(site, ANA_ATTENDED, BOB)

    offline_for(site, "away", "11 hours 55 minutes")
    machine.turn()
    assert fates(yard, runs) == [WAITS, WAITS]

    offline_for(site, "away", "12 hours 1 second")
    machine.turn()
    assert fates(yard, runs) == [NOT_SIGNED_IN, RUNS]


def test_a_machine_offline_for_12_hours_is_waited_for_until_another_is_ready(site, yard):
    site.puppet("away").source.leave()
    offline_for(site, "away", "30 days")
    runs = submit_all(site, ANA_ATTENDED, BOB)
    assert fates(yard, runs) == [WAITS, WAITS]

    site.puppet()
    assert fates(yard, runs) == [NOT_SIGNED_IN, RUNS]


@pytest.mark.parametrize("profile", [{"slots": 2}, {"labels": ["sap"]}], ids=["slots", "label"])
def test_extended_turns_itself_on_and_stays_on(site, yard, profile):
    machine = site.puppet()
    assert not yard.groups.get("g").extended_active

    site.puppet("special", **profile).source.leave()
    yard.machines.remove("special")
    assert yard.groups.get("g").extended_active
    assert play(site, machine, ANA_ATTENDED, BOB) == [WAITS, RUNS]


def test_the_setting_overrides_what_turned_itself_on_and_applies_at_once(site, yard):
    site.puppet(slots=2)
    runs = submit_all(site, ANA_ATTENDED)
    assert fates(yard, runs) == [WAITS]

    assert not yard.groups.update("g", extended=False).extended_active
    assert fates(yard, runs) == [NOT_SIGNED_IN]
    assert yard.groups.update("g", extended=None).extended_active


@in_both_modes
def test_runs_that_no_member_is_capable_of_are_skipped_and_keep_their_place(site, yard, extended):
    yard.groups.create("g", extended=extended)
    machine = site.puppet()
    other_flow, labeled, plain = submit_all(site, {"flow": "pay"}, {"requires": ["sap"]}, {})

    assert machine.work_off() == ids(plain)
    assert yard.runs.explain(other_flow).reason == "missing_flow"
    assert yard.runs.explain(labeled).reason == "missing_label"

    capable = site.puppet("m2", labels=["sap"], flows=["pay", "simulate"])
    assert capable.work_off() == ids(other_flow, labeled)


def test_a_sign_in_on_a_full_machine_is_accepted_and_takes_a_slot(site, yard):
    machine = site.puppet()
    first = site.submit(**BOB)
    machine.turn()

    assert yard.machines.sign_in("m1", "Ana").signed_in == ("ana",)
    attended, second = submit_all(site, ANA_ATTENDED, BOB)
    assert machine.turn() == ids(attended)
    assert machine.work_off() == ids(first, attended)
    assert yard.runs.explain(second).reason == "no_free_slot"

    yard.machines.sign_out("m1", "ANA")
    assert machine.turn() == ids(second)


def test_a_user_who_signs_in_during_their_unattended_run_shares_its_session(site, yard):
    machine = site.puppet(slots=2)
    unattended = site.submit(**ANA)
    machine.turn()

    yard.machines.sign_in("m1", "ana")
    attended, other = submit_all(site, ANA_ATTENDED, BOB)
    assert machine.turn() == ids(other)
    assert yard.runs.explain(attended).reason == "session_busy"
    assert machine.finish(unattended) == ids(attended)


def test_an_offer_that_is_not_collected_goes_to_another_machine(site, yard):
    silent = site.puppet("silent")
    run = site.submit()
    other = site.puppet("other")

    until(lambda: site.timers.tick_queues() or other.turn() or other.started)
    assert other.started == ids(run)
    assert yard.runs.get(run).attempt == 1

    later = site.submit()
    assert yard.runs.explain(later).machines == {
        "other": "no_free_slot",
        "silent": "not_responding",
    }
    assert silent.turn() == ids(later)


def test_a_run_lost_with_its_machine_holds_up_no_other(site, yard):
    leaving, staying = site.puppet("leaving", flows=["pay"]), site.puppet("staying")
    lost = site.submit("pay")
    leaving.turn()
    leaving.source.leave()

    later = site.submit()
    assert yard.runs.get(lost).error_code == "MachineLost"
    assert staying.turn() == ids(later)


def test_a_run_collected_but_never_started_returns_to_its_place(site, yard):
    leaving = site.puppet("leaving")
    first, second = submit_all(site, {}, {})
    leaving.source._claimer.claim(asking=True)  # Half a turn: Postgres hears of no start.
    leaving.source.leave()

    assert [yard.runs.explain(run).position for run in (first, second)] == [1, 2]
    assert site.puppet().work_off() == ids(first, second)


def test_the_explanation_follows_a_machine_on_its_way_back(site, yard):
    site.puppet().source.leave()
    yard.machines.set_maintenance("m1", True)
    run = site.submit()

    def why():
        explanation = yard.runs.explain(run)
        return explanation.position, explanation.reason, explanation.machines

    assert why() == (1, "offline", {"m1": "offline"})
    machine = site.puppet()
    assert why() == (1, "maintenance", {"m1": "maintenance"})
    yard.machines.set_maintenance("m1", False)
    assert why() == (None, "assigned", {"m1": "no_free_slot"})
    assert machine.turn() == ids(run)
    assert why() == (None, "not_queued", {})


def machine_that_takes(site, machines, request):
    run = site.submit(**request)
    while True:
        for name, machine in machines.items():
            if machine.turn():
                machine.finish(run)
                return name


def add_non_candidates(site, attended):
    """Machines that one filter each rejects for a run of ana."""
    machines = {name: site.puppet(name, slots=2) for name in ("offline", "resting", "session")}
    machines["incapable"] = site.puppet("incapable", slots=2, flows=["pay"])
    machines.pop("offline").source.leave()
    site.yard.machines.set_maintenance("resting", True)
    for name in ("offline", "resting", "incapable") if attended else ("session",):
        site.yard.machines.sign_in(name, "ana")
    return machines


@pytest.mark.parametrize("request_", [ANA, ANA_ATTENDED], ids=["unattended", "attended"])
def test_every_candidate_is_as_likely_whatever_its_slots(site, yard, request_):
    attended = request_ is ANA_ATTENDED
    candidates = {f"m{slots}": site.puppet(f"m{slots}", slots=slots) for slots in (1, 2, 4, 8)}
    for name in candidates if attended else ():
        yard.machines.sign_in(name, "ana")
    machines = candidates | add_non_candidates(site, attended)

    choices = [machine_that_takes(site, machines, request_) for _ in range(800)]
    taken = Counter(choices)

    assert taken.keys() == candidates.keys()
    # With 3 degrees of freedom, a fair choice exceeds 35 about once in eight million.
    chi_square = sum((count - 200) ** 2 / 200 for count in taken.values())
    assert chi_square < 35, taken
    # Taking turns would give even counts too. A fair choice repeats itself 200 +- 12 times.
    assert 130 < sum(a == b for a, b in pairwise(choices)) < 270
