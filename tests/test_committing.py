"""Redis hears of new work while Postgres is still committing it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from runyard import NotFound, Unavailable
from runyard.queues.queue import Queue
from support.site import ids
from support.waiting import PATIENCE, until


@pytest.fixture
def start():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def at_each_commit(site, table, statement):
    site.sql(f"""
        CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
        AS $$ BEGIN {statement}; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON {table} INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION at_commit()""")


@contextmanager
def slow_commits(site, table):
    """Yields a way to wait until the commit, and this many others behind it, are held up."""
    site.sql("CREATE TABLE brake ()")
    at_each_commit(site, table, "LOCK brake")
    with site.stores.postgres.transaction(patient=True) as brake:
        brake.exec_driver_sql(f"LOCK {site.settings.namespace}.brake")
        pid = brake.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        behind = f"""
            SELECT count(*) FROM pg_stat_activity AS commit, pg_stat_activity AS other
            WHERE {pid} = ANY (pg_blocking_pids(commit.pid))
                AND commit.pid = ANY (pg_blocking_pids(other.pid))"""
        yield lambda others: until(lambda: site.sql(behind) == [(others,)])


def known_to_redis(site):
    return site.stores.redis.client.hkeys(f"{site.settings.namespace}:{{g}}:versions")


def test_a_run_starts_and_its_submit_returns_only_after_the_commit(site, start):
    machine = site.puppet()
    with slow_commits(site, "run") as held_up:
        submit = start(site.submit)
        offered = until(lambda: known_to_redis(site))
        turn = start(machine.turn)
        held_up(1)
        assert not submit.done()
    assert turn.result(PATIENCE) == ids(submit.result(PATIENCE)) == offered


def test_the_sweep_does_not_take_a_run_that_is_being_committed_for_a_lost_one(site, yard, start):
    yard.groups.create("g")
    with slow_commits(site, "run") as held_up:
        submit = start(site.submit)
        until(lambda: known_to_redis(site))
        sweep = start(Queue(site.stores, "g").compare_page, None)
        held_up(1)
    sweep.result(PATIENCE)
    assert yard.runs.explain(submit.result(PATIENCE)).position == 1


def test_a_rebuild_does_not_miss_a_run_that_is_being_committed(site, yard, start):
    yard.groups.create("g")
    with slow_commits(site, "run") as held_up:
        submit = start(site.submit)
        until(lambda: known_to_redis(site))
        site.sql("ALTER FUNCTION await_submits_to RESET lock_timeout")
        rebuild = start(Queue(site.stores, "g").renew)
        held_up(1)
    rebuild.result(PATIENCE)
    assert yard.runs.explain(submit.result(PATIENCE)).position == 1


def test_a_rebuild_leaves_a_submit_that_is_stuck_to_the_relay(site, yard, start):
    yard.groups.create("g")
    with slow_commits(site, "run"):
        submit = start(site.submit)
        until(lambda: known_to_redis(site))
        Queue(site.stores, "g").renew()
    run = submit.result(PATIENCE)
    site.timers.relay_outbox()
    assert yard.runs.explain(run).position == 1


def test_a_run_with_no_candidate_fails_even_if_it_is_judged_during_its_commit(site, yard, start):
    site.puppet(slots=2)
    yard.groups.update("g", extended=False)
    rows = [{"flow": "simulate", "target": "g", "run_as": it} for it in ("ana", "ana", "bob")]
    with slow_commits(site, "run") as held_up:
        submit = start(yard.runs.submit_many, rows)
        until(lambda: known_to_redis(site))
        tick = start(site.timers.tick_queues)
        held_up(1)
    tick.result(PATIENCE)
    assert yard.runs.get(submit.result(PATIENCE)[1]).error_code == "NoCandidateMachine"


def test_a_worker_that_is_woken_during_the_commit_gets_the_job(site, yard, start):
    source = site.job_puppet().source
    wake_ups = site.stores.redis.listen(source.channel)
    next(wake_ups)
    with slow_commits(site, "asyncoperation") as held_up:
        enqueue = start(yard.jobs.enqueue, "work")
        source.hear(next(wake_ups))
        turn = start(source.turn, [])
        held_up(1)
    assert ids(*turn.result(PATIENCE)) == ids(enqueue.result(PATIENCE))


@pytest.mark.parametrize("failures", [1, 3])
def test_a_commit_that_fails_leaves_redis_as_postgres_is(site, yard, failures):
    machine = site.puppet()
    busy, before = site.submit(), site.submit()
    machine.turn()
    site.sql("CREATE SEQUENCE commits")
    crash = f"PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval('commits') <= {failures}"
    at_each_commit(site, "run", crash)
    try:
        stored = [site.submit()]
    except Unavailable as error:
        stored = []
        with pytest.raises(NotFound):
            yard.runs.get(error.ids[0])
    assert len(stored) == (failures == 1)

    with pytest.raises(Unavailable, match="waiting to be rebuilt"):
        yard.runs.explain(before)
    site.timers.tick_queues()
    site.timers.rebuild_queues()
    queue = site.stores.redis.client.zrange(
        f"{site.settings.namespace}:{{g}}:queue", 0, -1, withscores=True
    )
    assert queue == site.sql("SELECT id::text, place FROM run WHERE state = 'queued' ORDER BY 2")
    assert machine.work_off() == ids(busy, before, *stored)


def test_the_sweep_mends_a_place_that_has_the_same_version(site, yard):
    yard.groups.create("g")
    again, other = site.submit(), site.submit()
    site.sql(f"UPDATE run SET rank = DEFAULT WHERE id = '{again.id}'")
    site.timers.sweep_queues()
    assert site.puppet().work_off() == ids(other, again)


def test_a_rebuild_does_not_wait_for_submits_to_other_groups(site, yard, start):
    yard.groups.create("g")
    site.sql("ALTER FUNCTION await_submits_to RESET lock_timeout")
    with slow_commits(site, "run"):
        start(site.submit)
        until(lambda: known_to_redis(site))
        start(yard.groups.create, "h").result(PATIENCE)
        assert yard.runs.list() == []


def test_an_outbox_id_that_is_used_again_is_not_taken_for_delivered(site, yard):
    yard.groups.create("g")
    site.submit()
    site.sql("TRUNCATE outbox RESTART IDENTITY")
    assert yard.runs.explain(site.submit()).position == 2
