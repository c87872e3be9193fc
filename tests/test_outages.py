"""Nothing is lost and nothing starts twice, whatever happens to the stores."""

import re
from collections import Counter
from types import SimpleNamespace

import pytest
import redis

from runyard.slots.attempt import Attempt
from runyard.slots.lease import Lease
from runyard.slots.loop import SlotLoop
from runyard.slots.threads import Threads
from support.gate import Gate
from support.proxy import Proxy
from support.site import Site, ids
from support.waiting import is_gone, until


@pytest.fixture
def postgres_proxy(site):
    with Proxy(site.settings.database_url) as proxy:
        yield proxy


@pytest.fixture
def redis_proxy(site):
    with Proxy(site.settings.redis_url) as proxy:
        yield proxy


def count(site, state):
    return len(site.yard.runs.list(state=state, limit=1000))


def restart(server):
    server.stop()
    server.start()


def busy_site(site):
    """Two agents, a scheduler, and 200 runs that each note their start."""
    site.scheduler()
    agents = [site.agent(name, "--slots=2", wait=False) for name in ("m1", "m2")]
    for agent in agents:
        agent.said("Serving")
    inputs = {"ledger": site.folder / "ledger", "seconds": 0.05}
    runs = site.yard.runs.submit_many([{"flow": "tally", "target": "g", "inputs": inputs}] * 200)
    return agents, runs


def assert_each_ran_once_and_both_agents_still_work(site, agents, runs):
    until(lambda: count(site, "succeeded") == len(runs))
    assert Counter((site.folder / "ledger").read_text().split()) == Counter(ids(*runs))
    gate = Gate(site)
    for _ in range(4):
        gate.submit()
    gate.entered(4)
    assert [agent.process.poll() for agent in agents] == [None, None]


def test_redis_restarts_three_times_under_200_runs(own_stack, tmp_path):
    with Site(own_stack.urls, tmp_path) as site:
        agents, runs = busy_site(site)
        with redis.Redis.from_url(own_stack.redis.url) as client:
            client.save()  # The first two restarts come back with this, which is out of date.
        for done in (20, 60, 100):
            until(lambda done=done: count(site, "succeeded") >= done)
            if done == 100:
                (tmp_path / "stack/redis/dump.rdb").unlink()
            restart(own_stack.redis)
        assert_each_ran_once_and_both_agents_still_work(site, agents, runs)


def test_postgres_restarts_and_crashes_under_200_runs(own_stack, tmp_path):
    with Site(own_stack.urls, tmp_path) as site:
        agents, runs = busy_site(site)
        until(lambda: count(site, "succeeded") >= 20)
        restart(own_stack.postgres)
        until(lambda: count(site, "succeeded") >= 100)
        own_stack.postgres.tree.kill()
        restart(own_stack.postgres)
        assert_each_ran_once_and_both_agents_still_work(site, agents, runs)


def test_with_redis_down_changes_succeed_and_take_their_place_later(site, yard, redis_proxy):
    machine = site.puppet()
    busy, first, dropped, moved = (site.submit() for _ in range(4))
    machine.turn()
    redis_proxy.cut()
    cut_off = site.client(redis_url=redis_proxy.url)
    late = cut_off.runs.submit("simulate", target="g")
    high = cut_off.runs.submit("simulate", target="g", priority="high")
    cut_off.runs.move_to_top(moved)
    cut_off.runs.cancel(dropped)
    last = site.submit()
    assert yard.runs.explain(late).reason == "entering"

    site.scheduler()
    until(lambda: not site.sql("SELECT 1 FROM outbox"))
    assert machine.work_off() == ids(busy, moved, high, first, late, last)


def test_a_flushed_queue_is_rebuilt_with_its_order_and_moves(site, yard):
    machine = site.puppet()
    busy, *runs = yard.runs.submit_many([{"flow": "simulate", "target": "g"}] * 2500)
    machine.turn()
    yard.runs.set_priority(runs[2000], "high")
    yard.runs.move_to_top(runs[-1])
    site.forget_redis()
    site.timers.tick_queues()
    site.timers.rebuild_queues()

    assert machine.turn() == []
    assert yard.runs.explain(runs[-2]).position == 2499
    for _ in range(3):
        machine.finish(machine.started[-1])
    assert machine.started == ids(busy, runs[-1], runs[2000], runs[0])


def test_capacity_holds_whatever_redis_says(site, yard, redis_proxy):
    machine = site.puppet(slots=2)
    redis_proxy.cut()
    site.client(redis_url=redis_proxy.url).machines.sign_in("m1", "ana")
    first, _ = site.submit(), site.submit()
    assert machine.turn() + machine.turn() == ids(first)

    site.stores.redis.client.hdel(f"{site.settings.namespace}:{{g}}:loads", "m1")
    site.stores.redis.client.sadd(
        f"{site.settings.namespace}:{{g}}:offers:{machine.lease.worker_id}", "m1"
    )
    assert machine.turn() + machine.turn() == []


def test_the_sweep_mends_what_nothing_reported(site, yard):
    yard.groups.create("g")
    vanished, demoted, kept = site.submit(), site.submit(priority="high"), site.submit()
    site.sql(f"DELETE FROM run WHERE id = '{vanished.id}'")
    site.sql(f"UPDATE run SET priority = 'normal', version = 2 WHERE id = '{demoted.id}'")
    for timer in (site.timers.sweep_queues, site.timers.tick_queues, site.timers.rebuild_queues):
        timer()
    assert [yard.runs.explain(run).position for run in (demoted, kept)] == [1, 2]


def test_a_start_whose_reply_was_lost_runs_once(site, gate, postgres_proxy):
    site.agent(database_url=postgres_proxy.url)
    postgres_proxy.lose_reply_to(re.compile(b"take_turn"))
    gate.open()
    assert site.wait(gate.submit()).state == "succeeded"
    assert (postgres_proxy.replies_lost, gate.story) == (1, ["start 1", "end 1"])


def test_a_claim_whose_reply_was_lost_keeps_its_place(site, gate, redis_proxy):
    site.agent(redis_url=redis_proxy.url)
    runs = [gate.submit() for _ in range(3)]
    gate.entered()
    redis_proxy.lose_reply_to(re.compile(rb'"done":\{"m1"'))
    gate.open()
    site.wait(runs[-1])
    assert redis_proxy.replies_lost == 1
    assert [line[1] for line in gate.ledger[::2]] == ids(*runs)


def test_with_the_subscription_down_runs_still_start_and_stop(site, yard, gate, redis_proxy):
    redis_proxy.block(re.compile(b"SUBSCRIBE"))
    site.agent(redis_url=redis_proxy.url)
    run = gate.submit()
    gate.entered()
    yard.runs.cancel(run)
    assert site.wait(run).state == "canceled"


def test_an_agent_cut_off_from_postgres_stops_only_what_may_be_retried(site, yard, postgres_proxy):
    site.scheduler(lease_seconds=3)
    cut_off = {"database_url": postgres_proxy.url, "lease_seconds": 3}
    site.agent("m1", "--slots=2", pool="processes", **cut_off)
    once, again = Gate(site), Gate(site)
    paying, reading = once.submit(run_as="ana"), again.submit("hold_again", heed=False)
    paying_pid, reading_pid = once.entered(), again.entered()
    postgres_proxy.cut()
    until(lambda: yard.runs.get(paying).error_code == "MachineLost")
    assert is_gone(reading_pid)
    assert not is_gone(paying_pid)

    postgres_proxy.mend()
    again.entered(2)
    assert site.sql(f"SELECT retries_used FROM run WHERE id = '{reading.id}'") == [(0,)]
    again.open()
    site.wait(reading)
    assert yard.runs.explain(site.submit(run_as="ana")).reason == "session_open"
    once.open()
    assert until(lambda: yard.runs.get(paying).late_result).output == "opened"


def test_an_agent_exits_if_a_retryable_thread_outlasts_its_lease(site, gate, postgres_proxy):
    agent = site.agent(database_url=postgres_proxy.url, lease_seconds=3)
    gate.submit("hold_again", heed=False)
    gate.entered()
    postgres_proxy.cut()
    assert agent.wait() == 1
    assert "the lease cannot be renewed" in agent.output


def test_an_agent_gives_up_connections_that_have_gone_silent(site, gate, postgres_proxy):
    site.agent(database_url=postgres_proxy.url, lease_seconds=6)
    run = gate.submit()
    gate.entered()
    postgres_proxy.silence()
    postgres_proxy.mend()
    gate.open()
    assert site.wait(run).state == "succeeded"


def test_a_start_that_arrives_after_the_lease_is_not_executed():
    late, lease = Attempt("id", 1, "pay", "{}", "m1"), Lease(0)
    turns, executed = iter([[late], []]), []
    source = SimpleNamespace(turn=lambda _: next(turns), drain=lambda: None, patience=45)
    loop = SlotLoop(source, executed.append, lambda _: None, Threads(), lease)
    source.settled = iter([False, True]).__next__
    loop.drain()
    loop.start()
    assert loop.drained.wait(45)
    assert (executed, late.result.outcome) == ([], "released")
