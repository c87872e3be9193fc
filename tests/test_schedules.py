"""Recurring jobs and named schedules."""

from datetime import UTC, datetime, timedelta

import pytest

from runyard import InvalidInput, InvalidState, NotFound
from runyard.slots.attempt import failure
from support.site import ids

HOUR = timedelta(hours=1)


def pending(yard):
    [job] = yard.jobs.list("statecode ne 3")
    return job


def go_back(site, hours):
    """Make it as if everything so far had happened this long ago."""
    by = f"interval '{hours} hours'"
    site.sql(f"UPDATE series SET start = start - {by}, due_on = due_on - {by}")
    for column in ("postponeuntil", "startedon"):
        site.sql(f"UPDATE asyncoperation SET {column} = {column} - {by}")
    site.job_timers.release_postponed_jobs()


@pytest.fixture
def worker(site):
    return site.job_puppet(3, work={"retries": 1})


def test_each_occurrence_is_a_row_and_times_do_not_drift(site, yard, worker):
    first = yard.jobs.enqueue("work", {"a": 1}, recurrence="freq=daily;interval=3;")
    assert worker.work_off() == ids(first)

    second = pending(yard)
    assert second.postpone_until == first.recurrence_start_time + 72 * HOUR
    assert (second.status_code, second.data, second.series_id) == (10, {"a": 1}, first.series_id)
    assert (second.recurrence_pattern, second.depth) == ("freq=daily;interval=3;", 1)


def test_thirty_missed_occurrences_are_one_catch_up(site, yard, worker):
    yard.jobs.enqueue("work", recurrence="FREQ=HOURLY")
    worker.work_off()
    go_back(site, 30.5)
    assert len(worker.work_off()) == 2
    assert pending(yard).status_code == 10


def test_an_occurrence_that_retries_past_the_next_does_not_overlap_or_end_the_series(
    site, yard, worker
):
    first = yard.jobs.enqueue("work", recurrence="FREQ=HOURLY")
    worker.turn()
    worker.finish(first, failure("no"))
    go_back(site, 2.5)
    assert worker.turn() == ids(first)
    [catch_up] = worker.finish(first, failure("no"))
    assert worker.finish(catch_up) == []
    assert [job.status_code for job in yard.jobs.list()] == [10, 30, 31]


@pytest.mark.parametrize("action", ["cancel", "delete"])
@pytest.mark.parametrize("running", [False, True])
def test_canceling_or_deleting_the_unfinished_occurrence_ends_the_series(
    yard, worker, action, running
):
    job = yard.jobs.enqueue("work", recurrence="FREQ=SECONDLY")
    if running:
        worker.turn()
    getattr(yard.jobs, action)(job)
    worker.work_off()
    assert yard.jobs.list("statecode ne 3") == []


def test_a_series_ends_with_its_rule_and_can_get_another(yard, worker):
    start = datetime.now(UTC).replace(microsecond=0) - HOUR / 2
    job = yard.jobs.enqueue("work", recurrence="FREQ=DAILY", start=start, timezone="Asia/Tokyo")
    assert (job.postpone_until, job.utc_conversion_time_zone_code) == (start + 24 * HOUR, 235)
    changed = yard.jobs.set_recurrence(job, "FREQ=HOURLY;COUNT=2")
    assert (changed.id, changed.postpone_until) == (job.id, start + HOUR)

    yard.jobs.resume(job)
    worker.work_off()
    assert yard.jobs.list("statecode ne 3") == []
    with pytest.raises(InvalidState, match="not the unfinished occurrence"):
        yard.jobs.set_recurrence(job, "FREQ=DAILY")


@pytest.fixture
def nightly(yard):
    start = datetime.now(UTC) + HOUR
    return yard.schedules.set("nightly", "FREQ=DAILY", job="work", data={"v": 1}, start=start)


def test_setting_a_schedule_again_changes_it(yard, nightly):
    again = yard.schedules.set("nightly", "FREQ=DAILY", job="work", data={"v": 2})
    assert (again.next_times, yard.schedules.list()) == (nightly.next_times, [again])
    assert (pending(yard).data, pending(yard).name) == ({"v": 2}, "nightly")

    yard.schedules.set("nightly", "FREQ=DAILY;BYHOUR=2", job="work", timezone="America/Sao_Paulo")
    assert pending(yard).postpone_until.astimezone(UTC).strftime("%H:%M:%S") == "05:00:00"
    assert len(yard.jobs.list()) == 1
    yard.schedules.delete("nightly")
    assert yard.jobs.list() == []
    with pytest.raises(NotFound):
        yard.schedules.pause("nightly")


def test_pausing_skipping_and_running_now(yard, worker, nightly):
    times, schedules = nightly.next_times, yard.schedules
    assert schedules.pause("nightly", times[2]).next_times[0] == times[2]
    assert schedules.pause("nightly").next_times == ()
    assert pending(yard).postpone_until is None
    assert schedules.resume("nightly").next_times == times
    assert schedules.skip_next("nightly").next_times[0] == times[1]

    extra = schedules.run_now("nightly")
    assert worker.turn() == ids(extra)
    with pytest.raises(InvalidState, match="never overlap"):
        schedules.run_now("nightly")
    worker.finish(extra)
    assert pending(yard).postpone_until == times[1]


def test_a_schedule_paused_during_an_occurrence_stays_paused(site, yard, worker):
    yard.schedules.set("often", "FREQ=HOURLY", job="work")
    [running] = worker.turn()
    yard.schedules.pause("often")
    go_back(site, 5.5)
    worker.finish(running)
    go_back(site, 5)
    assert (worker.turn(), yard.schedules.get("often").paused) == ([], True)

    assert yard.schedules.resume("often").next_times[0] > datetime.now(UTC)


def test_a_scheduled_run_is_checked_when_it_is_set(site, yard):
    site.puppet()
    for options, error in (
        ({"flow": "simulate", "target": "nowhere"}, NotFound),
        ({"flow": "simulat", "target": "g"}, NotFound),
        ({"flow": "simulate"}, InvalidInput),
        ({"flow": "simulate", "target": "g", "key": "k"}, InvalidInput),
        ({"job": "work", "target": "g"}, InvalidInput),
        ({}, InvalidInput),
    ):
        with pytest.raises(error):
            yard.schedules.set("s", "FREQ=DAILY", **options)
    assert yard.jobs.list() == []


def test_an_occurrence_past_its_catch_up_is_recorded_as_missed(site, yard):
    start = datetime.now(UTC) + HOUR
    options = {"start": start, "catch_up_within": 600}
    late = yard.schedules.set("late", "FREQ=DAILY", job="echo", **options)
    timely = yard.schedules.set("timely", "FREQ=HOURLY", job="echo", **options)
    go_back(site, 3.1)
    site.job_worker()

    missed = site.wait_job(late.job_id)
    assert (missed.status_code, missed.error_code.name) == (32, "MISSED")
    assert site.wait_job(timely.job_id).status_code == 30
    assert len(yard.schedules.list()) == 2


def test_a_run_that_was_asked_for_outlasts_later_changes(yard, worker, nightly):
    extra = yard.schedules.run_now("nightly")
    yard.schedules.skip_next("nightly")
    yard.schedules.set("nightly", "FREQ=DAILY", job="work")
    assert worker.work_off() == ids(extra)
    assert pending(yard).postpone_until == nightly.next_times[1]


def test_a_pause_that_would_end_or_resume_a_schedule_is_refused(yard, worker):
    yard.schedules.set("thrice", "FREQ=HOURLY;COUNT=3", job="work")
    worker.turn()
    now = datetime.now(UTC)
    for until in (now + 24 * HOUR, now - HOUR, datetime.max.replace(tzinfo=UTC)):
        with pytest.raises(InvalidInput):
            yard.schedules.pause("thrice", until)
    with pytest.raises(InvalidInput, match="postpone_until"):
        yard.jobs.enqueue("work", postpone_until=datetime.max.replace(tzinfo=UTC))
    worker.work_off()
    assert len(yard.schedules.get("thrice").next_times) == 2


def test_a_changed_rule_keeps_its_minutes(yard):
    start = datetime(2027, 1, 1, 9, 30, tzinfo=UTC)
    yard.schedules.set("s", "FREQ=DAILY;BYHOUR=9", job="work", start=start)
    times = yard.schedules.set("s", "FREQ=DAILY;BYHOUR=9,17", job="work").next_times
    assert {(it.hour, it.minute) for it in times} == {(9, 30), (17, 30)}


def test_a_series_keeps_its_key_and_its_parent(site, yard):
    worker, parent = site.job_puppet(work={"auto_delete": True}), yard.jobs.enqueue("parent")
    jobs = yard.inside(parent_id=parent.id).jobs
    jobs.enqueue("work", recurrence="FREQ=HOURLY", key="k")
    worker.work_off()
    assert jobs.enqueue("work", recurrence="FREQ=HOURLY", key="k").status_code == 10
    with pytest.raises(InvalidInput, match="key"):
        jobs.enqueue("work", key="k")
    yard.jobs.cancel(parent, children=True)
    assert yard.jobs.list("statecode ne 3") == []
