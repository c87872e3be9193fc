"""A run from its submit to its end, in memory."""

from datetime import timedelta
from typing import Any
from uuid import uuid4

import orjson

from runyard.flows.flow import Flow
from runyard.runs.models import Run
from runyard.runs.requests import DEFAULTS, Request
from runyard.slots.attempt import TIMED_OUT, Attempt, Result, failure
from runyard.stores.tables import SYSTEM_USER
from runyard.testing.results import RunResult
from runyard.testing.worker import MemoryHost, execute
from runyard.testing.world import MACHINE, World


class MemoryRun:
    def __init__(self, world: World, request: Request) -> None:
        self._world = world
        self._host = MemoryHost(world.vault)
        self._inputs = orjson.dumps(request["inputs"]).decode()
        stored = {"id": uuid4(), "owner": SYSTEM_USER, "enqueued_on": world.now}
        self.row = Run.model_validate(DEFAULTS | orjson.loads(orjson.dumps(request)) | stored)

    def work_as_child(self) -> None:
        flow = self._world.flow(self.row.flow)
        self._world.now = self.row.enqueued_on
        self.work(flow, self._world.stubs[flow.name].takes)

    def work(self, flow: Flow, takes: timedelta = timedelta(0)) -> None:
        world, row = self._world, self.row
        timeout = row.timeout or flow.timeout
        for number in range(1, flow.retries + 2):
            attempt = Attempt(
                str(row.id), number, flow.name, self._inputs, MACHINE, row.run_as, timeout
            )
            started_on = world.now
            result = execute(flow, attempt, self._host, lambda _: {"client": world.client})
            if timeout and takes.total_seconds() > timeout:
                attempt.stop_reason = TIMED_OUT
                attempt.finish(failure(""))
                result = attempt.result or result
            world.now += min(takes, timedelta(seconds=timeout)) if timeout else takes
            if number > flow.retries or not _is_retried(flow, result):
                break
            world.back_off(number - 1)
        ending: dict[str, Any] = {
            "state": "succeeded" if result.outcome == "succeeded" else "failed",
            "output": orjson.loads(result.output or b"null"),
            "error_code": result.code,
            "error_message": result.message,
            "progress": attempt.progress,
            "attempt": number,
            "machine": MACHINE,
            "timeout": timeout,
            "app_version": world.app.version,
            "started_on": started_on,
            "completed_on": world.now,
        }
        self.row = Run.model_validate(dict(row) | ending)

    def result(self) -> RunResult:
        host = self._host
        seen = {"log": host.log(), "attachments": host.attachments, "reports": host.reports}
        return RunResult.model_validate(dict(self.row) | seen)


def _is_retried(flow: Flow, result: Result) -> bool:
    """The rule of `end_attempt` in attempts.sql."""
    return result.outcome == ("transient" if flow.retry_on else "failed")
