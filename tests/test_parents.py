"""Parent flows."""

from datetime import UTC, datetime, timedelta

import orjson
import pytest

from runyard import JobError, NotFound
from runyard.slots.attempt import Result
from support.site import ids
from support.waiting import until


def waiting_for_child(site, job):
    return until(lambda: (now := site.yard.jobs.get(job)).is_waiting_for_event and now)


@pytest.mark.parametrize("pool", ["processes", "threads"])
def test_a_parent_waits_without_a_worker_and_is_replayed(site, yard, gate, pool):
    site.job_worker("--concurrency=1", pool=pool)
    site.agent("m1", "--slots=3")
    parent = yard.jobs.enqueue("family", gate.data)
    until(lambda: len(yard.jobs.list("statuscode eq 30", parent=parent)) == 2)
    held = yard.runs.list(flow="hold")
    until(lambda: yard.jobs.explain(parent).blocker == held[0].id)
    waiting = yard.runs.parent(held[0])
    assert (waiting.id, waiting.operation_type, waiting.status_code) == (parent.id, 10, 10)
    assert (waiting.is_waiting_for_event, waiting.workflow_stage_name) == (True, "Fanning out")
    purge = yard.jobs.bulk_delete(f"parentid eq {parent.id}")
    assert site.wait_job(purge).output == {"deleted": 0}

    gate.open()
    stamp, outputs = site.wait_job(parent).output
    assert outputs == ["opened", "opened", stamp, None]
    assert len(yard.runs.list()) == 3
    assert [job.name for job in yard.jobs.list(parent=parent)] == ["inner"]
    assert site.sql("SELECT count(*) FROM job_step") == [(0,)]


def test_a_new_wait_is_followed_until_the_child_ends(site, yard):
    worker = site.job_puppet(2)
    parent, child = yard.jobs.enqueue_many([{"name": "work"}] * 2)
    worker.turn()
    worker.finish(parent, Result("waiting", orjson.dumps([child.id, None])))
    worker.finish(child)
    site.job_timers.new_waits.append(str(parent.id))
    site.job_timers.follow_new_waits()
    assert worker.turn() == ids(parent)


def test_wait_raises_for_a_failed_child_unless_told_not_to(site, yard):
    site.job_worker()
    site.agent()
    jobs = [yard.jobs.enqueue("unlucky", {"how": how}) for how in ("raised", "caught", "unchecked")]
    raised, caught, unchecked = map(site.wait_job, jobs)
    assert "1 of 1 did not succeed" in raised.friendly_message
    assert "Failing, as asked" in raised.friendly_message
    assert (raised.status_code, caught.output, unchecked.output) == (31, 1, "failed")


def test_canceling_the_parent_cancels_all_that_is_under_it(site, yard, gate):
    site.job_worker()
    site.agent()
    parent = yard.jobs.enqueue("family", gate.data)
    gate.entered()
    until(lambda: len(yard.runs.list()) == 3)
    bystander = site.submit()
    with pytest.raises(NotFound, match="no parent"):
        yard.runs.parent(bystander)

    yard.runs.cancel_parent(yard.runs.list(flow="hold")[0])
    [inner] = yard.jobs.list(name="inner")
    assert [site.wait_job(job).status_code for job in (parent, inner)] == [32, 32]
    assert [site.wait(run).state for run in yard.runs.list()] == ["succeeded", *["canceled"] * 3]
    assert gate.story == ["start 1", "end 1"]


@pytest.mark.parametrize("changed", ["a c", "a"])
def test_changed_code_suspends_a_parent_until_it_is_rolled_back(site, yard, tmp_path, changed):
    site.job_worker()
    machine, code = site.puppet(), tmp_path / "code"
    code.write_text("a b")
    parent = yard.jobs.enqueue("changing", {"code": code})
    waiting_for_child(site, parent)
    code.write_text(changed)
    machine.work_off()

    stuck = until(lambda: (now := yard.jobs.get(parent)).error_code and now)
    assert (stuck.status_code, stuck.error_code) == (10, JobError.REPLAY_MISMATCH)
    assert "call 2 was enqueue(echo)" in yard.jobs.explain(parent).message
    code.write_text("a b")
    yard.jobs.resume(parent)
    assert site.wait_job(parent).status_code == 30
    assert len(yard.jobs.list(parent=parent)) == 2


def test_a_parent_of_1000_runs_outlasts_its_scheduler_being_killed(site, yard):
    def submitted():
        return site.sql("SELECT count(*) FROM run")[0][0]

    site.agent("m1", "--slots=8")
    parent = yard.jobs.enqueue("thousand")
    for _ in range(4):
        before, scheduler = submitted(), site.job_worker(lease_seconds=2)
        until(lambda before=before: submitted() >= min(before + 100, 1000))
        scheduler.kill()
    site.job_worker(lease_seconds=2)

    ended = site.wait_job(parent)
    assert ended.output == sum(range(1000))
    assert ended.attempt > 2
    assert sorted(run.inputs["n"] for run in yard.runs.list(limit=2000)) == list(range(1000))


def test_an_occurrence_of_a_scheduled_run_lasts_until_the_run_ends(site, yard):
    site.scheduler()
    machine = site.puppet()
    arguments = ["--flow=simulate", "--target=g", "-i", "seconds=1", "--timezone=Asia/Tokyo"]
    command = site.start("schedule", "set", "hourly", "--recurrence=FREQ=HOURLY", *arguments)
    assert (command.wait(), command.output.count("JST")) == (0, 5)

    [run] = until(yard.runs.list)
    occurrence = waiting_for_child(site, run.parent_id)
    assert (run.inputs, ids(*yard.jobs.list(name="hourly"))) == ({"seconds": "1"}, ids(occurrence))
    machine.work_off()
    assert site.wait_job(occurrence).status_code == 30
    assert yard.schedules.get("hourly").job_id != occurrence.id


def test_a_child_that_two_parents_share_is_kept_for_both(site, yard):
    child = yard.jobs.enqueue("fleeting", key="shared")
    yard.jobs.postpone(child, datetime.now(UTC) + timedelta(hours=1))
    site.job_worker()
    parents = [yard.jobs.enqueue("borrower") for _ in range(2)]
    until(lambda: all(yard.jobs.get(it).is_waiting_for_event for it in parents))
    yard.jobs.resume(child)
    assert [site.wait_job(it).output for it in parents] == [30, 30]
    assert "move them out" in site.wait_job(yard.jobs.enqueue("nesting")).friendly_message
