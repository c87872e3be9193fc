"""Submits runs: one statement in Postgres, and then their places in Redis."""

from collections import defaultdict
from operator import itemgetter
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
from runyard.queues.index import Entry, kind_of
from runyard.queues.outbox import RELAY_AFTER_SECONDS
from runyard.queues.queue import Queue
from runyard.runs.models import Run
from runyard.runs.requests import Request
from runyard.stores import tables
from runyard.stores.connect import Stores
from runyard.stores.enlisting import Transaction, enlisted, insisting
from runyard.stores.postgres import Postgres, Refused

_runs_of = TypeAdapter(list[Run]).validator.validate_python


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
    encoded = orjson.dumps(requests)
    arguments = {
        "owner": owner,
        "runs": encoded.decode(),
        "count": len(requests),
        "checks": _checks(requests),
    }
    try:
        if transaction is None:
            reply = insisting(
                lambda: _insert(stores.postgres, None, arguments, RELAY_AFTER_SECONDS), requests
            )
            _enqueue(stores, requests, reply)
        else:
            with enlisted(stores.postgres, transaction) as connection:
                reply = _insert(stores.postgres, connection, arguments, 0.0)
    except Refused as refused:
        code, index = refused.args[0], int(refused.args[1])
        error = _worded(stores, caller, code, requests[index])
        raise type(error)(f"runs[{index}]: {error}" if bulk else str(error)) from None
    return _as_runs(orjson.loads(encoded), owner, reply)


def _checks(requests: list[Request]) -> str:
    """Each target and flow once, with the first run that names them."""
    firsts: dict[tuple[str, str | None], int] = {}
    for index, request in enumerate(requests):
        flow = request["flow"] if request.pop("check", True) else None
        firsts.setdefault((request["target"], flow), index)
    checks = [{"target": target, "flow": flow, "index": i} for (target, flow), i in firsts.items()]
    return orjson.dumps(checks).decode()


def _insert(
    postgres: Postgres, within: Connection | None, arguments: dict[str, Any], delay: float
) -> Any:
    [(reply,)] = postgres.call("submit_runs", within, **arguments, relay_after=delay)
    return orjson.loads(reply)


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


def _enqueue(stores: Stores, requests: list[Request], reply: Any) -> None:
    by_target: dict[str, list[Entry]] = defaultdict(list)
    new = (pair for pair in zip(reply["places"], requests, strict=True) if pair[0] is not None)
    for place, request in sorted(new, key=itemgetter(0)):
        kind = kind_of(request["mode"], request["flow"], request.get("requires", ()))
        entry = (request["id"], "1", str(place), kind, request["account"])
        by_target[request["target"]].append(entry)
    for target, entries in by_target.items():
        stores.redis.attempt(Queue(stores, target).put, entries, reply["outbox"][target])


def _as_runs(rows: list[Request], owner: str, reply: Any) -> list[Run]:
    enqueued_on = reply["enqueued_on"]
    for row in rows:
        row["owner"], row["enqueued_on"] = owner, enqueued_on
    for index, stored in (reply["stored"] or {}).items():
        rows[int(index)] = stored | {"moved_to_top": stored["moved"] is not None}
    runs: list[Run] = _runs_of(rows)
    return runs
