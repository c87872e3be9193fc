"""Runyard's system jobs, through its client and real schedulers."""

from datetime import UTC, datetime, timedelta

import psycopg

from benchmarks.installation import Installation
from benchmarks.system import WORKERS
from runyard import StatusCode

_MILLION = 1_000_000
_COPIES = """
    INSERT INTO bench.asyncoperation (asyncoperationid, createdon, modifiedon, completedon,
        statecode, statuscode, blocked, dependencytoken, operationtype, depth, ownerid, createdby,
        modifiedby, owningbusinessunit, owningextensionid, handler, name, messagename, data)
    SELECT lpad(to_hex(n), 32, '0')::uuid, now(), now(), {columns}, operationtype, depth, ownerid,
        createdby, modifiedby, owningbusinessunit, owningextensionid, handler, name, messagename,
        data
    FROM generate_series(1, {count}) AS n, (SELECT * FROM bench.asyncoperation LIMIT 1) AS model
"""


class Jobs(Installation):
    """Until `release`, its workers wait for a lock on their table, so their lease is long."""

    name, token = "Runyard jobs, threads", None

    def __init__(self, urls):
        super().__init__(urls)
        self.fill()
        self._filled_at = datetime.now(UTC)

    def fill(self):
        pass

    def start_workers(self, in_flight):
        options = [
            "--app=benchmarks.flows",
            f"--concurrency={in_flight // WORKERS}",
            "--pool=threads",
        ]
        for _ in range(WORKERS):
            self.start("scheduler", *options, RUNYARD_LEASE_SECONDS="600")
        platform = "SELECT count(*) = 8 FROM bench.asyncoperation WHERE seriesid IS NOT NULL"
        self.until(lambda: self.log().count("running") == WORKERS)
        self.until(lambda: self.sql(platform)[0])
        self._hold = self.enter_context(psycopg.connect(self.urls.database_url))
        self._hold.execute("LOCK bench.worker")

    def release(self):
        self._hold.close()

    def submit(self, task):
        self._last = self.yard.jobs.enqueue(task, dependency_token=self.token)

    def submit_many(self, task, count):
        rows = [{"name": task, "dependency_token": self.token}] * count
        self._last = self.yard.jobs.enqueue_many(rows)[-1]

    def queued(self):
        return self.sql("SELECT count(*) FROM bench.asyncoperation")[0]

    def last_end(self, jobs):
        if not self.yard.jobs.get(self._last).completed_on:
            return None
        count, last = self.sql(
            "SELECT count(*), max(completedon) FROM bench.asyncoperation "
            f"WHERE statuscode = 30 AND seriesid IS NULL AND createdon > '{self._filled_at}'"
        )
        return count == jobs and last.timestamp()

    def _copy(self, columns):
        later = datetime.now(UTC) + timedelta(days=1)
        heads = [
            {"name": "nothing", "dependency_token": f"t{n}", "postpone_until": later}
            for n in range(500)
        ]
        self.yard.jobs.enqueue_many(heads)
        self.sql(_COPIES.format(columns=columns, count=_MILLION))
        self.sql("VACUUM ANALYZE bench.asyncoperation")
        self.sql("CHECKPOINT")


class JobsBehindBlocked(Jobs):
    name = "Runyard jobs, beside 1,000,000 blocked"

    def fill(self):
        self._copy("NULL, 0, 0, true, 't' || n % 500")


class JobsBehindFinished(Jobs):
    name = "Runyard jobs, beside 1,000,000 finished"

    def fill(self):
        self._copy("now(), 3, 30, false, NULL")


class JobsDuringPurge(JobsBehindFinished):
    name = "Runyard jobs, while those are purged"

    def release(self):
        super().release()
        purge = self.yard.jobs.bulk_delete("statuscode eq 30 and name ne 'stamp'")
        self.until(lambda: self.yard.jobs.get(purge).started_on)
        self.callback(self._require_under_way, purge)

    def _require_under_way(self, purge):
        assert self.yard.jobs.get(purge).status_code == StatusCode.IN_PROGRESS


class JobsUnderOldSnapshot(Jobs):
    name = "Runyard jobs, with an old snapshot open"
    drain_jobs = 50_000

    def fill(self):
        old = self.enter_context(psycopg.connect(self.urls.database_url))
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")


class JobChain(Jobs):
    name, token = "Runyard jobs, all with one token", "chain"
    drain_jobs = 3_000
