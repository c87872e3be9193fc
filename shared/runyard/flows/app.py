"""`App`, on which users declare their flows, jobs and steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, Unpack, overload

from pydantic import Field

from runyard.errors import InvalidInput
from runyard.flows.command import CommandFlow
from runyard.flows.context import Context
from runyard.flows.flow import Flow
from runyard.flows.function import FunctionFlow, RetryOn
from runyard.handlers.handler import Handler, Step, Workflow
from runyard.jobs.codes import (
    ASYNC_REQUEST,
    BULK_DELETE,
    PLATFORM_TYPES,
    RESERVED_PREFIX,
    SYSTEM_EVENT,
    WORKFLOW,
)
from runyard.values import Count, Name, checked, checked_name


class _Options(TypedDict, total=False):
    name: str
    retries: int
    concurrency: int | None
    auto_delete: bool


class _JobOptions(_Options, total=False):
    operation_type: int


class App:
    """`version` is recorded on the machines that serve it, and on the runs that they start."""

    def __init__(self, version: str | None = None) -> None:
        self.version: str | None = checked("version", Name | None, version)
        self.flows: dict[str, Flow] = {}
        self.handlers: dict[str, Handler] = {}
        self.flow(simulate)

    @overload
    def flow[F: Callable[..., Any]](self, function: F, /) -> F: ...

    @overload
    def flow[F: Callable[..., Any]](
        self,
        /,
        *,
        name: str | None = None,
        timeout: float | None = None,
        retries: int = 0,
        requires: Iterable[str] = (),
        retry_on: RetryOn = (),
    ) -> Callable[[F], F]: ...

    def flow[F: Callable[..., Any]](
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        timeout: float | None = None,
        retries: int = 0,
        requires: Iterable[str] = (),
        retry_on: RetryOn = (),
    ) -> F | Callable[[F], F]:
        """Declare a function as a flow. It takes a `Context`, then its inputs by keyword."""

        def declare(function: F) -> F:
            if not callable(function):
                raise InvalidInput("To name a flow, write @app.flow(name=...).")
            self._add(
                FunctionFlow(
                    function, name or function.__name__, timeout, retries, requires, retry_on
                )
            )
            return function

        return declare if function is None else declare(function)

    def command_flow(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Iterable[str] = (),
        timeout: float | None = None,
        retries: int = 0,
        requires: Iterable[str] = (),
    ) -> None:
        """Declare a program as a flow. Each `{name}` in an argument is replaced by that input."""
        self._add(CommandFlow(name, command, cwd, env or {}, secrets, timeout, retries, requires))

    @overload
    def job[F: Callable[..., Any]](self, function: F, /) -> F: ...

    @overload
    def job[F: Callable[..., Any]](self, /, **options: Unpack[_JobOptions]) -> Callable[[F], F]: ...

    def job(self, function: Any = None, /, **options: Unpack[_JobOptions]) -> Any:
        """Declare a job's handler. It takes a `Context`, then the job's data by keyword."""
        kind = checked("operation_type", Count, options.get("operation_type", ASYNC_REQUEST))
        if kind in PLATFORM_TYPES | {SYSTEM_EVENT, WORKFLOW, BULK_DELETE}:
            raise InvalidInput(f"operation_type: {kind} is kept for Runyard's own use")
        return self._declaring(function, partial(Handler, **options))

    @overload
    def workflow[F: Callable[..., Any]](self, function: F, /) -> F: ...

    @overload
    def workflow[F: Callable[..., Any]](
        self, /, **options: Unpack[_Options]
    ) -> Callable[[F], F]: ...

    def workflow(self, function: Any = None, /, **options: Unpack[_Options]) -> Any:
        """Declare a parent flow. It takes a `WorkflowContext`, and is replayed when it wakes."""
        return self._declaring(function, partial(Workflow, **options))

    def step[F: Callable[..., Any]](
        self,
        message: str,
        entity: str | None = None,
        *,
        mode: Literal["sync", "async"] = "async",
        rank: int = 1,
        **options: Unpack[_Options],
    ) -> Callable[[F], F]:
        """Declare a step for events with this message, about this entity or any."""
        checked_name("message", message)
        step = partial(Step, message=message, entity=entity, mode=mode, rank=rank, **options)
        return lambda function: self._declaring(function, step)

    def steps_for(self, message: str, entity: str) -> list[Step]:
        """By rank, and then in the order of their declaration."""
        steps = (it for it in self.handlers.values() if isinstance(it, Step))
        return sorted((it for it in steps if it.matches(message, entity)), key=lambda it: it.rank)

    def _declaring(self, function: Any, make: Callable[[Any], Handler]) -> Any:
        if function is None:
            return partial(self._declaring, make=make)
        handler = make(function)
        if handler.name.startswith(RESERVED_PREFIX):
            raise InvalidInput(f"{handler.name}: names like {RESERVED_PREFIX}* are Runyard's own")
        if self.handlers.setdefault(handler.name, handler) is not handler:
            raise InvalidInput(f"{handler.name}: there is already a job or a step of this name")
        return function

    def _add(self, flow: Flow) -> None:
        if self.flows.setdefault(flow.name, flow) is not flow:
            raise InvalidInput(f"{flow.name}: there is already a flow of this name")


def simulate(
    ctx: Context, seconds: Annotated[float, Field(ge=0, le=1e9)] = 0, fail: bool = False
) -> None:
    """The flow that every agent has, for trials and load tests."""
    if seconds and ctx.wait_for_cancel(seconds):
        return
    if fail:
        raise RuntimeError("Failing, as asked.")
