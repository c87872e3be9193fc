"""Handlers, events and bulk deletes on a real scheduler, in both pools."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from sqlalchemy.exc import ProgrammingError

from runyard import InvalidInput, JobError, NotFound
from runyard.flows.loading import load_app
from support.site import HANDLERS, Site, ids
from support.waiting import until


@pytest.fixture(scope="module", params=["processes", "threads"])
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory, pool):
    with Site(stack.urls, tmp_path_factory.mktemp(pool), stop_grace_seconds=0.3) as site:
        site.job_worker(pool=pool).said("running")
        yield site


@pytest.fixture
def do(site):
    return lambda name, data=None: site.wait_job(site.yard.jobs.enqueue(name, data))


@pytest.fixture
def events(site):
    return site.client(app=load_app(HANDLERS)).events


def test_a_job_fills_its_columns(do, yard):
    job = do("echo", {"small": "x", "large": "x" * 5_000_000})
    assert (job.state_code, job.status_code, job.operation_type) == (3, 30, 5)
    assert job.output == {"small": 1, "large": 5_000_000}
    assert (job.friendly_message, yard.jobs.logs(job)) == ("Nearly there.", "echoing\n")
    assert job.created_on <= job.started_on <= job.completed_on <= job.modified_on
    assert job.execution_time_span > 0
    assert job.owner_id == job.owning_user == job.created_by == job.modified_by
    assert (job.depth, job.utc_conversion_time_zone_code) == (1, 92)


def test_errors_retries_and_checkpoints(site, yard, do):
    mended, failed = (yard.jobs.enqueue("flaky", {"failures": n}) for n in (1, 2))
    rejected = do("flaky", {"failures": 1, "reject": True})
    assert (rejected.error_code, rejected.friendly_message) == (JobError.REJECTED, "No: never")
    assert do("flaky").friendly_message == "data.failures: is missing"

    mended, failed = site.wait_job(mended), site.wait_job(failed)
    assert (mended.output, mended.retry_count, mended.message) == ([1, 2], 1, None)
    assert (failed.status_code, failed.friendly_message) == (31, "RuntimeError: not yet")
    assert failed.message.startswith("Traceback")


def test_a_paused_job_goes_on_from_its_checkpoint(site, yard, gate):
    job = yard.jobs.enqueue("count", gate.data)
    gate.entered(3)
    assert yard.jobs.pause(job).status_code == 21
    site.job_in(10, job)
    assert yard.jobs.explain(job).reason == "paused"

    yard.jobs.resume(job)
    until(lambda: gate.ledger[-1][2] == "2")
    yard.jobs.postpone(job, datetime.now(UTC))
    until(lambda: gate.ledger[-1][2] == "3")
    gate.open()
    total = site.wait_job(job).output
    assert [int(line[1]) for line in gate.ledger] == list(range(1, total + 1))


def test_a_job_that_reaches_no_checkpoint_succeeds_despite_a_pause(site, yard, gate):
    job = gate.enqueue()
    gate.entered()
    yard.jobs.pause(job)
    gate.open()
    assert site.wait_job(job).status_code == 30


def test_cancel_and_delete_stop_the_handler(site, yard, gate, pool):
    canceled, deleted = (gate.enqueue(heed=pool == "threads") for _ in range(2))
    gate.entered(2)
    assert yard.jobs.cancel(canceled).status_code == 22
    yard.jobs.delete(deleted)
    assert site.wait_job(canceled).status_code == 32
    until(
        lambda: (
            not site.sql(f"SELECT 1 FROM asyncoperation WHERE asyncoperationid = '{deleted.id}'")
        )
    )


def test_three_deaths_without_progress_fail_a_job(do, pool):
    if pool == "threads":
        pytest.skip("concerns the pool of processes")
    job = do("crash", {"progress": 2})
    assert (job.error_code, job.attempt) == (JobError.WORKER_LOST, 4)


def test_forks_and_signal_handlers_may_call_the_context(do, pool):
    if pool == "threads":
        pytest.skip("concerns the pool of processes")
    assert do("hectic").output == ["last", [0, 0, 0]]
    assert do("echo").attempt == 1


def test_auto_delete_removes_a_success(site, yard):
    job = yard.jobs.enqueue("fleeting")
    with pytest.raises(NotFound, match="auto_delete"):
        site.wait_job(job)


def test_a_flood_of_one_handler_holds_up_no_other_and_a_loop_stops(site, yard, gate, do):
    flood = yard.jobs.enqueue_many([{"name": "capped", "data": gate.data}] * 20_000)
    gate.entered(2)
    assert do("echo").status_code == 30
    yard.jobs.enqueue("again")
    [last] = until(lambda: yard.jobs.list("statuscode eq 31", name="again"))
    assert (last.depth, len(yard.jobs.list(name="again"))) == (8, 8)
    assert "loop" in last.friendly_message
    assert [line[1] for line in gate.ledger] in (ids(*flood[:2]), ids(*flood[1::-1]))

    site.sql("DELETE FROM asyncoperation WHERE handler = 'capped'")
    gate.open()


def test_an_event_runs_its_steps(site, yard, events):
    invoice = uuid4()
    [job] = events.publish("Create", "invoice", {"amount": 5}, regarding=invoice)
    assert (job.operation_type, job.message_name, job.primary_entity_type) == (
        1,
        "Create",
        "invoice",
    )
    assert (job.name, job.regarding_object_id, job.depth) == ("notify", invoice, 1)
    assert site.sql("SELECT id FROM handler WHERE name = 'notify'") == [(job.owning_extension_id,)]
    assert site.wait_job(job).output == [{"amount": 5}, 1, str(invoice)]
    [audited] = yard.jobs.list("depth eq 2", name="echo")

    with pytest.raises(ValueError, match="negative"):
        events.publish("Create", "invoice", {"amount": -1})
    with pytest.raises(ProgrammingError, match="no_such_table"):
        events.publish("Create", "invoice", {"amount": 0})
    assert ids(*yard.jobs.list("depth eq 2", name="echo")) == ids(audited)
    assert events.publish("Delete", "invoice") == []
    with pytest.raises(InvalidInput, match="app="):
        yard.events.publish("Create", "invoice")


def test_steps_that_trigger_themselves_stop_at_depth_eight(yard, events):
    events.publish("Update", "invoice")
    [last] = until(lambda: yard.jobs.list("statuscode eq 31", name="touch"))
    assert last.depth == 8


def test_the_platform_jobs_do_their_work_and_recur(yard):
    def ended():
        jobs = yard.jobs.list("startswith(handler, 'runyard.') and statuscode eq 30")
        return len(jobs) >= 4 and {job.operation_type: job.output for job in jobs}

    outputs = until(ended)
    assert outputs[16].keys() == {"runs", "jobs"}
    assert outputs[18]["bytes"] >= outputs[18]["tables"]["asyncoperation"] > 0
    assert "dead_rows" in outputs[19]["run"]
    assert outputs[31]["exceeded"] is False
    assert len(yard.jobs.list("startswith(handler, 'runyard.') and statuscode eq 10")) == 4


def test_bulk_delete_takes_unfinished_jobs_only_by_state_or_id(site, yard, do):
    def purge(filter):
        return site.wait_job(yard.jobs.bulk_delete(filter)).output["deleted"]

    done = [do("tally", {"ledger": site.folder / "x", "word": "x" * 70_000}) for _ in range(2)]
    later = {"name": "tally", "postpone_until": datetime.now(UTC) + timedelta(days=1)}
    waiting = yard.jobs.enqueue_many([later] * 1200)

    assert purge("name eq 'tally' and statuscode ne 31") == len(done)
    assert not site.sql(f"SELECT 1 FROM fileattachment WHERE objectid = '{done[0].id}'")
    assert purge(f"asyncoperationid eq {waiting[0].id} or name eq 'tally'") == 1
    assert purge("name eq 'tally' and statecode eq 1") == 1199
    assert purge("operationtype eq 13 and statecode ge 0") == 3
    with pytest.raises(InvalidInput, match="statuscode"):
        yard.jobs.bulk_delete("statuscod eq 30")


def test_bulk_delete_of_runs_can_recur(site, yard):
    machine = site.puppet()
    done = site.submit()
    machine.turn()
    machine.running[str(done.id)].write(b"a log")
    machine.work_off()
    queued = site.submit()

    first = yard.jobs.bulk_delete("flow eq 'simulate'", table="runs", recurrence="FREQ=DAILY")
    assert site.wait_job(first).output == {"deleted": 1}
    assert ids(*yard.runs.list()) == ids(queued)
    assert not site.sql(f"SELECT 1 FROM log WHERE id = '{done.id}'")
    [following] = yard.jobs.list(f"seriesid eq {first.series_id} and statecode eq 1")
    assert following.data == first.data
