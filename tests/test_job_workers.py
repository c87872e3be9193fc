"""Several schedulers at once, and schedulers that die."""

import re
from datetime import timedelta
from itertools import pairwise

from support.gate import Gate
from support.proxy import Proxy
from support.waiting import is_gone, until


def test_eight_workers_keep_five_tokens_in_order(site, yard, tmp_path):
    for scheduler in [site.job_worker("--concurrency=4") for _ in range(2)]:
        scheduler.said("running")
    for number in range(500):
        data = {"ledger": tmp_path / f"t{number % 5}", "word": str(number)}
        yard.jobs.enqueue("tally", data, dependency_token=f"t{number % 5}")
    until(lambda: not yard.jobs.list("statuscode ne 30", name="tally", limit=1))

    for token in range(5):
        expected = [f"{what} {n}" for n in range(token, 500, 5) for what in ("start", "end")]
        assert (tmp_path / f"t{token}").read_text().splitlines() == expected


def test_two_schedulers_make_one_job_for_each_occurrence_though_one_is_killed(site, yard):
    schedulers = [site.job_worker(lease_seconds=2) for _ in range(2)]
    for scheduler in schedulers:
        scheduler.said("running")
    first = yard.jobs.enqueue("echo", recurrence="FREQ=SECONDLY;INTERVAL=2")
    site.wait_job(first)
    schedulers[0].kill()
    until(lambda: len(yard.jobs.list("statuscode eq 30", name="echo")) >= 4)

    ended = yard.jobs.list("statuscode eq 30", name="echo")[::-1]
    periods = [
        (job.started_on - first.recurrence_start_time) // timedelta(seconds=2) for job in ended
    ]
    assert all(earlier < later for earlier, later in pairwise(periods))
    assert len(yard.jobs.list("statecode ne 3", name="echo")) == 1


def test_a_dead_workers_jobs_are_canceled_suspended_or_run_again(site, yard, gate):
    doomed = site.job_worker(lease_seconds=2)
    canceled, paused, plain = (gate.enqueue(heed=False) for _ in range(3))
    gate.entered(3)
    yard.jobs.cancel(canceled)
    yard.jobs.pause(paused)
    doomed.kill()
    site.job_worker(lease_seconds=2)

    site.job_in(32, canceled)
    site.job_in(10, paused)
    gate.entered(4)
    gate.open()
    assert (site.wait_job(plain).attempt, yard.jobs.get(plain).retry_count) == (2, 0)


def test_a_scheduler_drains_and_a_lost_claim_runs_once(site, yard):
    with Proxy(site.settings.database_url) as proxy:
        gate = Gate(site)
        job = gate.enqueue()
        proxy.lose_reply_to(re.compile(b"take_job_turn"))
        scheduler = site.job_worker(database_url=proxy.url)
        gate.entered()
        scheduler.signal()
        scheduler.said("Signal again")
        left = yard.jobs.enqueue("echo")
        gate.open()
        assert scheduler.wait() == 0
    assert (proxy.replies_lost, gate.story) == (1, ["start 1", "end 1"])
    assert [yard.jobs.get(it).status_code for it in (job, left)] == [30, 0]


def test_jobs_go_on_while_redis_is_down(site, yard):
    with Proxy(site.settings.redis_url) as proxy:
        site.job_worker(redis_url=proxy.url).said("running")
        proxy.cut()
        jobs = site.client(redis_url=proxy.url).jobs
        chain = jobs.enqueue_many([{"name": "echo", "dependency_token": "t"}] * 50)
        assert site.wait_job(chain[-1]).status_code == 30


def test_a_slot_process_reads_and_writes_its_job_without_the_stores(site, yard):
    site.job_worker(pool="processes")
    job = yard.jobs.enqueue("lean", {"text": "x" * 100_000}, recurrence="FREQ=DAILY")
    assert site.wait_job(job).output == [[None, 100_000], False]


def test_a_scheduler_outlasts_a_checkpoint_that_postgres_never_answers(site, yard, gate):
    with Proxy(site.settings.database_url) as proxy:
        scheduler = site.job_worker(pool="processes", database_url=proxy.url, lease_seconds=6)
        scheduler.said("running")
        # Platform jobs are on threads, so one that the outage caught would end the scheduler.
        pending = "statecode <> 3 AND (postponeuntil > now() + '1 hour') IS NOT TRUE"
        until(lambda: not site.sql(f"SELECT 1 FROM asyncoperation WHERE {pending}"))
        job = yard.jobs.enqueue("count", gate.data)
        gate.entered(3)
        proxy.silence()
        until(lambda: is_gone(int(gate.ledger[-1][3])))
        proxy.mend()
        until(lambda: gate.ledger[-1][2] == "2")
        gate.open()
        assert site.wait_job(job).status_code == 30
        scheduler.signal()
        assert scheduler.wait() == 0


def test_the_context_of_an_ended_job_cannot_write_to_the_next(site, yard):
    site.job_worker("--concurrency=1", pool="processes")
    first, second = (site.wait_job(yard.jobs.enqueue("stale")) for _ in range(2))
    assert first.friendly_message == "From job 1"
    assert "an attempt that has ended" in second.friendly_message
