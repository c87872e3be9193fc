"""Batches, and retrying by hand."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from runyard import InvalidInput, InvalidState, NotFound
from runyard.slots.attempt import Result, failure
from support.site import ids

ENDS = {
    "good": Result("succeeded"),
    "broke": failure("It broke."),
    "refused": failure("No such account.", "refused", "Unknown"),
    "slow": failure("Too slow.", code="RunTimeout"),
    "lost": failure("Gone.", "lost", "MachineLost"),
    "stopped": Result("canceled"),
}


@pytest.fixture
def agent(site):
    return site.puppet(timeout=60)


@pytest.fixture
def night(site, agent):
    runs = {
        key: site.submit(inputs={"n": 1, "to": key}, key=key, batch="jan", run_as="Ana")
        for key in ENDS
    }
    agent.turn()
    for key, result in ENDS.items():
        agent.finish(runs[key], result)
    return runs


def counts(batch):
    return {name: it for name, it in batch if isinstance(it, int) and it}


def test_retrying_a_batch_leaves_out_what_may_have_done_its_work(yard, agent, night):
    assert counts(yard.batches.wait("jan", 0)) == {
        "total": 6,
        "succeeded": 1,
        "failed": 4,
        "canceled": 1,
    }
    with ThreadPoolExecutor() as threads:
        at_once = threads.map(lambda _: yard.batches.retry("jan"), range(4))
    new = [run for runs in at_once for run in runs]
    assert [run.key for run in new] == ["broke", "refused"]
    assert not yard.batches.get("jan").done
    with pytest.raises(TimeoutError):
        yard.batches.wait("jan", 0)
    assert agent.work_off()[6:] == ids(*new)
    assert counts(yard.batches.get("jan")) == {
        "total": 6,
        "succeeded": 3,
        "failed": 2,
        "canceled": 1,
        "retried": 2,
    }

    rest = yard.batches.retry("jan", include_unknown=True, include_canceled=True)
    assert [(run.key, run.timeout) for run in rest] == [
        ("slow", None),
        ("lost", None),
        ("stopped", None),
    ]
    assert yard.batches.cancel("jan").canceled == 3
    assert [batch.name for batch in yard.batches.list()] == ["jan"]
    with pytest.raises(NotFound, match="Did you mean 'jan'"):
        yard.batches.retry("Jan")


def test_canceling_a_batch_ends_the_queued_and_tells_the_running_once(site, yard, agent):
    running, queued = (site.submit(batch="b") for _ in range(2))
    agent.turn()
    for _ in range(2):
        batch = yard.batches.cancel("b")
    assert (batch.running, batch.canceled) == (1, 1)
    assert yard.runs.get(running).stop_reason == "canceled"
    for run, *events in [(running, "assigned", "canceled"), (queued, "canceled", "ended")]:
        assert [it.event for it in yard.runs.history(run)] == ["queued", *events]
        assert [it.action for it in yard.access.audit(subject=run.id)] == ["canceled"]


def test_a_retry_takes_over_the_key_with_corrected_inputs(site, yard, night):
    with pytest.raises(InvalidInput):
        yard.runs.retry(night["refused"], {"n": float("nan")})
    assert yard.runs.get(night["refused"]).key == "refused"

    new = yard.runs.retry(night["refused"], {"n": 2})
    old = yard.runs.get(night["refused"])
    assert new == yard.runs.get(new) == site.submit(inputs={"n": 2, "to": "refused"}, key="refused")
    assert (new.retry_of, new.run_as, new.batch) == (old.id, "Ana", "jan")
    assert (old.retried_as, old.key, old.state) == (new.id, None, "failed")
    assert yard.runs.history(old)[-1].detail == f"as run {new.id}"


def test_one_run_that_cannot_be_retried_says_why_and_a_selection_leaves_it_out(yard, night):
    assert [run.key for run in yard.runs.retry(list(night.values()))] == [
        "broke",
        "refused",
        "stopped",
    ]
    for key, why in (("good", "succeeded"), ("broke", "it has been"), ("slow", "may have done")):
        with pytest.raises(InvalidState, match=why):
            yard.runs.retry(night[key])


def test_a_lost_run_that_proves_to_have_succeeded_is_never_retried(site, yard, agent):
    run = site.submit(batch="b")
    agent.turn()
    agent.source.leave()
    agent.finish(run)
    assert yard.batches.retry("b", include_unknown=True) == []
    with pytest.raises(InvalidState, match="since reported that it succeeded"):
        yard.runs.retry(run, include_unknown=True)
