"""The calls that a parent flow has made. A replay gets their results back, in the same order."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import orjson
from sqlalchemy import Connection, insert, select

from runyard import errors
from runyard.handlers.progress import Progress
from runyard.jobs.requests import digest_of
from runyard.slots.attempt import Result
from runyard.stores.job_tables import job_step
from runyard.stores.postgres import Postgres, Rows, as_json
from runyard.values import MAX_DATA_BYTES, to_json

# Refusals are recorded too, so that a flow that caught one takes the same path again.
_REFUSALS = (errors.InvalidInput, errors.InvalidState, errors.NotFound, errors.PermissionDenied)


class Journal:
    def __init__(
        self,
        postgres: Postgres,
        job_id: str,
        progress: Progress,
        interrupt: Callable[[Result], NoReturn],
    ) -> None:
        self._postgres = postgres
        self._job_id = job_id
        self._progress = progress
        self._interrupt = interrupt
        self._made = 0

    @property
    def replaying(self) -> bool:
        return self._made < len(self._recorded)

    def step(
        self, call: str, arguments: Any, action: Callable[[Connection], Any], done: bool
    ) -> Any:
        """Do `action` and record its result in one transaction, or replay that result.

        A pause or a cancel takes effect here first, unless the work is `done` already.
        """
        digest = digest_of(to_json("arguments", arguments, MAX_DATA_BYTES))
        if self.replaying:
            before = self._recorded[self._made]
            if (before.call, before.digest) != (call, digest):
                now = "other arguments" if before.call == call else call
                self._interrupt(self.mismatch(now))
            outcome = before.result
        else:
            outcome = self._progress.patiently(lambda: self._record(call, digest, action, done))
        self._made += 1
        if "refusal" in outcome:
            raise getattr(errors, outcome["refusal"])(outcome["message"])
        return outcome["value"]

    def mismatch(self, now: str) -> Result:
        return Result(
            "mismatched",
            message=f"Its code has changed: call {self._made + 1} was "
            f"{self._recorded[self._made].call}, and now there is {now}. "
            "Roll the code back and resume the job, or cancel it.",
        )

    @cached_property
    def _recorded(self) -> Rows:
        steps = select(job_step).where(job_step.c.id == self._job_id).order_by(job_step.c.number)
        return self._progress.patiently(lambda: self._postgres.rows(steps))

    def _record(
        self, call: str, digest: str, action: Callable[[Connection], Any], done: bool
    ) -> Any:
        this = {"id": self._job_id, "number": self._made}
        with self._postgres.transaction(patient=True) as connection:
            self._progress.hold(connection, regardless=done)
            # It is there already if the reply to the commit was lost.
            if earlier := connection.scalar(select(job_step.c.result).filter_by(**this)):
                return earlier
            try:
                outcome = {"value": action(connection)}
            except _REFUSALS as refusal:
                outcome = {"refusal": type(refusal).__name__, "message": str(refusal)}
            encoded = orjson.dumps(outcome, default=lambda model: model.model_dump(mode="json"))
            result = as_json(orjson.Fragment(encoded))
            connection.execute(
                insert(job_step).values(call=call, digest=digest, result=result, **this)
            )
        return orjson.loads(encoded)
