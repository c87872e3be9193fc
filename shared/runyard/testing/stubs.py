"""Stand-ins for the children of a parent flow."""

from collections.abc import Callable
from copy import copy
from inspect import Parameter, Signature
from typing import Any

from runyard.flows.flow import Flow
from runyard.flows.function import FunctionFlow
from runyard.handlers.handler import Handler


def stubbed_flow(name: str, declared: Flow | None, function: Callable[..., Any]) -> Flow:
    """What the app declares still holds: the inputs, the timeout and the retries."""
    if declared is None:
        return FunctionFlow(function, name, None, 0, ())
    if isinstance(declared, FunctionFlow):
        return _with_function(declared, function)

    def command(ctx: Any, /, **inputs: Any) -> Any:
        return function(ctx, **inputs)

    inputs = [Parameter(it, Parameter.KEYWORD_ONLY) for it in declared.inputs_schema()["required"]]
    vars(command)["__signature__"] = Signature([Parameter("_", Parameter.POSITIONAL_ONLY), *inputs])
    return FunctionFlow(command, name, declared.timeout, declared.retries, ())


def stubbed_handler(name: str, declared: Handler | None, function: Callable[..., Any]) -> Handler:
    return _with_function(declared, function) if declared else Handler(function, name)


def _with_function[Declared: FunctionFlow](
    declared: Declared, function: Callable[..., Any]
) -> Declared:
    declared.prepare()  # The annotations are read now, from the real function.
    stub = copy(declared)
    stub._function = function
    return stub
