"""A flow that is a Python function, plain or async."""

import inspect
import os
import traceback
from annotationlib import Format
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, TypedDict, get_type_hints
lazy import asyncio

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from runyard.errors import InvalidInput, Reject
from runyard.flows.context import Context
from runyard.flows.flow import Flow
from runyard.slots import masking
from runyard.slots.attempt import Attempt, Result, failure
from runyard.values import MAX_NAME, checked, escaped, problem_of, to_json

RetryOn = type[BaseException] | Iterable[type[BaseException]]
_MOST_DETAIL = 100_000
_NO_OUTPUT = Result("succeeded")


class FunctionFlow(Flow):
    inputs_name = "inputs"

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        timeout: float | None,
        retries: int,
        requires: Iterable[str],
        retry_on: RetryOn = (),
    ) -> None:
        super().__init__(name, timeout, retries, requires)
        listed = retry_on if isinstance(retry_on, Iterable) else [retry_on]
        self.retry_on = checked(f"{name}: retry_on", tuple[type[BaseException], ...], listed)
        if self.retry_on and not retries:
            raise InvalidInput(f"{name}: retry_on needs retries, which says how many")
        self._function = function
        parameters = list(signature_of(function).parameters.values())
        self._inputs = parameters[1:]
        if not parameters or not _is_context(parameters[0]):
            raise InvalidInput(f"{name}: its first parameter must be `ctx: Context`")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name}: it must return its output, not yield it")

    def prepare(self) -> None:
        try:
            _ = self._validate
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InvalidInput(f"{self.name}: its annotations cannot be used: {cause}") from None

    def inputs_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(schema_generator=_LenientSchema)

    def execute(self, attempt: Attempt) -> Result:
        process = os.getpid()
        try:
            result = self._outcome(attempt, self._context(attempt))
        except SystemExit as error:
            if os.getpid() != process:
                os._exit(error.code if isinstance(error.code, int) else bool(error.code))
            result = _crash(attempt, error)
        except BaseException as error:
            result = _crash(attempt, error)
            if self.retry_on:
                listed = isinstance(error, self.retry_on)
                result = result._replace(outcome="transient" if listed else "unlisted")
        if os.getpid() != process:  # A fork of the flow must not go on as its slot.
            os._exit(result.outcome != "succeeded")
        return result

    def _context(self, attempt: Attempt) -> Context:
        return Context(attempt)

    def _outcome(self, attempt: Attempt, context: Context) -> Result:
        try:
            inputs = self._validate(attempt.inputs)
        except ValidationError as error:
            return failure(_wrong_inputs(self.inputs_name, error), "refused")
        try:
            output = self._function(context, **inputs)
            if output is not None and inspect.isawaitable(output):
                output = _await(output, attempt)
        except Reject as refusal:
            return failure(
                str(refusal.message),
                "refused",
                escaped(masking.everything.text(str(refusal.code)), MAX_NAME),
            )
        if context.saw_stop:
            return failure("It stopped early.")
        if output is None:
            return _NO_OUTPUT
        try:
            encoded = to_json("output", output)
            if mask := masking.by_flow.get(self.name):
                encoded = orjson.dumps(mask.value(orjson.loads(encoded)))
            return Result("succeeded", encoded)
        except InvalidInput as error:
            return failure(str(error))

    @cached_property
    def _validate(self) -> Callable[[str], dict[str, Any]]:
        return self._adapter.validator.validate_json

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        named = [it for it in self._inputs if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]
        annotations = {it.name: it.annotation for it in named if it.annotation is not it.empty}
        hints = get_type_hints(
            SimpleNamespace(__annotations__=annotations),
            getattr(inspect.unwrap(self._function), "__globals__", {}),
            include_extras=True,
        )
        fields = {it.name: _field(hints.get(it.name, Any), it) for it in named}
        takes_any = any(it.kind == it.VAR_KEYWORD for it in self._inputs)
        config = ConfigDict(extra="allow" if takes_any else "forbid")
        shape: Any = TypedDict("Inputs", fields)  # type: ignore[misc]
        return TypeAdapter(with_config(config)(shape))


class _LenientSchema(GenerateJsonSchema):
    """A type that JSON Schema cannot describe takes anything."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what is defined later, or only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    return annotation in (parameter.empty, Any) or "Context" in str(annotation)


def _field(hint: Any, parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default]
    return hint if parameter.default is parameter.empty else NotRequired[hint]


def _wrong_inputs(name: str, error: ValidationError) -> str:
    return "; ".join(
        f"{name}.{'.'.join(map(str, fault['loc']))}: {problem_of(fault)}"
        for fault in error.errors()
    )


def _crash(attempt: Attempt, error: BaseException) -> Result:
    frames = error.__traceback__
    while (
        frames
        and frames.tb_next
        and frames.tb_frame.f_globals.get("__name__", "").startswith("runyard.")
    ):
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    whole = masking.everything.text("".join(report.format()))
    attempt.write(whole.encode(errors="backslashreplace"))
    result = failure("".join(report.format_exception_only()).strip())
    return result._replace(detail=escaped(whole, _MOST_DETAIL))


def _await(awaitable: Awaitable[Any], attempt: Attempt) -> Any:
    async def main() -> Any:
        task, loop = asyncio.ensure_future(awaitable), asyncio.get_running_loop()

        def kill() -> None:
            attempt.handle = None
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(task.cancel)

        attempt.watch(SimpleNamespace(terminate=lambda: None, kill=kill))
        return await task

    return asyncio.run(main())
