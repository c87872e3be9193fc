"""The hot path reads only the rows it needs, however the table looked when it was planned."""

from random import Random

import pytest

from runyard.slots.attempt import Result
from support.site import ids

BACKLOG = [{"flow": "simulate", "target": "g", "key": f"k{n}"} for n in range(3000)]


def rows_read(site):
    """By the two connections that the site's stores are using, from the table and its indexes."""
    site.stores.postgres.fetch("SELECT pg_stat_force_next_flush()")
    site.sql("SELECT pg_stat_force_next_flush()")
    [(count,)] = site.sql(
        "SELECT pg_stat_get_tuples_returned('run'::regclass)"
        " + sum(pg_stat_get_tuples_returned(indexrelid))"
        " FROM pg_index WHERE indrelid = 'run'::regclass"
    )
    return count


def work_one_off(machine):
    [(run_id, attempt)] = machine.running.items()
    attempt.write(b"a line for the log")
    return machine.finish(run_id, Result("succeeded"))


@pytest.mark.parametrize("analyzed", [False, True])
def test_a_turn_planned_on_an_empty_table_does_not_scan_a_full_one(site, yard, analyzed):
    machine = site.puppet()
    site.sql("ALTER TABLE run SET (autovacuum_enabled = off)")
    first = yard.runs.submit_many([{"flow": "simulate", "target": "g"}] * 10)
    if analyzed:
        site.sql("ANALYZE run")
    assert machine.work_off() == ids(*first)
    backlog = yard.runs.submit_many(BACKLOG)
    machine.turn()

    before = rows_read(site)
    assert work_one_off(machine) == ids(backlog[1])
    assert 0 < rows_read(site) - before < 100


def test_an_old_snapshot_does_not_make_turns_read_more(site, yard):
    with site.client().stores.postgres.transaction("REPEATABLE READ") as old:
        old.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0; SELECT 1")
        yard.groups.create("g")
        yard.runs.submit_many(BACKLOG)
        wide = site.puppet("wide", slots=len(BACKLOG))
        while wide.turn():
            pass
        for attempt in wide.running.values():
            attempt.finish(Result("succeeded"))
        wide.turn(wide.running.values())
        while yard.runs.queue("g", limit=1):
            wide.turn()
        wide.running.clear()
        site.submit()
        wide.turn()

        before = rows_read(site)
        work_one_off(wide)
        assert 0 < rows_read(site) - before < 100


def test_kinds_that_wait_for_a_busy_machine_are_not_visited_again(site):
    labels = [f"label{number}" for number in range(50)]
    special, plain = site.puppet("special", labels=labels), site.puppet("plain")
    blocked = [site.submit(requires=[label]) for label in labels]
    special.turn()
    visited = f"{site.settings.namespace}:{{g}}:kinds"
    assert site.stores.redis.client.zcard(visited) == 0

    assert ids(site.submit()) == plain.work_off()
    assert special.work_off() == ids(*blocked)


def test_attended_kinds_are_not_visited_until_another_session_is_idle(site, yard):
    machine = site.puppet("m", slots=2)
    yard.machines.sign_in("m", "bob")
    first, second = (site.submit(mode="attended", run_as="ana") for _ in range(2))
    assert site.stores.redis.client.zcard(f"{site.settings.namespace}:{{g}}:attended") == 0

    yard.machines.sign_in("m", "ana")
    assert machine.work_off() == ids(first, second)


def test_order_holds_among_more_kinds_than_are_read_at_once(site, yard):
    labels = [f"label{number}" for number in range(40)]
    machine, chance = site.puppet(slots=25, labels=labels), Random(1)
    yard.groups.set_maintenance("g", True)
    runs = [site.submit(requires=[chance.choice(labels)]) for _ in range(100)]
    yard.groups.set_maintenance("g", False)
    assert machine.work_off() == ids(*runs)
