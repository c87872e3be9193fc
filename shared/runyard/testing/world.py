"""What the runs and jobs of one harness share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from runyard.flows.app import App
from runyard.flows.flow import Flow
from runyard.handlers.handler import Handler
from runyard.jobs.endings import longest_delay
from runyard.slots.vault import Vault
from runyard.testing.stubs import stubbed_flow, stubbed_handler

MACHINE = "test"


@dataclass(frozen=True)
class Stub:
    """With no function, the app's own is executed."""

    function: Callable[..., Any] | None = None
    takes: timedelta = timedelta(0)


@dataclass
class World:
    app: App
    vault: Vault
    client: Any
    # The time of whatever is executing. Children work side by side, so each starts from its own.
    now: datetime
    stubs: dict[str, Stub] = field(default_factory=dict)
    keys: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    sequence: count[int] = field(default_factory=lambda: count(1))

    def flow(self, name: str) -> Flow:
        declared = self.app.flows.get(name)
        if function := self._function(name, declared):
            return stubbed_flow(name, declared, function)
        return self.app.flows[name]

    def handler(self, name: str) -> Handler:
        declared = self.app.handlers.get(name)
        if function := self._function(name, declared):
            return stubbed_handler(name, declared, function)
        return self.app.handlers[name]

    def back_off(self, retries_used: int) -> None:
        self.now += longest_delay(retries_used)

    def _function(self, name: str, declared: Flow | None) -> Callable[..., Any] | None:
        # A child may well pay an invoice, so none is executed unless the test says so.
        stub = self.stubs.get(name)
        if not (stub and (stub.function or declared)):
            real = f", or harness.real({name!r}) to execute it" if declared else ""
            raise AssertionError(
                f"The child {name!r} has no stub. Call harness.stub({name!r}, ...){real}."
            )
        return stub.function
