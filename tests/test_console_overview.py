"""The read models behind the console, at and past their bounds."""

from datetime import UTC, datetime, timedelta

from runyard.overview import activity, history
from runyard.overview.attention import blockages, concerns
from runyard.overview.jobs import deletable
from runyard.slots.attempt import failure

HOUR = timedelta(hours=1)


def test_the_charts_follow_each_run_through_the_queue(site, yard):
    machine = site.puppet()
    failed, running, waiting = (site.submit() for _ in range(3))
    machine.turn()
    machine.finish(failed, failure("Broken."))
    for run, *minutes in [(failed, 70, 49, 39), (running, 55, 29), (waiting, 11)]:
        columns = zip(("waiting_since", "started_on", "completed_on"), minutes, strict=False)
        times = ", ".join(f"{name} = now() - interval '{ago} min'" for name, ago in columns)
        site.sql(f"UPDATE run SET {times} WHERE id = '{run.id}'")

    seen = activity.activity(yard, ["g"], HOUR)[1]["g"]
    assert seen.depths == [1] * 2 + [2] * 3 + [1] * 10 + [0] * 9 + [1] * 6
    assert {n: it for n, it in enumerate(seen.waits) if it} == {5: 21 * 60, 15: 26 * 60}
    assert (seen.failed.index(1), sum(seen.succeeded)) == (10, 0)
    yard.access.create_user("ana")
    hidden = activity.activity(yard.acting_as("ana"), ["g"], HOUR)[1]["g"]
    assert not any([*hidden.depths, *hidden.waits, *hidden.failed, hidden.now.running])


def test_a_deep_queue_and_a_long_history_are_read_within_bounds(site, yard, monkeypatch):
    for module in (activity, history):
        monkeypatch.setattr(module, "MOST_ROWS", 3)
    yard.groups.create("g")
    yard.access.create_user("ana")
    yard.access.share_flow("simulate", "ana")
    runs = [site.submit(inputs={"n": f"Item {n}"}) for n in range(9)]
    for run in reversed(runs[:4]):
        yard.runs.cancel(run)
    assert activity.depths(yard, ["g"])["g"] == activity.Depth(5, False, 0)
    assert activity.depths(yard.acting_as("ana"), ["g"])["g"] == activity.Depth(3, True, 0)
    period, seen = activity.activity(yard, ["g"], HOUR)
    assert (period.shortened, seen["g"].depths[-1]) == (True, 5)

    def pages(**wanted):
        found = history.search(yard, history.Search(**wanted), 2)
        rest = pages(**wanted | {"before": found.rest}) if found.rest else []
        return [[int(it.inputs["n"][-1]) for it in found.runs], *rest]

    assert pages(text="item 4") == [[], [4], [], []]
    assert pages(text=str(runs[0].id)) == [[0]]
    assert pages(state="ended") == [[0, 1], [2, 3]]
    assert pages(state="queued")[:3] == [[8, 7], [6, 5], [4]]
    assert pages(since=datetime.now(UTC) + HOUR) == pages(until=datetime.now(UTC) - HOUR) == [[]]


def test_a_full_group_is_not_blocked_but_one_in_quarantine_is(site, yard):
    machine = site.puppet()
    site.submit(), site.submit()
    machine.turn()

    def kinds():
        return [it.kind for it in concerns(yard) if it.kind != "scheduler"]

    assert kinds() == []
    yard.machines.set_maintenance("m1", True, "Quarantined after 5 failures in a row.")
    assert kinds() == ["blocked", "quarantined"]


def test_each_blocked_queue_is_shown_to_those_who_see_all_of_it(site, yard):
    yard.access.create_user("ana")
    yard.access.share_flow("simulate", "ana")
    for name, role, runs in [("a", "user", 1), ("b", "co-owner", 2), ("c", "co-owner", 0)]:
        yard.groups.create(name)
        yard.access.share_group(name, "ana", role)
        yard.runs.submit_many([{"flow": "simulate", "target": name}] * runs)
    assert blockages(yard) == {name: f"{name} has no machines yet." for name in "ab"}
    assert list(blockages(yard.acting_as("ana"))) == ["b"]
    assert [it.queued for it in activity.depths(yard, ["a", "b", "c"]).values()] == [1, 2, 0]


def test_a_brief_run_has_the_start_of_its_inputs_wherever_they_are_cut(site, yard):
    yard.groups.create("g")
    tails = [["é\x01\\", -1.5e-9, True, None, {"a": "😀"}] * 200, "x" * 5000]
    given = [{"n": "n" * n, "rest": tail} for n in range(50) for tail in tails] + [{"short": 1}]
    yard.runs.submit_many([{"flow": "simulate", "target": "g", "inputs": it} for it in given])
    *cut, whole = (it.run.inputs for it in yard.runs.queue("g", 200, brief=True))
    assert whole == {"short": 1}
    assert [it["n"] for it in cut] == [it["n"] for it in given[:-1]]
    assert all(0 < len(it["rest"]) < len(its["rest"]) for it, its in zip(cut, given, strict=False))
    assert {it for each in cut for it in each["rest"] if type(it) in (int, float)} == {-1.5e-9}
    assert [it.inputs for it in yard.runs.list(limit=200, brief=True)] == [whole, *cut[::-1]]


def test_the_count_is_what_a_bulk_delete_then_takes(site, yard):
    parent, ended, _ = (yard.jobs.enqueue("idle") for _ in range(3))
    spared = yard.inside(parent_id=parent.id).jobs.enqueue("idle")
    for job in (ended, spared):
        yard.jobs.cancel(job)
    assert deletable(yard, "name eq 'idle'", "jobs") == (1, 0)
    filter = f"name eq 'idle' and statecode ge 0 and id ne {parent.id}"
    assert deletable(yard, filter, "jobs") == (1, 1)
    site.job_worker()
    assert site.wait_job(yard.jobs.bulk_delete(filter)).output == {"deleted": 2}
