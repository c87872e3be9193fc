"""A steady stream of runs and jobs, with a ledger of its own."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from threading import Event

from runyard import Unavailable
from support.site import ids
from support.waiting import until

_MOST_WAITING = 40


class Load:
    """On leaving, it checks that every run and job has succeeded, and has started just once."""

    def __init__(self, site):
        self._site, self._yard = site, site.client()
        self._run_ledger, self._job_ledger = site.folder / "runs", site.folder / "jobs"
        self._runs, self._jobs = [], []
        self._enough = Event()

    def __enter__(self):
        self._run_ledger.touch()
        self._job_ledger.touch()
        self._producer = ThreadPoolExecutor(1).submit(self._produce)
        return self

    def __exit__(self, error, *_):
        self._enough.set()
        self._producer.result()
        if not error:
            assert {self._site.wait(run).state for run in self._runs} == {"succeeded"}
            assert {self._site.wait_job(job).status_code for job in self._jobs} == {30}
            assert Counter(self._started_runs()) == Counter(ids(*self._runs))
            assert self._started_jobs() == ids(*self._jobs)

    def flows(self):
        """Wait until work that is submitted from now on has started."""
        runs, jobs = len(self._runs), len(self._jobs)
        until(
            lambda: (
                self._producer.done()
                or (len(self._started_runs()) > runs + 5 and len(self._started_jobs()) > jobs)
            )
        )

    def _produce(self):
        inputs, data = {"ledger": self._run_ledger, "seconds": 0.1}, {"ledger": self._job_ledger}
        submit = partial(self._yard.runs.submit, "tally", inputs, target="g")
        enqueue = partial(self._yard.jobs.enqueue, "tally", data, dependency_token="t")
        while not self._enough.wait(0.04):
            if len(self._runs) - len(self._started_runs()) < _MOST_WAITING:
                self._runs.append(until(partial(_tried, submit, len(self._runs))))
                self._jobs.append(until(partial(_tried, enqueue, len(self._jobs))))

    def _started_runs(self):
        return self._run_ledger.read_text().split()

    def _started_jobs(self):
        words = self._job_ledger.read_text().split()
        return [word for what, word in pairwise(words) if what == "start"]


def _tried(call, number):
    """With a key, so that it can be repeated while Postgres restarts."""
    with suppress(Unavailable):
        return call(key=str(number))
