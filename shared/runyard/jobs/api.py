"""`Client.jobs`."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple
from uuid import UUID

import orjson
from sqlalchemy import Connection, select

from runyard.access.models import Privilege
from runyard.access.policy import Condition, Policy
from runyard.caller import Caller
from runyard.errors import Changed, InvalidInput, NotFound
from runyard.garbage import uncollected
from runyard.jobs import reading, steering
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import BULK_DELETE, RESERVED_PREFIX
from runyard.jobs.diagnose import diagnose
from runyard.jobs.enqueue import enqueue
from runyard.jobs.entities import JOBS, RUNS, matching
from runyard.jobs.explain import JobExplanation, explain, served_by_a_worker
from runyard.jobs.family import cancel_family, require_owner
from runyard.jobs.models import Job, JobRef
from runyard.jobs.reading import id_of
from runyard.jobs.requests import checked_row, row_for
from runyard.jobs.transitions import Action
from runyard.queues.entries import among
from runyard.stores import attachments, logs, lookup
from runyard.stores.attachments import Attachment
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction
from runyard.stores.job_tables import job
from runyard.values import Count, Moment, Name, checked, checked_name, checked_rows


class Jobs:
    """Wherever a call takes an id, it also takes the id's text, or the `Job` itself."""

    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller
        self._policy = Policy(stores, caller)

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
        self._policy.require_shared([name])
        return enqueue(self._stores, self._caller, [row], transaction, bulk=False)[0]

    def enqueue_many(
        self, jobs: Iterable[Mapping[str, Any]], *, transaction: Transaction | None = None
    ) -> builtins.list[Job]:
        """Enqueue in this order, all or none. Each is a dict of the arguments of `enqueue`."""
        with uncollected():
            rows = checked_rows("jobs", jobs, partial(checked_row, self._caller))
            self._policy.require_shared(row["handler"] for row in rows)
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
        if table == "runs":
            self._policy.require_admin("delete runs")
        if timezone and not recurrence:
            raise InvalidInput("timezone: needs a recurrence")
        matching(self._policy, JOBS if table == "jobs" else RUNS, filter)
        start = checked("start", Moment | None, start)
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
        asked = f"{table}: {filter}" + (f" ({recurrence})" if recurrence else "")

        def audit(within: Connection) -> None:
            self._policy.audit(within, "bulk delete", "job", row["id"], detail=asked)

        return enqueue(self._stores, self._caller, [row], None, bulk=False, also=audit)[0]

    def get(self, id: JobRef) -> Job:
        return reading.job_of(self._row(id, *reading.COLUMNS))

    def find(self, part: str) -> UUID:
        """The id of the one job whose id starts or ends with this text."""
        return lookup.find(self._stores.postgres, "job", job.c.id, part, self._visible)

    def data(self, id: JobRef) -> dict[str, Any]:
        """The job's data, whether it is in the row or in a blob."""
        return dict(
            orjson.loads(reading.data_text(self._stores.postgres, self._visible, id_of(id)))
        )

    def logs(self, id: JobRef, tail: int | None = None) -> str:
        job_id, attempts = self._row(id, job.c.id, job.c.attempt)
        return logs.read(self._stores.postgres, job_id, attempts, tail)

    def attachments(self, id: JobRef) -> builtins.list[Attachment]:
        return attachments.listed(self._stores.postgres, *self._row(id, job.c.id))

    def attachment(self, id: JobRef, name: str | UUID) -> bytes:
        return attachments.read(self._stores.postgres, self._row(id, job.c.id)[0], name)

    def wait(self, id: JobRef, timeout: float | None = None) -> Job:
        """The job once it has ended, however it did. Raises `TimeoutError` if it has not."""
        lookup.wait(f"Job {id_of(id)}", lambda: self._row(id, job.c.completed_on)[0], timeout)
        return self.get(id)

    def explain(self, id: JobRef) -> JobExplanation:
        return explain(self._stores.postgres, self._visible, id_of(id))

    def is_served(self, handler: str) -> bool:
        """Whether a worker that is running has this handler."""
        served = select(served_by_a_worker(checked_name("handler", handler)))
        return bool(self._stores.postgres.rows(served)[0][0])

    def diagnose(self, name: str) -> builtins.list[dict[str, Any]]:
        return diagnose(self._stores.postgres, self._visible, checked_name("name", name))

    def cancel(self, id: JobRef, *, children: bool = False) -> Job:
        """With `children`, also every unfinished run and job under a parent flow."""
        if not children:
            return self._act(id, Action.CANCEL)
        require_owner(self._stores, self._policy, id_of(id), "cancel")
        cancel_family(self._stores, self._policy, id_of(id))
        return self.get(id)

    def pause(self, id: JobRef) -> Job:
        """Suspend a running job at its next checkpoint."""
        return self._act(id, Action.PAUSE)

    def resume(self, id: JobRef) -> Job:
        return self._act(id, Action.RESUME)

    def postpone(self, id: JobRef, until: datetime) -> Job:
        return self._act(id, Action.POSTPONE, checked("until", Moment, until))

    def update(
        self, id: JobRef, /, *, if_modified_on: datetime | None = None, **columns: Any
    ) -> Job:
        """Write `state_code`, `status_code` or `postpone_until`, as the actions would.

        With `if_modified_on`, raises `Changed` unless that is still the job's `modified_on`.
        """
        return self._change("update", {id_of(id): _updating(columns, if_modified_on)})[0]

    def update_many(
        self,
        columns: Mapping[Any, Mapping[str, Any]],
        *,
        if_modified_on: Mapping[Any, datetime] | None = None,
    ) -> builtins.list[Job]:
        """As `update`, for each id. All or none. `if_modified_on` has a time for any of them."""
        times = {id_of(id): it for id, it in (if_modified_on or {}).items()}
        steps = {id_of(id): _updating(it, times.get(id_of(id))) for id, it in columns.items()}
        for other in times.keys() - steps.keys():
            raise InvalidInput(f"if_modified_on: the job {other} is not among those to update")
        return self._change("update", steps)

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
            checked("start", Moment | None, start),
            checked("timezone", Name | None, timezone),
        )
        require = partial(self._policy.require_series, grants=self._policy.grants)
        step = _Step(
            lambda change, row: steering.set_recurrence(change, row, require, *rule), recurrence
        )
        return self._change("set recurrence", {id_of(id): step})[0]

    def delete(self, id: JobRef, *, if_modified_on: datetime | None = None) -> None:
        """Delete a job in any state, with its blobs and log. A running handler is stopped."""
        self._change("delete", {id_of(id): _Step(JobChange.delete, "", if_modified_on)})

    def _act(self, id: JobRef, action: Action, until: datetime | None = None) -> Job:
        step = _Step(lambda change, row: change.act(row, action, until), until or "")
        return self._change(action, {id_of(id): step})[0]

    def _change(self, action: str, steps: dict[UUID, _Step]) -> builtins.list[Job]:
        """Take a step on each job, in one transaction, if the caller may."""
        policy, privilege = (
            self._policy,
            Privilege.DELETE if action == "delete" else Privilege.WRITE,
        )
        visible, permitted = self._visible, policy.jobs_open_to(privilege)

        def work(change: JobChange) -> builtins.list[Job]:
            connection, named = change.connection, among(steps, job.c.id)
            rows = {row.id: row for row in change.lock_all(named, visible)}
            allowed = set(connection.scalars(select(job.c.id).where(named, permitted)))
            for job_id, step in steps.items():
                if job_id not in rows:
                    raise NotFound(f"There is no job {job_id}.")
                who = f"those whose {privilege} privilege covers it"
                policy.require(job_id in allowed, f"{action} this job", who)
                expected = checked("if_modified_on", Moment | None, step.if_modified_on)
                if expected not in (None, rows[job_id].modified_on):
                    raise Changed(f"Job {job_id} has changed since it was read.")
                step.take(change, rows[job_id])
                policy.audit(connection, action, "job", job_id, detail=step.detail)
            return [reading.get_within(connection, it) for it in steps if action != "delete"]

        return change_jobs(self._stores, policy.user, work)

    @property
    def _visible(self) -> Condition:
        return self._policy.visible(job)

    def _row(self, id: JobRef, *columns: Any) -> Any:
        return reading.row_of(self._stores.postgres, self._visible, id_of(id), *columns)

    def list(
        self,
        filter: str | None = None,
        *,
        name: str | None = None,
        parent: JobRef | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> builtins.list[Job]:
        """Jobs, newest first. `filter` is OData, such as "statuscode eq 30"."""
        wanted = reading.filters(self._policy, filter, name, parent)
        limit, offset = checked("limit", Count, limit), checked("offset", Count, offset)
        return reading.search(self._stores.postgres, [self._visible, *wanted], limit, offset)


class _Step(NamedTuple):
    """A change to one locked job, and what the audit trail says of it."""

    take: Callable[[JobChange, Any], None]
    detail: object = ""
    if_modified_on: datetime | None = None


def _updating(columns: Mapping[str, Any], if_modified_on: datetime | None) -> _Step:
    wanted = steering.checked_columns(columns)
    detail = ", ".join(f"{name}: {value}" for name, value in wanted.items())
    return _Step(lambda change, row: steering.update(change, row, wanted), detail, if_modified_on)
