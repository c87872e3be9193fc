"""The context of a parent flow, whose function is replayed from the top whenever it wakes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, NoReturn, TypeVar, overload

import orjson
from pydantic import Field
from sqlalchemy import Connection, select

from runyard.client import Client
from runyard.errors import ChildFailed, InvalidInput, InvalidState, NotFound
from runyard.flows.context import process_client
from runyard.handlers.context import JobContext
from runyard.handlers.journal import Journal
from runyard.jobs import reading as job_reading
from runyard.jobs.codes import StatusCode
from runyard.jobs.models import Job
from runyard.jobs.series import now_in
from runyard.jobs.wake import wake_workers
from runyard.queues.entries import among
from runyard.queues.queue import sync_queues
from runyard.runs import reading as run_reading
from runyard.runs.models import Run
from runyard.slots.attempt import Result
from runyard.stores.job_tables import job
from runyard.stores.tables import run
from runyard.values import checked, to_json

_Child = TypeVar("_Child", bound=Run | Job)
_Pause = Annotated[timedelta, Field(ge=timedelta(0), le=timedelta(days=3650))]


class WorkflowContext(JobContext):
    _unrecorded: str | None = None
    _within: str | None = None

    def submit(self, flow: str, inputs: Mapping[str, Any] | None = None, **options: Any) -> Run:
        """As `runs.submit`, once however often it is replayed."""
        return self._submit(f"submit({flow})", [{"flow": flow, "inputs": inputs, **options}])[0]

    def submit_many(self, runs: Iterable[Mapping[str, Any]]) -> list[Run]:
        return self._submit("submit_many", list(runs))

    def enqueue(self, name: str, data: Mapping[str, Any] | None = None, **options: Any) -> Job:
        """As `jobs.enqueue`, once however often it is replayed."""
        return self._enqueue(f"enqueue({name})", [{"name": name, "data": data, **options}])[0]

    def enqueue_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[Job]:
        return self._enqueue("enqueue_many", list(jobs))

    @overload
    def wait(self, children: _Child, *, check: bool = True) -> _Child: ...

    @overload
    def wait(self, children: Iterable[_Child], *, check: bool = True) -> list[_Child]: ...

    def wait(self, children: Any, *, check: bool = True) -> Any:
        """Suspend until all have ended. With `check`, raise `ChildFailed` unless all succeeded."""
        if isinstance(children, Run | Job):
            return self.wait([children], check=check)[0]
        given = list(children)
        if not all(isinstance(child, Run | Job) for child in given):
            raise InvalidInput("children: must be the runs and jobs that ctx has returned")
        rows = self._step("wait", [it.id for it in given], lambda it: self._ended(it, given))
        ended = [type(child).model_validate(row) for child, row in zip(given, rows, strict=True)]
        if check and (failed := [child for child in ended if not _succeeded(child)]):
            raise ChildFailed(_failure_message(failed, len(ended)), failed)
        return ended

    def sleep(self, seconds: float | timedelta) -> None:
        """Suspend for this long, counted from when the flow first came here."""
        pause = checked("seconds", _Pause, seconds)
        until = self._step("sleep", None, lambda connection: now_in(connection) + pause)

        def wake(connection: Connection) -> None:
            if now_in(connection) < datetime.fromisoformat(until):
                self._suspend(None, until)

        self._step("the end of sleep", None, wake)

    def once(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call a function and record its JSON result, so that a replay does not call it again."""
        call = f"once({getattr(function, '__name__', '')})"
        if self._journal.replaying:
            return self._step(call, None, lambda _: None)
        self._stop_if_interrupted()
        self._within = call
        try:
            result = orjson.Fragment(to_json("result", function(*arguments, **options)))
        except Exception:
            self._unrecorded = call
            raise
        finally:
            self._within = None
        return self._step(call, None, lambda _: result, done=True)

    def stage(self, name: str) -> None:
        """Show what the flow is at, as its `workflow_stage_name`."""
        if not self._journal.replaying:
            self.record.name_stage(name)

    def cut_short(self) -> Result | None:
        """The verdict on a replay that has ended before making all of its earlier calls."""
        unfinished = not self._attempt.stop_reason and self._journal.replaying
        return self._journal.mismatch("none") if unfinished else None

    @cached_property
    def _journal(self) -> Journal:
        postgres = process_client().stores.postgres
        return Journal(postgres, self._attempt.id, self.record, self.interrupt)

    def _step(
        self, call: str, arguments: Any, action: Callable[[Connection], Any], done: bool = False
    ) -> Any:
        self._stop_if_interrupted()
        return self._journal.step(call, arguments, action, done)

    def _stop_if_interrupted(self) -> None:
        if self.interruption:
            self.interrupt(self.interruption)
        if self._within:
            raise InvalidState(
                f"A replay skips the function in {self._within}, so that must not submit, wait or "
                "sleep through ctx. Those calls are made once anyway: move them out of it."
            )
        if self._unrecorded:
            raise InvalidState(
                f"The flow went on after {self._unrecorded} had raised, which a replay could not "
                "repeat. Catch the error inside that function, and return what happened."
            )

    def _inside(self, connection: Connection) -> Client:
        return self.client.inside(transaction=connection, parent_id=self.id)

    def _submit(self, call: str, rows: list[Mapping[str, Any]]) -> list[Run]:
        fresh, stores = not self._journal.replaying, self.client.stores

        def submit(connection: Connection) -> list[Run]:
            runs = self._inside(connection).runs
            return runs.submit_many(rows) if call == "submit_many" else [runs.submit(**rows[0])]

        stored = self._step(call, rows, submit)
        runs = [Run.model_validate(row) for row in stored]
        if fresh:
            sync_queues(stores, runs)
        return runs

    def _enqueue(self, call: str, rows: list[Mapping[str, Any]]) -> list[Job]:
        fresh, stores = not self._journal.replaying, self.client.stores

        def enqueue(connection: Connection) -> list[Job]:
            jobs = self._inside(connection).jobs
            return jobs.enqueue_many(rows) if call == "enqueue_many" else [jobs.enqueue(**rows[0])]

        stored = self._step(call, rows, enqueue)
        jobs = [Job.model_validate(row) for row in stored]
        if fresh:
            wake_workers(stores, min((it.sequence for it in jobs), default=None))
        return jobs

    def _ended(self, connection: Connection, children: Sequence[Run | Job]) -> list[Run | Job]:
        ids, found = [child.id for child in children], dict[Any, Run | Job]()
        # Children mostly end in order, so waiting for the last one saves replays.
        unfinished = {
            child_id
            for table in (run, job)
            for child_id in connection.scalars(
                select(table.c.id).where(among(ids, table.c.id), table.c.completed_on.is_(None))
            )
        }
        for child_id in reversed(ids):
            if child_id in unfinished:
                self._suspend(child_id, None)
        for row in connection.execute(select(*run_reading.COLUMNS).where(among(ids))):
            found[row.id] = run_reading.run_of(row)
        for row in connection.execute(select(*job_reading.COLUMNS).where(among(ids, job.c.id))):
            found[row.id] = job_reading.job_of(row)
        if gone := [child_id for child_id in ids if child_id not in found]:
            raise NotFound(f"The child {gone[0]} has been deleted.")
        return [found[child_id] for child_id in ids]

    def _suspend(self, child_id: object, until: str | None) -> NoReturn:
        self.interrupt(Result("waiting", orjson.dumps([child_id, until])))


def _succeeded(child: Run | Job) -> bool:
    if isinstance(child, Run):
        return child.state == "succeeded"
    return child.status_code == StatusCode.SUCCEEDED


def _failure_message(failed: Sequence[Run | Job], total: int) -> str:
    first = failed[0]
    if isinstance(first, Run):
        what = f"run {first.id} ({first.flow}): {first.error_message or first.state}"
    else:
        what = f"job {first.id} ({first.name}): {first.friendly_message or first.status_code.label}"
    return f"{len(failed)} of {total} did not succeed. The first is {what}"
