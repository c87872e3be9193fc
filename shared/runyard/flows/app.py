"""`App`, on which users declare their flows."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, overload

from pydantic import Field

from runyard.errors import InvalidInput
from runyard.flows.command import CommandFlow
from runyard.flows.context import Context
from runyard.flows.flow import Flow
from runyard.flows.function import FunctionFlow

_Function = TypeVar("_Function", bound=Callable[..., Any])


class App:
    def __init__(self) -> None:
        self.flows: dict[str, Flow] = {}
        self.flow(simulate)

    @overload
    def flow(self, function: _Function, /) -> _Function: ...

    @overload
    def flow(
        self,
        /,
        *,
        name: str | None = None,
        timeout: float | None = None,
        retries: int = 0,
        requires: Iterable[str] = (),
    ) -> Callable[[_Function], _Function]: ...

    def flow(
        self,
        function: _Function | None = None,
        /,
        *,
        name: str | None = None,
        timeout: float | None = None,
        retries: int = 0,
        requires: Iterable[str] = (),
    ) -> _Function | Callable[[_Function], _Function]:
        """Declare a function as a flow. It takes a `Context`, then its inputs by keyword."""

        def declare(function: _Function) -> _Function:
            if not callable(function):
                raise InvalidInput("To name a flow, write @app.flow(name=...).")
            self._add(FunctionFlow(function, name or function.__name__, timeout, retries, requires))
            return function

        return declare if function is None else declare(function)

    def command_flow(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        retries: int = 0,
        requires: Iterable[str] = (),
    ) -> None:
        """Declare a program as a flow. Each `{name}` in an argument is replaced by that input."""
        self._add(CommandFlow(name, command, cwd, env or {}, timeout, retries, requires))

    def _add(self, flow: Flow) -> None:
        if self.flows.setdefault(flow.name, flow) is not flow:
            raise InvalidInput(f"{flow.name}: there is already a flow of this name")


def simulate(ctx: Context, seconds: Annotated[float, Field(ge=0)] = 0, fail: bool = False) -> None:
    """The flow that every agent has, for trials and load tests."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0 and not ctx.canceled:
        time.sleep(min(left, 0.1))
    if fail:
        raise RuntimeError("Failing, as asked.")
