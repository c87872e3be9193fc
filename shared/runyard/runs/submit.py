"""Submits runs: one statement in Postgres, and their places in Redis."""

from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import Any

import orjson
from pydantic import TypeAdapter
from sqlalchemy import Connection, exists, select

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput, RunyardError
from runyard.fleet.changes import no_such_group
from runyard.flows.catalog import Flows
from runyard.ids import give_ids
from runyard.queues.index import kind_of
from runyard.queues.outbox import RELAY_AFTER_SECONDS
from runyard.runs.models import Run
from runyard.runs.placing import Placing
from runyard.runs.requests import DEFAULTS, Request
from runyard.stores import tables
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction, announcing, enlisted, insisting, keyless
from runyard.stores.postgres import Refused, Rows, array_text

_runs_of = TypeAdapter(list[Run]).validator.validate_python
_DRAFT = DEFAULTS | {"owner": "", "enqueued_on": datetime.min}


def submit(
    stores: Stores,
    caller: Caller,
    requests: list[Request],
    transaction: Transaction | None,
    bulk: bool,
) -> list[Run]:
    if not requests:
        return []
    Policy(stores, caller).require_submit(requests)
    give_ids(requests)
    if caller.parent_id or caller.depth:
        for request in requests:
            request["parent_id"], request["depth"] = caller.parent_id, caller.depth
    owner, transaction = caller.user, caller.joining(transaction)
    parts, encoded = _parts(requests), orjson.dumps(requests)
    runs: list[Run] = []
    kinds: list[str] = []
    placing = Placing(stores)

    def draft() -> None:
        if not runs:
            runs.extend(_runs_of([_DRAFT | row for row in orjson.loads(encoded)]))
            kinds.extend(kind_of(run.mode, run.flow, run.requires) for run in runs)

    def insert(within: Connection | None, fresh: bool) -> Rows:
        return stores.postgres.call(
            "submit_runs_fresh" if fresh else "submit_runs",
            within,
            draft,
            partial(placing.put, requests, kinds),
            owner=owner,
            runs=encoded.decode(),
            count=len(requests),
            parts=parts,
            **announcing(within, fresh, requests, len(encoded)),
            relay_after=0.0 if within else RELAY_AFTER_SECONDS,
        )

    try:
        if transaction is None:
            with placing:
                [(reply,)] = insisting(partial(insert, None), requests)
        else:
            with enlisted(stores.postgres, transaction) as connection:
                [(reply,)] = insert(connection, keyless(requests))
    except Refused as refused:
        code, index = refused.args[0], int(refused.args[1])
        error = _worded(stores, caller, code, requests[index])
        raise type(error)(f"runs[{index}]: {error}" if bulk else str(error)) from None
    draft()
    return _completed(runs, owner, orjson.loads(reply))


def _parts(requests: list[Request]) -> str:
    indexes: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        flow = request["flow"] if request.pop("check", True) else None
        indexes[request["target"], flow].append(index)
    parts = [
        {
            "target": target,
            "flow": flow,
            "index": its[0],
            "ids": array_text([requests[index]["id"] for index in its]),
        }
        for (target, flow), its in indexes.items()
    ]
    return orjson.dumps(parts).decode()


def _worded(stores: Stores, caller: Caller, code: str, request: Request) -> RunyardError:
    if code == "RY001":
        return no_such_group(
            stores.postgres,
            request["target"],
            "target",
            Policy(stores, caller).visible(tables.group),
        )
    if code == "RY002":
        return Flows(stores, caller).unknown(request["flow"])
    return InvalidInput(f"key: {request['key']!r} was already used for a run with other inputs")


def require_flow(stores: Stores, caller: Caller, flow: str, target: str) -> None:
    """The check that `submit_runs` makes, for a run that is to be submitted later."""
    known = exists().where(tables.flow.c.name == flow)
    if stores.postgres.rows(
        select(tables.machine).filter_by(group_name=target).where(~known).limit(1)
    ):
        raise Flows(stores, caller).unknown(flow)


def _completed(drafts: list[Run], owner: str, reply: Any) -> list[Run]:
    known = {"owner": owner, "enqueued_on": datetime.fromisoformat(reply["enqueued_on"])}
    for run in drafts:
        run.__dict__.update(known)
    for index, stored in (reply["stored"] or {}).items():
        drafts[int(index)] = Run(**stored, moved_to_top=stored["moved"] is not None)
    return drafts
