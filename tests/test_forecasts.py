"""Forecasts, from durations that the tests supply."""

from datetime import UTC, datetime

import pytest

from runyard.forecasts import durations, forecast


@pytest.fixture
def took(site):
    def record(**means):
        for flow, mean in means.items():
            site.sql(f"INSERT INTO flow_duration VALUES ('g', '{flow}', 10, {mean * 3600})")

    return record


def hours(told):
    at = getattr(told, "at", told)
    return at and round((at - datetime.now(UTC)).total_seconds() / 3600)


def test_agents_record_how_long_flows_take(site, yard, monkeypatch):
    monkeypatch.setattr(durations, "_SAVE_SECONDS", 0)
    agent, runs = site.puppet(), [site.submit() for _ in range(5)]
    agent.turn()
    for run, seconds in zip(runs, (3600, 7200, 10_800), strict=False):
        assert "too few past runs" in yard.runs.forecast(runs[4]).message
        agent.running[str(run.id)].started_at -= seconds
        agent.finish(run)
    assert yard.runs.forecast(runs[4]).message == "It is likely to start in about 2 hours."
    assert yard.runs.forecast(runs[3]).at is None


def test_slots_users_limits_and_labels_all_count(site, yard, took):
    took(pay=2, scan=1)
    agent = site.puppet(slots=3, flows=["pay", "scan"])
    yard.groups.set_limit("g", "one", 1, "pay")
    pays = [site.submit("pay", batch="b") for _ in range(3)]
    anas = [site.submit("scan", run_as="ana") for _ in range(3)]
    scans = [site.submit("scan") for _ in range(2)]
    stuck = [
        site.submit("scan", requires="gpu"),
        site.submit("scan", mode="attended", run_as="bob"),
    ]
    agent.turn()

    starts = yard.runs.forecasts("g")
    assert [hours(starts[it.id]) for it in (*pays[1:], *anas[1:], scans[1])] == [2, 4, 1, 2, 1]
    assert [yard.runs.forecast(run).at for run in stuck] == [None, None]
    assert hours(yard.batches.forecast("b")) == 6
    yard.runs.move_to_top(pays[2])
    assert hours(yard.runs.forecast(pays[2])) == 2
    yard.machines.set_maintenance("m1", True)
    assert yard.batches.forecast("b").at is None
    assert "likely start" not in site.start("queue", "g").said("next_to_run").output.lower()


def test_a_deep_queue_is_sampled_and_one_too_deep_is_unknown(site, yard, took, monkeypatch):
    took(pay=0.3, scan=0.1)
    site.puppet(slots=4, flows=["pay", "scan"])
    rows = [{"flow": flow, "target": "g", "batch": "b"} for flow in ("pay", "scan")] * 3000
    last = yard.runs.submit_many(rows)[-1]
    assert hours(yard.runs.forecast(last)) == pytest.approx(300, rel=0.1)
    assert hours(yard.batches.forecast("b")) == pytest.approx(300, rel=0.1)
    monkeypatch.setattr(forecast, "_HORIZON", 5000)
    assert yard.runs.forecast(last).message == "More than 5,000 runs are ahead."


def test_a_users_turns_are_those_on_the_machines_that_offer_each_flow(site, yard, took):
    took(pay=1, scan=1, rare=1)
    site.puppet("m1", slots=2, flows=["pay", "scan"])
    site.puppet("m2", slots=2, flows=["pay"])
    site.puppet("m3", flows=["rare"])
    yard.machines.set_maintenance("m3", True)
    flows = ["rare", "scan", "scan", "pay", "pay", "pay"]
    rare, *others = (site.submit(flow, run_as="ana") for flow in flows)
    assert yard.runs.forecast(rare).at is None
    assert [hours(yard.runs.forecast(it)) for it in others[-2:]] == [1, 2]


def test_a_run_that_will_outlast_the_queue_timeout_gets_no_start(site, yard, took):
    took(pay=2)
    agent = site.puppet(flows=["pay"])
    yard.groups.update("g", queue_timeout=5 * 3600)
    _, _, stale, fresh, late = (site.submit("pay") for _ in range(5))
    agent.turn()
    site.sql(f"UPDATE run SET waiting_since = now() - interval '2 h' WHERE id = '{stale.id}'")
    assert hours(yard.runs.forecast(fresh)) == 4
    for run in (stale, late):
        assert "longer than the queue timeout" in yard.runs.forecast(run).message
