"""The order of a queue, and the ways to steer it."""

from random import Random

import pytest

from runyard import InvalidState
from support.site import ids


def waiting(yard, **page):
    return [str(entry.run.id) for entry in yard.runs.queue("g", **page) if entry.position]


def test_a_moved_run_then_a_high_one_then_the_rest(site, yard):
    machine = site.puppet()
    busy = site.submit()
    machine.turn()
    normal = [site.submit() for _ in range(10)]
    high = site.submit(priority="high")
    yard.runs.move_to_top(normal[-1])

    expected = ids(normal[-1], high, *normal[:-1])
    assert waiting(yard) == expected
    assert machine.work_off() == ids(busy) + expected


def test_a_bulk_submit_keeps_its_order_across_pages_and_users(site, yard):
    yard.groups.create("g")
    given = [
        {"flow": "simulate", "target": "g", "run_as": f"u{n}", "priority": priority}
        for n, priority in enumerate(["normal", "normal", "high"] * 800)
    ]
    runs = yard.runs.submit_many(given)
    expected = ids(*sorted(runs, key=lambda run: run.priority != "high"))

    assert [run.run_as for run in runs] == [row["run_as"] for row in given]
    assert waiting(yard, limit=3000) == expected
    assert site.puppet(slots=900).started == expected[:900]


@pytest.mark.parametrize("seed", range(3))
def test_runs_that_start_together_are_the_first_that_fit(site, yard, seed):
    yard.groups.create("g")
    # Runs with no user share a lane, whose next head may come before those of other lanes.
    users = Random(seed).choices([None] * 10 + [f"u{n}" for n in range(60)], k=200)
    runs = yard.runs.submit_many({"flow": "simulate", "target": "g", "run_as": it} for it in users)
    fitting = [run for n, run in enumerate(runs) if not run.run_as or run.run_as not in users[:n]]

    assert site.puppet(slots=70).started == ids(*fitting[:70])


def test_the_last_moved_is_first_and_undoing_restores_the_place(site, yard):
    yard.groups.create("g")
    a, b, c, d = (site.submit() for _ in range(4))
    for run in (d, b, c):
        assert yard.runs.move_to_top(run).moved_to_top
    assert not yard.runs.undo_move_to_top(b).moved_to_top

    assert waiting(yard) == ids(c, d, a, b)
    assert site.puppet().work_off() == ids(c, d, a, b)


def test_changing_priority_keeps_the_enqueue_time(site, yard):
    yard.groups.create("g")
    a, b, c, d = (site.submit(priority=p) for p in ("normal", "high", "high", "normal"))

    assert yard.runs.set_priority(a, "HIGH").enqueued_on == a.enqueued_on
    yard.runs.set_priority(c, "normal")
    assert site.puppet().work_off() == ids(a, b, c, d)


def test_a_change_voids_an_offer_that_was_not_collected(site, yard):
    machine = site.puppet()
    offered, next_one = site.submit(), site.submit()
    assert yard.runs.explain(offered).reason == "assigned"

    assert yard.runs.cancel(offered).state == "canceled"
    assert machine.work_off() == ids(next_one)


@pytest.mark.parametrize("action", ["move_to_top", "undo_move_to_top", "set_priority"])
def test_only_a_queued_run_can_be_reordered(site, yard, action):
    machine = site.puppet()
    run = site.submit()
    arguments = [run, "high"] if action == "set_priority" else [run]
    for step, state in ((machine.turn, "running"), (machine.work_off, "succeeded")):
        step()
        with pytest.raises(InvalidState, match=f"is {state}"):
            getattr(yard.runs, action)(*arguments)


def test_a_final_state_never_changes(site, yard):
    machine = site.puppet()
    done, canceled = site.submit(), site.submit()
    first = yard.runs.cancel(canceled)
    machine.work_off()

    assert yard.runs.cancel(canceled) == first
    with pytest.raises(InvalidState, match="already succeeded"):
        yard.runs.cancel(done)


def test_the_queue_view_and_its_pages(site, yard):
    machine = site.puppet(slots=2)
    runs = [site.submit() for _ in range(5)]
    machine.turn()

    entries = yard.runs.queue("g")
    assert [entry.run.id for entry in entries] == [run.id for run in runs]
    assert [(entry.status, entry.position) for entry in entries] == [
        ("running", None),
        ("running", None),
        ("next_to_run", 1),
        ("queued", 2),
        ("queued", 3),
    ]
    for offset in range(6):
        assert yard.runs.queue("g", limit=2, offset=offset) == entries[offset : offset + 2]


def test_history_tells_who_did_what_and_when(site, yard):
    yard.groups.create("g")
    run = site.submit()
    yard.runs.set_priority(run, "high")
    yard.runs.move_to_top(run)
    site.puppet().work_off()

    history = yard.runs.history(run)
    assert [(entry.event, entry.actor, entry.detail) for entry in history] == [
        ("queued", "system", ""),
        ("reprioritized", "system", "high"),
        ("moved", "system", "to the top"),
        ("assigned", "m1", ""),
        ("ended", "m1", "succeeded"),
    ]
    assert history[0].at == run.enqueued_on
