"""The kinds of function that execute as jobs."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from runyard.errors import InvalidInput
from runyard.flows.context import Context
from runyard.flows.function import FunctionFlow, signature_of
from runyard.handlers.context import JobContext, StepContext
from runyard.jobs.codes import ASYNC_REQUEST, SYSTEM_EVENT, WORKFLOW
from runyard.slots.attempt import Attempt, Result
from runyard.values import Name, checked
lazy from runyard.client import Client
lazy from runyard.handlers.workflow import WorkflowContext
lazy from runyard.jobs.models import Event

_Cap = Annotated[int, Field(ge=1, lt=2**31)] | None


class Handler(FunctionFlow):
    inputs_name = "data"
    crash_outcome = "lost"
    # Of an asynchronous step: its message and its entity.
    listens_for: tuple[str | None, str | None] = (None, None)

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        operation_type: int = ASYNC_REQUEST,
        retries: int = 0,
        concurrency: int | None = None,
        auto_delete: bool = False,
    ) -> None:
        if not callable(function):
            raise InvalidInput("To name a handler, pass name=... to its decorator.")
        super().__init__(function, name or function.__name__, None, retries, ())
        self.operation_type = operation_type
        self.concurrency: int | None = checked(f"{self.name}: concurrency", _Cap, concurrency)
        self.auto_delete = bool(auto_delete)

    def _context(self, attempt: Attempt) -> Context:
        return JobContext(attempt)

    def _outcome(self, attempt: Attempt, context: Context) -> Result:
        assert isinstance(context, JobContext)
        try:
            if attempt.recurs or not attempt.inputs:
                context.prepare()
            result = super()._outcome(attempt, context)
        except BaseException:
            if not context.interruption:
                raise
        # It holds even if the function caught it and went on.
        return context.interruption or result


class Workflow(Handler):
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, operation_type=WORKFLOW, **options)

    def _context(self, attempt: Attempt) -> Context:
        return WorkflowContext(attempt)

    def _outcome(self, attempt: Attempt, context: Context) -> Result:
        assert isinstance(context, WorkflowContext)
        try:
            result = super()._outcome(attempt, context)
        except Exception:
            if not (mismatch := context.cut_short()):
                raise
            return mismatch
        return context.interruption or context.cut_short() or result


class Step(Handler):
    """It takes a context and an `Event`, whatever it calls them."""

    def __init__(
        self,
        function: Callable[..., Any],
        message: str,
        entity: str | None,
        mode: str,
        rank: int,
        **options: Any,
    ) -> None:
        def handle(ctx: Context, event: Event) -> Any:
            return function(ctx, event)

        options["name"] = options.get("name") or function.__name__
        super().__init__(handle, operation_type=SYSTEM_EVENT, **options)
        self.mode: str = checked(f"{self.name}: mode", Literal["sync", "async"], mode)
        self.rank: int = checked(f"{self.name}: rank", int, rank)
        self._message = checked(f"{self.name}: message", Name, message).casefold()
        self._entity = (checked(f"{self.name}: entity", Name | None, entity) or "").casefold()
        if self.mode == "async":
            self.listens_for = self._message, self._entity
        try:
            signature_of(function).bind(None, None)
        except TypeError:
            raise InvalidInput(f"{self.name}: a step takes (ctx: Context, event: Event)") from None
        if self.mode == "sync" and inspect.iscoroutinefunction(function):
            raise InvalidInput(f"{self.name}: a synchronous step cannot be an async function")

    def matches(self, message: str, entity: str) -> bool:
        return message.casefold() == self._message and self._entity in ("", entity.casefold())

    def call_now(self, client: Client, transaction: Any, event: Event) -> None:
        self._function(StepContext(self.name, client, transaction), event)
