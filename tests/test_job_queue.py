"""Enqueueing jobs, and the order in which workers take them."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import NullPool, create_engine

from runyard import InvalidInput, NotFound
from runyard.slots.attempt import Result
from support.proxy import Proxy
from support.site import ids

LATER = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def engine(site):
    url = site.settings.database_url.replace("postgresql:", "postgresql+psycopg:")
    return create_engine(url, poolclass=NullPool)


def test_jobs_start_in_order_and_no_handler_holds_up_another(site, yard):
    names = ["unknown", "a", "capped", "b", "capped", "capped", "a", "b"]
    unknown, *jobs = yard.jobs.enqueue_many({"name": name} for name in names)
    assert [job.sequence for job in jobs] == sorted(job.sequence for job in jobs)
    declared = {"a": {}, "b": {"operation_type": 2}, "capped": {"concurrency": 2}}
    first, second = site.job_puppet(3, **declared), site.job_puppet(9, **declared)

    assert first.started == ids(*jobs[:3])
    assert second.started == ids(jobs[3], *jobs[5:])
    assert yard.jobs.get(jobs[2]).operation_type == 2
    assert [yard.jobs.explain(it).reason for it in (unknown, jobs[4])] == ["no_worker", "capped"]
    assert first.finish(jobs[1]) == ids(jobs[4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": [1]}, "data: must be a dict"),
        ({"data": {"a": "\0"}}, r"data\.a: NUL"),
        ({"dependency_token": "t" * 257}, "dependency_token"),
        ({"postpone_until": datetime(2030, 1, 1)}, "postpone_until"),
        ({"timezone": "UTC"}, "needs a recurrence"),
        ({"recurrence": "FREQ=DAILY", "dependency_token": "t"}, "recurring job cannot"),
        ({"recurrence": "FREQ=SOMETIMES"}, "recurrence"),
        ({"recurrence": "FREQ=DAILY;COUNT=1", "start": LATER.replace(year=2020)}, "past"),
    ],
)
def test_a_bad_job_is_refused_and_nothing_is_stored(yard, options, message):
    with pytest.raises(InvalidInput, match=message):
        yard.jobs.enqueue_many([{"name": "work"}, {"name": "work"} | options])
    assert yard.jobs.list() == []


def test_a_bulk_enqueue_returns_what_it_stored(yard):
    options = [
        {"data": {"large": "x" * 70_000}},
        {"data": {"n": 1}},
        {"data": {"large": "y" * 70_000}},
        {"dependency_token": "t", "key": "k"},
        {"dependency_token": None, "key": "l"},
        {"postpone_until": LATER},
        {"postpone_until": LATER, "data": {"n": [2]}},
        {"recurrence": "FREQ=DAILY"},
        {"recurrence": "FREQ=DAILY"},
    ]
    jobs = yard.jobs.enqueue_many({"name": name} | it for it in options for name in "ab")
    assert jobs == yard.jobs.list()[::-1]


def test_ends_that_share_a_turn_keep_their_own_values(site, yard):
    worker = site.job_puppet(4, work={}, patient={"retries": 1})
    jobs = yard.jobs.enqueue_many({"name": name} for name in ["work", "patient"] * 2)
    worker.turn()
    for attempt in worker.running.values():
        attempt.finish(Result("failed", message=attempt.id))
    worker.turn(worker.running.values())

    ended = [yard.jobs.get(job) for job in jobs]
    assert [job.message for job in ended] == ids(*jobs)
    assert [(job.status_code, job.retry_count) for job in ended] == [(31, 0), (10, 1)] * 2


def test_keys_and_lost_replies_make_no_second_job(site, yard):
    first = yard.jobs.enqueue("work", {"a": 1, "b": 2}, key="k", recurrence="FREQ=DAILY")
    assert yard.jobs.enqueue("work", {"b": 2, "a": 1}, key="k", recurrence="FREQ=DAILY") == first
    with pytest.raises(InvalidInput, match="other data"):
        yard.jobs.enqueue("work", key="k")
    with Proxy(site.settings.database_url) as proxy:
        proxy.lose_reply_to(re.compile(b"enqueue_jobs"))
        second = site.client(database_url=proxy.url).jobs.enqueue("work", dependency_token="t")
    assert ids(*yard.jobs.list()) == ids(second, first)
    assert site.sql("SELECT count(*) FROM series") == [(1,)]


def test_large_data_goes_to_a_blob_that_is_deleted_with_its_job(site, yard):
    small, large = ({"x": "é" * (32_764 + extra)} for extra in (0, 1))
    inline, filed = yard.jobs.enqueue("work", small), yard.jobs.enqueue("big", large)
    assert (inline.data, inline.data_blob_id) == (small, None)
    assert (filed.data, yard.jobs.data(filed)) == (None, large)

    assert yard.jobs.diagnose("in-file-storage") == yard.jobs.diagnose("not_in_file_storage")
    assert [row["name"] for row in yard.jobs.diagnose("names-using-file-storage")] == ["big"]
    [sizes] = yard.jobs.diagnose("size-by-extension")
    assert (sizes["owning_extension_id"], sizes["total_size"]) == (
        filed.owning_extension_id,
        65_538,
    )
    yard.jobs.delete(filed)
    assert site.sql("SELECT count(*) FROM fileattachment") == [(0,)]


def test_counts_and_filters(yard):
    yard.jobs.enqueue_many([{"name": "later", "postpone_until": LATER}] * 2 + [{"name": "now"}])
    by_state = yard.jobs.diagnose("by-state")
    assert [(row["status_code"], row["count"]) for row in by_state] == [(10, 2), (0, 1)]
    assert yard.jobs.diagnose("suspended") + yard.jobs.diagnose("waiting-for-resources") == by_state
    assert yard.jobs.diagnose("workflows") == []
    assert [job.name for job in yard.jobs.list("statuscode eq 0 and name eq 'NOW'")] == ["now"]
    assert len(yard.jobs.list("postponeuntil ne null and _ownerid_value ne null")) == 2
    with pytest.raises(NotFound, match="suspended"):
        yard.jobs.diagnose("suspend")


def test_a_postponed_job_holds_up_its_token_until_its_time(site, yard):
    head = yard.jobs.enqueue("work", dependency_token="t", postpone_until=LATER)
    follower, other = (yard.jobs.enqueue("work", dependency_token=token) for token in "tu")
    worker = site.job_puppet(3)
    assert worker.started == ids(other)
    assert yard.jobs.explain(follower).blocker == head.id
    assert yard.jobs.explain(head).until == LATER

    yard.jobs.update(head, postpone_until=datetime.now(UTC))
    site.job_timers.release_postponed_jobs()
    assert worker.turn() == ids(head)
    assert worker.finish(head) == ids(follower)


def test_a_deleted_job_keeps_its_token_until_its_handler_has_stopped(site, yard):
    head, follower = yard.jobs.enqueue_many([{"name": "work", "dependency_token": "t"}] * 2)
    worker = site.job_puppet(2)
    yard.jobs.delete(head)
    assert (worker.turn(), ids(*yard.jobs.list())) == ([], ids(follower))
    assert worker.source.keep_alive() == {(str(head.id), 1): "canceled"}
    assert worker.finish(head, Result("canceled")) == ids(follower)


def test_tokens_in_callers_transactions(site, yard, engine):
    head, worker = yard.jobs.enqueue("work", dependency_token="t"), site.job_puppet(2)
    with engine.connect() as slow, engine.connect() as undone:
        early = yard.jobs.enqueue("work", dependency_token="t", transaction=slow)
        yard.jobs.enqueue("work", dependency_token="t", transaction=undone)
        worker.finish(head)
        later = yard.jobs.enqueue("work", dependency_token="t")
        slow.commit()
    site.job_timers.relay_tokens()
    assert worker.work_off() == ids(head, early, later)


def test_more_tokens_than_postgres_has_locks(site, yard):
    jobs = yard.jobs.enqueue_many(
        {"name": "work", "dependency_token": f"t{n}"} for n in range(1200)
    )
    site.job_timers.relay_tokens()
    assert site.job_puppet(2000).started == ids(*jobs)


def test_no_token_is_stranded_by_producers_workers_and_cancels_at_once(site, yard):
    def produce(seed):
        for number in range(40):
            job = yard.jobs.enqueue("work", dependency_token=f"t{number % 3}")
            if (number + seed) % 3 == 0:
                yard.jobs.delete(job)

    def work(worker):
        while not all(future.done() for future in producing):
            worker.work_off()

    workers = [site.job_puppet(2) for _ in range(2)]
    with ThreadPoolExecutor(5) as threads:
        producing = [threads.submit(produce, seed) for seed in range(3)]
        list(threads.map(work, workers))
        assert [future.result() for future in producing] == [None] * 3
    workers[0].work_off()
    assert [(row["status_code"], row["count"]) for row in yard.jobs.diagnose("by-state")] == [
        (30, 80)
    ]


def test_an_old_snapshot_does_not_make_claims_read_more(site, yard):
    def entries_read():
        site.stores.postgres.fetch("SELECT pg_stat_force_next_flush()")
        return site.sql("SELECT pg_stat_get_tuples_returned('job_ready'::regclass)")[0][0]

    with site.client().stores.postgres.transaction("REPEATABLE READ", patient=True) as old:
        old.exec_driver_sql("SELECT 1")
        yard.jobs.enqueue_many([{"name": "work"}] * 3000)
        worker = site.job_puppet(2990)
        before, attempt = entries_read(), worker.running.popitem()[1]
        attempt.finish(Result("succeeded"))
        worker.source._rescan_at = float("inf")
        assert len(worker.source.turn([attempt])) == 1
        assert 0 < entries_read() - before < 20

        pid = old.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        doctor = site.start("doctor", "--older-than=0")
        assert doctor.wait() == 1
        assert f"Postgres process {pid} " in doctor.output
