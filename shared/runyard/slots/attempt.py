"""One attempt at a piece of work, from its start in Postgres until its end is recorded."""

import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from runyard.slots import masking
from runyard.slots.output import LogBuffer
from runyard.values import MAX_MESSAGE, escaped

# Why an attempt is told to stop. The others are the error codes that it then ends with.
CANCELED = "canceled"
RELEASED = "released"
TIMED_OUT = "RunTimeout"
SIGNED_OUT = "SessionSignedOut"
LOST = "MachineLost"


class Result(NamedTuple):
    """`outcome` is one of `end_attempt`'s, or a job's waiting, missed or mismatched."""

    outcome: str
    output: bytes | None = None  # JSON
    code: str | None = None
    message: str | None = None
    detail: str | None = None


def failure(message: str, outcome: str = "failed", code: str = "FlowError") -> Result:
    return Result(outcome, None, code, escaped(masking.everything.text(message), MAX_MESSAGE))


class Stoppable(Protocol):
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class Attempt:
    # These are class attributes until they are set, which keeps a short attempt cheap.
    result: Result | None = None
    ended_at = 0.0
    stop_reason: str | None = None
    kill_at = 0.0
    handle: Stoppable | None = None
    reported = recorded = False
    folder: Path | None = None
    progress: dict[str, Any] | None = None
    saved_progress: dict[str, Any] | None = None
    # The worker's `Host`.
    host: Any = None
    # Of a job: whether it is one of a series.
    recurs = False

    def __init__(
        self,
        id: str,
        number: int,
        name: str,
        inputs: str,
        machine: str,
        run_as: str | None = None,
        timeout: float | None = None,
        retryable: bool = False,
    ) -> None:
        self.id = id
        self.number = number
        self.name = name
        self.inputs = inputs
        self.machine = machine
        self.run_as = run_as
        self.timeout = timeout
        self.retryable = retryable
        self.started_at = time.monotonic()
        self.log: LogBuffer | None = None

    def write(self, data: bytes) -> None:
        (self.log or LogBuffer.of(self)).write(data)

    def ask(self, service: str, *arguments: Any) -> Any:
        """Call a method of the worker's `Host`."""
        return getattr(self.host, service)(self, *arguments)

    def stop(self, reason: str, grace: float) -> None:
        """Tell the attempt to stop. The first reason and the earliest time to kill it count."""
        kill_at = time.monotonic() + grace
        if self.stop_reason:
            self.kill_at = min(self.kill_at, kill_at)
            return
        self.kill_at, self.stop_reason = kill_at, reason
        self.wake_sleepers()
        if handle := self.handle:
            handle.terminate()

    def wait_for_stop(self, seconds: float) -> None:
        # Unlike an Event, this queue may be written to by a signal handler.
        bell = vars(self).setdefault("_bell", SimpleQueue())
        if not self.stop_reason:
            with suppress(Empty):
                bell.put(bell.get(timeout=seconds))  # Passed on to any other sleeper.

    def wake_sleepers(self) -> None:
        vars(self).setdefault("_bell", SimpleQueue()).put(None)

    def watch(self, handle: Stoppable) -> None:
        """Name what is to be stopped, and pass on a stop that came before it existed."""
        self.handle = handle
        if self.stop_reason:
            handle.terminate()

    def finish(self, result: Result) -> None:
        """An attempt that was stopped ends for that reason, unless it had done its work."""
        if self.stop_reason and result.outcome in ("failed", "transient", "unlisted", "lost"):
            result = self._stopped()
        if self.log:
            self.log.write(b"", last=True)
        self.inputs, self.handle, self.ended_at = "", None, time.monotonic()
        self.result = result

    def lighten(self) -> None:
        """Drop what has been recorded, since monitoring keeps the attempt for a while."""
        self.log, self.recorded = None, True
        if self.result and (self.result.output or self.result.message):
            self.result = Result(self.result.outcome, code=self.result.code)

    def _stopped(self) -> Result:
        if self.stop_reason == TIMED_OUT:
            return failure(f"It ran for longer than {self.timeout:g} s.", code=TIMED_OUT)
        if self.stop_reason == SIGNED_OUT:
            return failure(f"{self.run_as} signed out.", "refused", SIGNED_OUT)
        if self.stop_reason == LOST:
            return failure("Its agent was stopped by force.", "lost", LOST)
        if self.stop_reason == RELEASED:
            return Result("released", message="Its agent could not renew its lease.")
        return Result("canceled")
