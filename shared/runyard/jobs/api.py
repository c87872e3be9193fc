"""`Client.jobs`."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Literal
from uuid import UUID

from pydantic import AwareDatetime

from runyard.caller import Caller
from runyard.jobs import reading, steering
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import BULK_DELETE, RESERVED_PREFIX
from runyard.jobs.diagnose import diagnose
from runyard.jobs.enqueue import enqueue
from runyard.jobs.entities import JOBS, RUNS
from runyard.jobs.explain import JobExplanation, explain
from runyard.jobs.family import cancel_family
from runyard.jobs.models import Job, JobRef
from runyard.jobs.reading import id_of
from runyard.jobs.requests import checked_row, row_for
from runyard.jobs.transitions import Action
from runyard.query.compile import compile_filter
from runyard.query.parse import parse_filter
from runyard.stores import logs, lookup
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction
from runyard.stores.job_tables import job
from runyard.values import Count, Name, checked, checked_name, checked_rows


class Jobs:
    """Wherever a call takes an id, it also takes the id's text, or the `Job` itself."""

    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller

    def enqueue(
        self,
        name: str,
        data: Mapping[str, Any] | None = None,
        *,
        dependency_token: str | None = None,
        postpone_until: datetime | None = None,
        recurrence: str | None = None,
        start: datetime | None = None,
        timezone: str | None = None,
        key: str | None = None,
        transaction: Transaction | None = None,
    ) -> Job:
        """Start a job or parent flow. With `transaction`, it exists only if the caller commits."""
        arguments = {
            "name": name,
            "data": data,
            "dependency_token": dependency_token,
            "postpone_until": postpone_until,
            "recurrence": recurrence,
            "start": start,
            "timezone": timezone,
            "key": key,
        }
        row = checked_row(self._caller, arguments)
        return enqueue(self._stores, self._caller, [row], transaction, bulk=False)[0]

    def enqueue_many(
        self, jobs: Iterable[Mapping[str, Any]], *, transaction: Transaction | None = None
    ) -> list[Job]:
        """Enqueue in this order, all or none. Each is a dict of the arguments of `enqueue`."""
        rows = checked_rows("jobs", jobs, partial(checked_row, self._caller))
        return enqueue(self._stores, self._caller, rows, transaction, bulk=True)

    def bulk_delete(
        self,
        filter: str,
        *,
        table: Literal["jobs", "runs"] = "jobs",
        name: str = "Bulk delete",
        recurrence: str | None = None,
        start: datetime | None = None,
        timezone: str | None = None,
    ) -> Job:
        """Start a job that deletes the finished jobs or runs that match. It outputs the count."""
        table = checked("table", Literal["jobs", "runs"], table)
        compile_filter(
            parse_filter(checked("filter", str, filter)), JOBS if table == "jobs" else RUNS
        )
        start = checked("start", AwareDatetime | None, start)
        row = row_for(
            self._caller,
            f"{RESERVED_PREFIX}bulk_delete",
            {"filter": filter, "table": table},
            name=checked_name("name", name),
            operation_type=BULK_DELETE,
            message_name="BulkDelete",
            recurrence=checked("recurrence", Name | None, recurrence),
            timezone=checked("timezone", Name | None, timezone),
            **{"start" if recurrence else "postpone_until": start},
        )
        return enqueue(self._stores, self._caller, [row], None, bulk=False)[0]

    def get(self, id: JobRef) -> Job:
        return reading.get(self._stores.postgres, id_of(id))

    def find(self, part: str) -> UUID:
        """The id of the one job whose id starts or ends with this text."""
        return lookup.find(self._stores.postgres, "job", job.c.id, part, reading.VISIBLE)

    def data(self, id: JobRef) -> dict[str, Any]:
        """The job's data, whether it is in the row or in a blob."""
        return reading.data(self._stores.postgres, id_of(id))

    def logs(self, id: JobRef) -> str:
        found = reading.row_of(self._stores.postgres, id_of(id), job.c.attempt)
        return logs.read(self._stores.postgres, id_of(id), found.attempt)

    def wait(self, id: JobRef, timeout: float | None = None) -> Job:
        """The job once it has ended, however it did. Raises `TimeoutError` if it has not."""
        postgres, job_id = self._stores.postgres, id_of(id)
        ended = partial(reading.row_of, postgres, job_id, job.c.completed_on)
        lookup.wait(f"Job {job_id}", lambda: ended()[0], timeout)
        return self.get(job_id)

    def explain(self, id: JobRef) -> JobExplanation:
        return explain(self._stores.postgres, id_of(id))

    def diagnose(self, name: str) -> builtins.list[dict[str, Any]]:
        return diagnose(self._stores.postgres, checked_name("name", name))

    def cancel(self, id: JobRef, *, children: bool = False) -> Job:
        """With `children`, also every unfinished run and job under a parent flow."""
        if not children:
            return self._act(id, Action.CANCEL)
        cancel_family(self._stores, self._caller.user, self.get(id).id)
        return self.get(id)

    def pause(self, id: JobRef) -> Job:
        """Suspend a running job at its next checkpoint."""
        return self._act(id, Action.PAUSE)

    def resume(self, id: JobRef) -> Job:
        return self._act(id, Action.RESUME)

    def postpone(self, id: JobRef, until: datetime) -> Job:
        return self._act(id, Action.POSTPONE, checked("until", AwareDatetime, until))

    def update(self, id: JobRef, /, **columns: Any) -> Job:
        """Write `state_code`, `status_code` or `postpone_until`, as the actions would."""
        wanted = steering.checked_columns(columns)
        return self._change(id, lambda change, job_id: steering.update(change, job_id, wanted))

    def set_recurrence(
        self,
        id: JobRef,
        recurrence: str,
        *,
        start: datetime | None = None,
        timezone: str | None = None,
    ) -> Job:
        """Change the rule of a series, given its unfinished occurrence."""
        rule = (
            checked_name("recurrence", recurrence),
            checked("start", AwareDatetime | None, start),
            checked("timezone", Name | None, timezone),
        )
        return self._change(
            id, lambda change, job_id: steering.set_recurrence(change, job_id, *rule)
        )

    def delete(self, id: JobRef) -> None:
        """Delete a job in any state, with its blobs and log. A running handler is stopped."""
        job_id = id_of(id)
        change_jobs(self._stores, self._caller.user, lambda it: it.delete(it.lock(job_id)))

    def _act(self, id: JobRef, action: Action, until: datetime | None = None) -> Job:
        return self._change(
            id, lambda change, job_id: change.act(change.lock(job_id), action, until)
        )

    def _change(self, id: JobRef, action: Callable[[JobChange, UUID], None]) -> Job:
        job_id = id_of(id)

        def work(change: JobChange) -> Job:
            action(change, job_id)
            return reading.get_within(change.connection, job_id)

        return change_jobs(self._stores, self._caller.user, work)

    def list(
        self,
        filter: str | None = None,
        *,
        name: str | None = None,
        parent: JobRef | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Job]:
        """Jobs, newest first. `filter` is OData, such as "statuscode eq 30"."""
        wanted = [] if name is None else [job.c.name == checked_name("name", name)]
        if filter is not None:
            wanted.append(compile_filter(parse_filter(checked("filter", str, filter)), JOBS))
        if parent is not None:
            wanted.append(job.c.parent_id == id_of(parent))
        limit, offset = checked("limit", Count, limit), checked("offset", Count, offset)
        return reading.search(self._stores.postgres, wanted, limit, offset)
