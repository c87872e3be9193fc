"""An idle agent starts an offer straight from its wake-up, and tells Redis afterwards."""

from contextlib import closing

import pytest

from runyard.queues.index import Index
from runyard_worker import claims
from support.site import ids


@pytest.fixture
def machine(site, monkeypatch):
    monkeypatch.setattr(claims, "_OFFER_SECONDS", 3600)
    return site.puppet()


@pytest.fixture
def wake_ups(site, machine):
    with closing(site.stores.redis.listen(machine.source.channel)) as messages:
        assert next(messages) == ""
        yield messages


def test_a_start_from_a_wake_up_needs_no_turn_in_redis(site, machine, wake_ups, monkeypatch):
    first, second = site.submit(), site.submit()
    machine.source.hear(next(wake_ups))
    with monkeypatch.context() as unreachable:
        unreachable.delattr(Index, "run")
        assert machine.turn() == ids(first)
    assert machine.turn() == []
    assert machine.work_off() == ids(first, second)


def test_its_end_may_reach_redis_together_with_its_start(site, machine, wake_ups):
    first, second = site.submit(), site.submit()
    machine.source.hear(next(wake_ups))
    machine.turn()
    assert machine.finish(first) == ids(second)


def test_a_wake_up_for_what_was_collected_is_ignored(site, machine, wake_ups):
    first = site.submit()
    assert machine.turn() == ids(first)
    machine.finish(first)
    second = site.submit()
    machine.source.hear(next(wake_ups))
    assert machine.turn() == ids(second)


@pytest.mark.parametrize("change", ["cancel", "maintenance"])
def test_an_offer_that_was_voided_on_its_way_does_not_start(site, yard, machine, wake_ups, change):
    run = site.submit()
    machine.source.hear(next(wake_ups))
    yard.runs.cancel(run) if change == "cancel" else yard.groups.set_maintenance("g", True)
    assert machine.turn() == []

    later = site.submit()
    yard.groups.set_maintenance("g", False)
    machine.turn()
    assert machine.work_off() == (ids(later) if change == "cancel" else ids(run, later))


def test_a_start_that_redis_took_back_unawares_keeps_its_slot(site, yard, machine, wake_ups):
    first = site.submit()
    machine.source.hear(next(wake_ups))
    assert machine.turn() == ids(first)
    for on in (True, False):
        yard.groups.set_maintenance("g", on)
        second = site.submit(priority="high", key="second")
    assert machine.turn() + machine.turn() == []
    assert machine.work_off() == ids(first, second)


def test_a_run_may_end_while_it_is_on_offer_again(site, yard, monkeypatch):
    monkeypatch.setattr(claims, "_OFFER_SECONDS", 3600)
    machine = site.puppet(slots=2)
    with closing(site.stores.redis.listen(machine.source.channel)) as wake_ups:
        next(wake_ups)
        first = site.submit()
        machine.source.hear(next(wake_ups))
    assert machine.turn() == ids(first)
    yard.groups.set_maintenance("g", True)
    assert machine.turn() == []
    yard.groups.set_maintenance("g", False)

    assert machine.finish(first) == []
    second = site.submit()
    assert machine.turn() == ids(second)
