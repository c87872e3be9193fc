"""The state machine of a job: every pair of status and action, and random sequences of them."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from runyard import InvalidInput, InvalidState, NotFound
from runyard.jobs.endings import ending_of
from runyard.slots.attempt import Result, failure
from support.site import ids

LATER = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
# By status: what cancel, pause, resume and postpone lead to. None is a refusal.
TABLE = {
    0: (32, None, None, 10),
    10: (32, None, 0, None),
    20: (22, 21, None, 21),
    21: (22, 21, None, 21),
    22: (22, None, None, None),
    30: (None,) * 4,
    31: (None,) * 4,
    32: (None,) * 4,
}
ACTIONS = ("cancel", "pause", "resume", "postpone")
UPDATES = {
    "cancel": {"state_code": 3, "status_code": 32},
    "pause": {"StateCode": 1, "StatusCode": 10},
    "resume": {"statecode": 0},
    "postpone": {"postpone_until": LATER},
}


def act(yard, action, job):
    return getattr(yard.jobs, action)(job, *[LATER] * (action == "postpone"))


def job_with(site, status):
    jobs, worker = site.yard.jobs, site.job_puppet()
    job = jobs.enqueue("work", postpone_until=LATER if status == 10 else None)
    if status >= 20:
        worker.turn()
    if status in (21, 22, 32):
        jobs.pause(job) if status == 21 else jobs.cancel(job)
    if status >= 30:
        worker.finish(job, failure("no") if status == 31 else None)
    assert jobs.get(job).status_code == status
    return job, worker


@pytest.mark.parametrize("status", TABLE)
def test_every_action_and_update_in_every_status(site, yard, status):
    for action, expected in zip(ACTIONS, TABLE[status], strict=True):
        for by_update in (False, True):
            job, worker = job_with(site, status)

            def do(job=job, action=action, by_update=by_update):
                return (
                    yard.jobs.update(job, **UPDATES[action])
                    if by_update
                    else act(yard, action, job)
                )

            moves_time = by_update and (status, action) == (10, "postpone")
            if expected is None and not moves_time:
                with pytest.raises(InvalidState, match=f"Cannot {action} a job that is .*allows"):
                    do()
                assert yard.jobs.get(job).status_code == status
            else:
                after = do()
                assert after.status_code == (10 if moves_time else expected)
                assert after.state_code == after.status_code // 10
                assert after.postpone_until == (LATER if action == "postpone" else None)
            yard.jobs.delete(job)
            with pytest.raises(NotFound):
                yard.jobs.get(job)
            worker.source.leave()
            assert site.sql("SELECT count(*) FROM asyncoperation") == [(0,)]


def test_only_three_columns_can_be_updated(site, yard):
    job, _ = job_with(site, 20)
    for column in ("data", "name", "DependencyToken"):
        with pytest.raises(InvalidInput, match="only state_code"):
            yard.jobs.update(job, **{column: "x"})
    with pytest.raises(InvalidInput, match="does not belong"):
        yard.jobs.update(job, state_code=3, status_code=10)
    with pytest.raises(InvalidState, match="Only a worker"):
        yard.jobs.update(job, status_code=30)
    with pytest.raises(InvalidInput, match="until"):
        yard.jobs.postpone(job, datetime(2030, 1, 1))


def test_platform_jobs_can_only_be_deleted_and_then_come_back(site, yard):
    site.job_timers.schedule_platform_jobs()
    jobs = yard.jobs.list()
    assert sorted(job.operation_type for job in jobs) == [16, 18, 19, 31]
    for action in ACTIONS:
        with pytest.raises(InvalidState, match="platform job"):
            act(yard, action, jobs[0])
    with pytest.raises(InvalidInput, match="Runyard alone"):
        yard.jobs.enqueue(jobs[0].handler)
    assert yard.schedules.list() == []

    yard.jobs.delete(jobs[0])
    site.job_timers.schedule_platform_jobs()
    assert sorted(job.operation_type for job in yard.jobs.list()) == [16, 18, 19, 31]


class Model:
    """Jobs in order of creation, with two slots, one retry, and a token on some."""

    def __init__(self):
        self.jobs = []

    def act(self, job, action):
        status = job["status"]
        if action == "delete":
            job.update(hidden=True, status=22 if 20 <= status < 30 else 32)
        elif (after := TABLE[status][ACTIONS.index(action)]) is None:
            return False
        else:
            job["status"] = after
        return True

    def end(self, job, outcome):
        status = job["status"]
        if status == 22:
            job["status"] = 32
        elif outcome == "succeeded":
            job["status"] = 30
        elif outcome == "failed":
            job["status"], job["failed"] = 31 if job.get("failed") else 10, True
        else:
            job["deaths"] = job.get("deaths", 0) + (outcome == "lost")
            exhausted = outcome == "lost" and job["deaths"] >= 3
            job["status"] = 10 if status == 21 else 31 if exhausted else 0

    def start(self):
        started, held = [], set()
        room = 2 - sum(20 <= job["status"] < 30 for job in self.jobs)
        for job in self.jobs:
            if job["status"] == 0 and job["token"] not in held and len(started) < room:
                job["status"] = 20
                started.append(job["id"])
            if job["status"] < 30 and job["token"]:
                held.add(job["token"])
        return started


STEPS = st.tuples(
    st.sampled_from(
        [*["enqueue"] * 4, *ACTIONS, "delete", "succeeded", "failed", "released", "lost"]
    ),
    st.integers(0, 5),
)


@settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(steps=st.lists(STEPS, min_size=30, max_size=40))
def test_random_actions_agree_with_a_model(site, steps):
    site.sql("DELETE FROM asyncoperation")
    yard, model, worker = site.yard, Model(), site.job_puppet(2, work={"retries": 1})
    for what, number in steps:
        visible = [job for job in model.jobs if not job.get("hidden")]
        running = [job for job in model.jobs if job["id"] in worker.running]
        started = []
        if what == "enqueue":
            token = [None, "a", "b"][number % 3]
            [job_id] = ids(yard.jobs.enqueue("work", dependency_token=token))
            model.jobs.append({"id": job_id, "status": 0, "token": token})
        elif what in (*ACTIONS, "delete") and visible:
            job = visible[-1 - number % len(visible)]
            if model.act(job, what):
                act(yard, what, job["id"])
            else:
                with pytest.raises(InvalidState):
                    act(yard, what, job["id"])
        elif what not in (*ACTIONS, "delete") and running:
            job = running[number % len(running)]
            model.end(job, what)
            started = worker.finish(job["id"], Result(what))

        assert started + worker.turn() == model.start()
        expected = {job["id"]: job["status"] for job in model.jobs if not job.get("hidden")}
        assert {str(job.id): job.status_code for job in yard.jobs.list()} == expected


def test_a_retry_waits_as_long_while_the_clocks_go_back():
    now = datetime(2026, 10, 25, 1, 30, tzinfo=UTC).astimezone(ZoneInfo("Europe/Berlin"))
    row = SimpleNamespace(status_code=20, retry_count=0, now=now)
    _, values = ending_of(row, Result("failed", message="Not yet."), retries=1)
    assert 0.5 <= values["postpone_until"].timestamp() - now.timestamp() <= 1
