"""The context of a parent flow, whose function is replayed from the top whenever it wakes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, NoReturn, overload

import orjson
from pydantic import Field

from runyard.errors import ChildFailed, InvalidInput, InvalidState, NotFound
from runyard.handlers.context import JobContext
from runyard.jobs.codes import StatusCode
from runyard.jobs.models import Job
from runyard.runs.models import Run
from runyard.slots.attempt import Result
from runyard.values import checked, to_json
lazy from runyard.handlers.journal import Family, Journal, Ledger, StoredLedger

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
    def wait[Child: Run | Job](self, children: Child, *, check: bool = True) -> Child: ...

    @overload
    def wait[Child: Run | Job](
        self, children: Iterable[Child], *, check: bool = True
    ) -> list[Child]: ...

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
        until = self._step("sleep", None, lambda family: family.now() + pause)

        def wake(family: Family) -> None:
            if family.now() < datetime.fromisoformat(until):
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
    def ledger(self) -> Ledger:
        return StoredLedger(self.client, self.id, self.record)

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self.ledger, self.interrupt)

    def _step(
        self, call: str, arguments: Any, action: Callable[[Family], Any], done: bool = False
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

    def _submit(self, call: str, rows: list[Mapping[str, Any]]) -> list[Run]:
        fresh = not self._journal.replaying
        stored = self._step(call, rows, lambda it: it.submit(rows, bulk=call == "submit_many"))
        runs = [Run.model_validate(row) for row in stored]
        if fresh:
            self.ledger.announce_runs(runs)
        return runs

    def _enqueue(self, call: str, rows: list[Mapping[str, Any]]) -> list[Job]:
        fresh = not self._journal.replaying
        stored = self._step(call, rows, lambda it: it.enqueue(rows, bulk=call == "enqueue_many"))
        jobs = [Job.model_validate(row) for row in stored]
        if fresh:
            self.ledger.announce_jobs(jobs)
        return jobs

    def _ended(self, family: Family, children: Sequence[Run | Job]) -> list[Run | Job]:
        ids = [child.id for child in children]
        unfinished = family.unfinished(ids)
        # Children mostly end in order, so waiting for the last one saves replays.
        for child_id in reversed(ids):
            if child_id in unfinished:
                self._suspend(child_id, None)
        found = {child.id: child for child in family.children(ids)}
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
