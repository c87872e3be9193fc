"""`Client.events`: synchronous steps now, and a job for each asynchronous one."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import orjson
from sqlalchemy import Connection

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput
from runyard.flows.app import App
from runyard.jobs.codes import SYSTEM_EVENT
from runyard.jobs.enqueue import enqueue
from runyard.jobs.models import Event, Job
from runyard.jobs.requests import Row, next_depth, row_for
from runyard.jobs.wake import wake_workers
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction, enlisted
from runyard.values import MAX_DATA_BYTES, checked, checked_name, to_json
lazy from runyard.client import Client


class _StepRaised(Exception):
    """Carries a step's error out, so that one from its own SQL is not taken for an outage."""


class Events:
    def __init__(
        self, stores: Stores, caller: Caller, app: App | None, inside: Callable[..., Client]
    ) -> None:
        self._stores = stores
        self._caller = caller
        self._app = app
        self._inside = inside

    def publish(
        self,
        message: str,
        entity: str,
        payload: Any = None,
        *,
        regarding: UUID | str | None = None,
        transaction: Transaction | None = None,
    ) -> list[Job]:
        """Returns the jobs of the asynchronous steps. A synchronous one that raises undoes all."""
        if self._app is None:
            raise InvalidInput("Publishing needs the steps: create the client as Client(app=app).")
        event = Event(
            message=checked_name("message", message),
            entity=checked_name("entity", entity),
            payload=orjson.loads(to_json("payload", payload, MAX_DATA_BYTES)),
            regarding=checked("regarding", UUID | None, getattr(regarding, "id", regarding)),
            depth=next_depth(self._caller),
            published_by=self._caller.user,
            published_on=datetime.now(UTC),
        )
        steps = self._app.steps_for(event.message, event.entity)
        Policy(self._stores, self._caller).require_shared(step.name for step in steps)
        try:
            return self._publish(self._app, event, self._caller.joining(transaction))
        except _StepRaised as carrier:
            error: Exception = carrier.args[0]
        raise error

    def _publish(self, app: App, event: Event, transaction: Transaction | None) -> list[Job]:
        postgres = self._stores.postgres
        if transaction is not None:
            with enlisted(postgres, transaction) as connection:
                return self._pipeline(app, event, connection)
        if not any(step.mode == "sync" for step in app.steps_for(event.message, event.entity)):
            return self._pipeline(app, event, None)
        with postgres.transaction(patient=True) as connection:
            jobs = self._pipeline(app, event, connection)
        wake_workers(self._stores, 0)
        return jobs

    def _pipeline(self, app: App, event: Event, connection: Connection | None) -> list[Job]:
        steps = app.steps_for(event.message, event.entity)
        try:
            for step in (it for it in steps if it.mode == "sync"):
                client = self._inside(depth=event.depth, transaction=connection)
                step.call_now(client, connection, event)
        except Exception as error:
            raise _StepRaised(error) from None
        rows = [step_row(self._caller, it.name, event) for it in steps if it.mode == "async"]
        return enqueue(self._stores, self._caller, rows, connection, bulk=False)


def step_row(caller: Caller, step: str, event: Event) -> Row:
    about = {"message_name": event.message, "entity": event.entity, "regarding": event.regarding}
    return row_for(caller, step, {"event": dict(event)}, operation_type=SYSTEM_EVENT, **about)
