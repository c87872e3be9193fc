"""`Harness`, which a unit test puts around an app."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, cast
from uuid import UUID

from pydantic import Field

from runyard.caller import Caller
from runyard.errors import InvalidInput, InvalidState, missing
from runyard.flows.app import App
from runyard.flows.flow import Flow
from runyard.handlers.handler import Step
from runyard.jobs.codes import StatusCode
from runyard.jobs.events import Events, step_row
from runyard.jobs.models import Event, Job
from runyard.jobs.requests import checked_row
from runyard.runs.requests import checked_request
from runyard.stores.tables import SYSTEM_USER
from runyard.testing.jobs import MemoryJob
from runyard.testing.results import JobResult, RunResult
from runyard.testing.runs import MemoryRun
from runyard.testing.worker import GivenSecrets, NoClient, as_the_caller
from runyard.testing.world import MACHINE, Stub, World
from runyard.values import Moment, checked, checked_name

_CALLER = Caller(SYSTEM_USER)
_Span = Annotated[timedelta, Field(ge=timedelta(0))]
_Ordinal = Annotated[int, Field(ge=1)] | None


class Harness:
    """Each call returns when its work has ended, however it did.

    `client` becomes `ctx.client`, and `now` is where the virtual clock starts.
    """

    def __init__(
        self,
        app: App,
        *,
        secrets: Mapping[str, str] | None = None,
        client: Any = None,
        now: datetime | None = None,
    ) -> None:
        start = _in_utc("now", now) or datetime.now(UTC)
        client = NoClient() if client is None else client
        self._world = World(app, GivenSecrets(secrets or {}), client, start)
        self._jobs: dict[UUID, MemoryJob] = {}

    def now(self) -> datetime:
        """The virtual time. Sleeps, the delays of retries and what a stub `takes` move it on."""
        return self._world.now

    def run(self, flow: str, inputs: Mapping[str, Any] | None = None, **options: Any) -> RunResult:
        """Execute a flow. The options are those of `runs.submit`, and none is needed."""
        request = checked_request({"flow": flow, "inputs": inputs, "target": MACHINE} | options)
        run = MemoryRun(self._world, request)
        run.work(_declared("flow", flow, self._world.app.flows))
        return run.result()

    def job(
        self,
        name: str,
        data: Mapping[str, Any] | None = None,
        *,
        pause_at: int | None = None,
        until: datetime | None = None,
    ) -> JobResult:
        """Execute a job or a parent flow.

        `pause_at=2` pauses a job at its second checkpoint. A parent flow that would wait past the
        virtual time `until` is left suspended.
        """
        job = MemoryJob(self._world, checked_row(_CALLER, {"name": name, "data": data}))
        self._jobs[job.row.id] = job
        return self._work(job, pause_at, until)

    def resume(
        self, job: Job, *, pause_at: int | None = None, until: datetime | None = None
    ) -> JobResult:
        """`pause_at` counts from the job's very first checkpoint."""
        paused = self._jobs.get(job.id)
        if not paused or paused.row.status_code != StatusCode.WAITING:
            raise InvalidState(f"This harness has no suspended job {job.id}.")
        return self._work(paused, pause_at, until)

    def publish(
        self,
        message: str,
        entity: str,
        payload: Any = None,
        *,
        regarding: UUID | str | None = None,
        transaction: Any = None,
    ) -> list[JobResult]:
        """As `events.publish`, with the jobs ended. `transaction` becomes `ctx.transaction`."""
        events = _MemoryEvents(self._world)
        jobs = events.publish(
            message, entity, payload, regarding=regarding, transaction=transaction
        )
        return cast(list[JobResult], jobs)

    def stub(
        self,
        name: str,
        function: Callable[..., Any] | None = None,
        *,
        returns: Any = None,
        raises: Exception | type[Exception] | None = None,
        takes: float | timedelta = 0,
    ) -> None:
        """Stand in for a child or a step. `function` takes a context and inputs, like a flow."""
        if sum(it is not None for it in (function, returns, raises)) > 1:
            raise InvalidInput(f"{name}: give a function, `returns` or `raises`, and only one")
        if not (function is None or callable(function)):
            raise InvalidInput(f"{name}: to stub it with a value, write returns=...")

        def canned(ctx: Any, /, *event: Any, **inputs: Any) -> Any:
            if raises:
                raise raises
            return returns

        stub = Stub(function or canned, checked("takes", _Span, takes))
        self._world.stubs[checked_name("name", name)] = stub

    def real(self, *names: str) -> None:
        """Let these children execute what the app declares."""
        app = self._world.app
        for name in names:
            _declared("flow or job", name, {**app.flows, **app.handlers})
            self._world.stubs[name] = Stub()

    def _work(self, job: MemoryJob, pause_at: int | None, until: datetime | None) -> JobResult:
        handler = _declared("job", job.row.handler, self._world.app.handlers)
        job.work(handler, checked("pause_at", _Ordinal, pause_at), _in_utc("until", until))
        return job.result()


class _MemoryEvents(Events):
    def __init__(self, world: World) -> None:
        unused: Any = None
        super().__init__(unused, _CALLER, world.app, unused)
        self._world = world

    def _publish(self, app: App, event: Event, transaction: Any) -> list[Job]:
        world = self._world
        event = event.model_copy(update={"published_on": world.now})
        steps = [self._stubbed(it) for it in app.steps_for(event.message, event.entity)]
        with as_the_caller(world.vault):
            for step in (it for it in steps if it.mode == "sync"):
                step.call_now(world.client, transaction, event)
        results: list[Job] = []
        for step in (it for it in steps if it.mode == "async"):
            job = MemoryJob(world, step_row(_CALLER, step.name, event))
            job.work(step)
            results.append(job.result())
        return results

    def _stubbed(self, step: Step) -> Step:
        return (
            cast(Step, self._world.handler(step.name)) if step.name in self._world.stubs else step
        )


def _in_utc(field: str, given: datetime | None) -> datetime | None:
    """Sums of local times would ignore a change to or from summer time."""
    moment: datetime | None = checked(field, Moment | None, given)
    return moment and moment.astimezone(UTC)


def _declared[Declared: Flow](kind: str, name: str, known: Mapping[str, Declared]) -> Declared:
    if name not in known:
        raise missing(kind, name, known, "The app does not declare it.")
    known[name].prepare()
    return known[name]
