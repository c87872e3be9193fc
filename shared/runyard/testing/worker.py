"""Executes one attempt as a worker's thread pool does, with memory in place of the stores."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

from runyard.errors import InvalidState, NotFound
from runyard.flows.context import Context
from runyard.flows.flow import Flow
from runyard.flows.function import FunctionFlow
from runyard.slots import masking
from runyard.slots.attempt import LOST, TIMED_OUT, Attempt, Result
from runyard.slots.host import Host, masked_file
from runyard.slots.output import current_attempt, route_standard_streams
from runyard.slots.vault import PREFIX, Vault, variable_for
from runyard.stores import logs
from runyard.values import checked

type Equip = Callable[[Any], dict[str, Any]]
_WATCH_SECONDS = 0.02
_GRACE_SECONDS = 1.0


class NoClient:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InvalidState(
            f"ctx.client.{name} needs the stores, and this test has none. "
            "Pass a mock or a real client, as in Harness(app, client=...)."
        )


class GivenSecrets(Vault):
    """Those of the test alone, whatever this machine has."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        given = checked("secrets", dict[str, str], secrets)
        self._variables = {PREFIX + variable_for(name): it for name, it in given.items()}
        self._folder = Path()

    def read(self, name: str) -> str:
        if not self._variables.get(PREFIX + variable_for(name)):
            raise NotFound(f"This test has no secret {name!r}. Pass it in Harness(secrets=...).")
        return super().read(name)


class MemoryHost(Host):
    """That of one run or job, over all of its attempts."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._prefix = "runyard.test."
        self.attempts: list[Attempt] = []
        self.attachments: dict[str, bytes] = {}
        self.reports: list[Any] = []

    def progress(self, attempt: Attempt, progress: dict[str, Any]) -> None:
        super().progress(attempt, progress)
        self.reports.append(progress)

    def log(self) -> str:
        chunks = [
            SimpleNamespace(attempt=attempt.number, start=start, data=data)
            for attempt in self.attempts
            for start, data in (attempt.log.unsaved() if attempt.log else ())
        ]
        return logs.joined(chunks, len(self.attempts))

    def _save(self, attempt: Attempt, name: str, content: bytes) -> None:
        self.attachments.update([masked_file(attempt, name, content)])


def execute(flow: Flow, attempt: Attempt, host: MemoryHost, equip: Equip) -> Result:
    """On a thread, so that this one can keep the time, take Ctrl-C, or be in an event loop."""
    flow, attempt.host = _equipped(flow, equip), host
    host.attempts.append(attempt)

    def serve() -> None:
        current_attempt.set(attempt)
        attempt.finish(flow.execute(attempt))

    thread = Thread(target=serve, context=copy_context(), daemon=True)
    with _as_a_worker():
        thread.start()
        try:
            while thread.is_alive():
                _watch(attempt)
                thread.join(_WATCH_SECONDS)
        except BaseException:
            attempt.stop(LOST, 0)
            _watch(attempt)
            raise
        finally:
            if attempt.folder:
                host.collect(attempt)
    assert attempt.result
    return attempt.result


@contextmanager
def as_the_caller(vault: Vault) -> Iterator[None]:
    """For synchronous steps, which read their secrets through the attempt that publishes."""
    outer = Attempt(str(UUID(int=0)), 1, "", "", "")
    outer.host = MemoryHost(vault)
    token = current_attempt.set(outer)
    try:
        with _own_masks():
            yield
    finally:
        current_attempt.reset(token)


@contextmanager
def _as_a_worker() -> Iterator[None]:
    streams = sys.stdout, sys.stderr
    route_standard_streams()
    try:
        with _own_masks():
            yield
    finally:
        sys.stdout, sys.stderr = streams


@contextmanager
def _own_masks() -> Iterator[None]:
    """One test's secret must not be masked in the next."""
    masks = masking.everything, masking.by_flow
    masking.everything, masking.by_flow = masking.new_masks()
    try:
        yield
    finally:
        masking.everything, masking.by_flow = masks


def _watch(attempt: Attempt) -> None:
    if attempt.timeout and time.monotonic() >= attempt.started_at + attempt.timeout:
        attempt.stop(TIMED_OUT, _GRACE_SECONDS)
    if attempt.stop_reason and time.monotonic() >= attempt.kill_at and (handle := attempt.handle):
        handle.kill()


def _equipped(flow: Flow, equip: Equip) -> Flow:
    """A copy whose contexts have their ways to the stores, all cached properties, filled in."""
    if not isinstance(flow, FunctionFlow):
        return flow

    def context(attempt: Attempt) -> Context:
        made = flow._context(attempt)
        vars(made).update(equip(made))
        return made

    equipped = copy(flow)
    vars(equipped)["_context"] = context
    return equipped
