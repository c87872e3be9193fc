"""Retrying by hand: a new run takes the place, and the key, of one that did not succeed."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any
from uuid import UUID

import orjson
from sqlalchemy import JSON, Connection, Text, Uuid, cast, func, insert, literal, select, update

from runyard.access.grants import SYSTEM
from runyard.access.policy import Condition, Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput, InvalidState, NotFound, missing
from runyard.flows.catalog import FlowInfo, Flows
from runyard.garbage import uncollected
from runyard.jobs.requests import next_depth
from runyard.queues.entries import among
from runyard.queues.queue import sync_queues
from runyard.runs.models import Run, State
from runyard.runs.submit import submit
from runyard.slots.attempt import LOST, TIMED_OUT
from runyard.stores.connect import Stores
from runyard.stores.tables import SYSTEM_USER, run, run_event
from runyard.values import to_json_object

# Their work may have been done.
UNKNOWN_OUTCOMES = (LOST, TIMED_OUT)
_COPIED = ("flow", "target", "run_as", "account", "mode", "priority", "requires", "key", "batch")
_SUCCEEDED_LATE = func.coalesce(run.c.late_result["state"].as_string() == "succeeded", False)


def retry(
    stores: Stores,
    caller: Caller,
    which: Condition,
    include_unknown: bool,
    inputs: Mapping[str, Any] | None = None,
) -> list[Run]:
    """Retry those of the runs that can be, in their first order. All or nothing."""
    next_depth(caller)
    policy = Policy(stores, caller).pinned()
    wanted = [
        which,
        policy.own_runs(),
        run.c.state.in_(("failed", "canceled")),
        run.c.retried_as.is_(None),
        ~_SUCCEEDED_LATE,
    ]
    if not include_unknown:
        wanted.append(func.coalesce(run.c.error_code, "").not_in(UNKNOWN_OUTCOMES))
    grants, flows = policy.grants, cache(Flows(stores, Caller(SYSTEM_USER)).get)
    columns = select(
        *run.c[_COPIED], *run.c["id", "owner", "asked_timeout"], cast(run.c.inputs, Text)
    )
    with uncollected(), stores.postgres.transaction(patient=True) as connection:
        locking = columns.where(*wanted).order_by(run.c.rank).with_for_update(key_share=True)
        old = connection.execute(locking).all()
        keyed = among(it.id for it in old if it.key)
        connection.execute(update(run).where(keyed).values(key=None))
        new: list[Run] = []
        for owner, rows in groupby(old, attrgetter("owner")):
            # The owner stays, since keys are theirs. The right to submit is the caller's.
            as_owner = replace(caller, user=owner, grants=SYSTEM if grants.admin else grants)
            requests = [_request(row, flows, inputs) for row in rows]
            new += submit(stores, as_owner, requests, connection, bulk=False)
        if new:
            _link(connection, policy, {it.id: its.id for it, its in zip(old, new, strict=True)})
        if new and inputs is not None:  # Work lists look for these, by the key.
            entries = [{"run_id": it.id, "detail": it.key or ""} for it in new]
            connection.execute(
                insert(run_event).values(event="corrected", actor=policy.user), entries
            )
    sync_queues(stores, new)
    return [its.model_copy(update={"retry_of": it.id}) for it, its in zip(old, new, strict=True)]


def refusal(found: Run) -> InvalidState:
    """Why `retry` has left this run out."""
    if found.retried_as:
        why = f"it has been, as run {found.retried_as}"
    elif found.state not in (State.FAILED, State.CANCELED):
        why = f"its state is {found.state}"
    elif found.late_result and found.late_result.state == State.SUCCEEDED:
        why = "its machine has since reported that it succeeded"
    else:
        why = (
            f"after {found.error_code} it may have done its work. "
            "Check that it has not, and then retry it with include_unknown"
        )
    return InvalidState(f"Run {found.id} cannot be retried: {why}.")


def _request(
    row: Any, flows: Callable[[str, str], FlowInfo], corrections: Mapping[str, Any] | None
) -> dict[str, Any]:
    inputs = row.inputs
    if corrections is not None:
        kept, given = orjson.loads(inputs), orjson.loads(to_json_object("inputs", corrections))
        schema = None
        with suppress(NotFound):
            schema = flows(row.flow, row.target).inputs_schema
        if schema and not schema.get("additionalProperties"):
            known = schema.get("properties", {})
            for name in given.keys() - known.keys():
                raise InvalidInput(f"inputs: {missing('input', name, known, 'Leave it out.')}")
            kept = {name: value for name, value in kept.items() if name in known}
        inputs = to_json_object("inputs", kept | given)
    return dict(zip(_COPIED, row, strict=False)) | {
        "inputs": orjson.Fragment(inputs),
        "timeout": row.asked_timeout,
        "check": False,
    }


def _link(connection: Connection, policy: Policy, successors: dict[UUID, UUID]) -> None:
    as_json = orjson.dumps(successors, option=orjson.OPT_NON_STR_KEYS).decode()
    pairs = func.json_each_text(cast(literal(as_json), JSON)).table_valued("key", "value")
    old, new = cast(pairs.c.key, Uuid), cast(pairs.c.value, Uuid)
    connection.execute(update(run).where(run.c.id == old).values(retried_as=new))
    connection.execute(update(run).where(run.c.id == new).values(retry_of=old))
    events = select(old, literal("retried"), literal(policy.user), "as run " + cast(new, Text))
    connection.execute(
        insert(run_event).from_select(["run_id", "event", "actor", "detail"], events)
    )
    policy.audit(connection, "retried", "run", *successors)
