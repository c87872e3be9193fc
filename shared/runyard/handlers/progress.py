"""A running handler's dealings with its own job, which outlast outages and end at a stop."""

import time
from collections.abc import Callable
from typing import Any, NoReturn

import orjson
lazy from sqlalchemy import Connection

from runyard.errors import Unavailable
from runyard.jobs.codes import StatusCode
from runyard.slots.attempt import Attempt, Result
from runyard.values import MAX_MESSAGE, MAX_NAME, escaped, to_json
lazy from runyard.handlers.host import hold_job

_STOPPED = Result("released")


class Progress:
    def __init__(self, attempt: Attempt, interrupt: Callable[[Result], NoReturn]) -> None:
        self._attempt = attempt
        self._interrupt = interrupt

    def prepare(self) -> None:
        attempt = self._attempt
        if attempt.recurs and attempt.number == 1 and (ending := self._ask("objection")):
            self._interrupt(ending)
        attempt.inputs = attempt.inputs or self._ask("data")

    def saved(self) -> Any:
        return self._ask("saved")

    def checkpoint(self, state: Any) -> Any:
        """Returns the state as it will be read back."""
        encoded = to_json("state", state)
        self._go_on_if(self._ask("checkpoint", encoded.decode()))
        return orjson.loads(encoded)

    def hold(self, connection: Connection, regardless: bool = False) -> None:
        """Lock the job for a step of work that counts as progress, unless it is to stop."""
        status = hold_job(connection, self._attempt)
        if status is None or not regardless:
            self._go_on_if(status)

    def say(self, message: str) -> None:
        self._ask("say", escaped(str(message), MAX_MESSAGE))

    def name_stage(self, name: str) -> None:
        self._ask("name_stage", escaped(str(name), MAX_NAME))

    def patiently[T](self, action: Callable[[], T]) -> T:
        """An outage is no fault of the job's. If it lasts, the worker stops the attempt."""
        while True:
            try:
                return action()
            except Unavailable:
                if self._attempt.stop_reason:
                    self._interrupt(_STOPPED)
                time.sleep(0.25)

    def _ask(self, service: str, *arguments: str) -> Any:
        return self.patiently(lambda: self._attempt.ask(service, *arguments))

    def _go_on_if(self, status: int | None) -> None:
        if self._attempt.stop_reason or status != StatusCode.IN_PROGRESS:
            self._interrupt(_STOPPED)
