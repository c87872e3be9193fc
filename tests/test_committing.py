"""Redis hears of new work while Postgres is still inserting or committing it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from psycopg.errors import CheckViolation

from runyard import NotFound, Unavailable
from runyard.queues.queue import Queue
from support.site import ids
from support.waiting import PATIENCE, until

_BRAKED = "SELECT 1 FROM pg_locks WHERE relation = 'brake'::regclass AND NOT granted"


@pytest.fixture
def start():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def at_each(stage, site, table, statement):
    timing = {"insert": "IMMEDIATE", "commit": "DEFERRED"}[stage]
    site.sql(f"""
        CREATE FUNCTION at_each() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
        AS $$ BEGIN {statement}; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER at_each AFTER INSERT ON {table} INITIALLY {timing}
        FOR EACH ROW EXECUTE FUNCTION at_each()""")


@contextmanager
def slow_commits(site, table, stage="commit"):
    """Yields a way to wait until the commit, and this many others behind it, are held up."""
    site.sql("CREATE TABLE brake ()")
    at_each(stage, site, table, "LOCK brake")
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


@pytest.mark.parametrize(("stage", "key"), [("insert", None), ("commit", "k")])
def test_a_run_starts_and_its_submit_returns_only_after_the_commit(site, start, stage, key):
    machine = site.puppet()
    with slow_commits(site, "run", stage) as held_up:
        submit = start(site.submit, key=key)
        offered = until(lambda: known_to_redis(site))
        turn = start(machine.turn)
        held_up(1)
        assert not submit.done()
    assert turn.result(PATIENCE) == ids(submit.result(PATIENCE)) == offered


@pytest.mark.parametrize(
    "rows",
    [[{"key": "k"}], [{}] * 1001, [{"inputs": {"text": "x" * 2**20}}]],
    ids=["keyed", "many", "large"],
)
def test_no_agent_waits_for_an_insert_that_may_last(site, yard, start, rows):
    machine = site.puppet(slots=2)
    rows = [{"flow": "simulate", "target": "g", "priority": "high"} | row for row in rows]
    earlier = site.submit()
    with slow_commits(site, "run", "insert"):
        submit = start(yard.runs.submit_many, rows)
        until(lambda: site.sql(_BRAKED))
        assert machine.turn() == ids(earlier)
    assert ids(submit.result(PATIENCE)[0]) == machine.turn()


def test_an_insert_that_is_refused_after_redis_was_told_leaves_no_run_there(site, yard):
    yard.groups.create("g")
    at_each("insert", site, "run", "RAISE check_violation")
    with pytest.raises(CheckViolation):
        site.submit()
    site.timers.tick_queues()
    site.timers.rebuild_queues()
    assert known_to_redis(site) == []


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


@pytest.mark.parametrize(("stage", "token"), [("insert", None), ("commit", "t")])
def test_a_worker_that_is_woken_before_the_commit_gets_the_job(site, yard, start, stage, token):
    source = site.job_puppet().source
    wake_ups = site.stores.redis.listen(source.channel)
    next(wake_ups)
    with slow_commits(site, "asyncoperation", stage) as held_up:
        enqueue = start(yard.jobs.enqueue, "work", dependency_token=token)
        source.hear(next(wake_ups))
        turn = start(source.turn, [])
        held_up(1)
    assert ids(*turn.result(PATIENCE)) == ids(enqueue.result(PATIENCE))


@pytest.mark.parametrize(("stage", "failures"), [("insert", 1), ("commit", 1), ("commit", 3)])
def test_a_submit_that_fails_leaves_redis_as_postgres_is(site, yard, stage, failures):
    machine = site.puppet()
    busy, before = site.submit(), site.submit()
    machine.turn()
    site.sql("CREATE SEQUENCE commits")
    crash = f"PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval('commits') <= {failures}"
    at_each(stage, site, "run", crash)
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


def test_a_rank_that_is_given_again_is_not_taken_for_delivered(site, yard):
    yard.groups.create("g")
    site.submit()
    site.sql("TRUNCATE outbox RESTART IDENTITY; ALTER TABLE run ALTER rank RESTART")
    assert yard.runs.explain(site.submit()).position == 2
    assert len(known_to_redis(site)) == 2
