"""Checks a request for a job, and turns it into a row for `enqueue_jobs`."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, NotRequired, TypedDict

import orjson
from pydantic import ConfigDict, TypeAdapter, with_config

from runyard.caller import Caller
from runyard.errors import InvalidInput, InvalidState
from runyard.jobs.codes import RESERVED_PREFIX, ZONE_CODES, extension_id
from runyard.values import MAX_DATA_BYTES, Moment, Name, to_json_object, validated

MAX_DEPTH = 8

type Row = dict[str, Any]


@with_config(ConfigDict(extra="forbid"))
class _Arguments(TypedDict):
    name: Name
    data: NotRequired[Any]
    dependency_token: NotRequired[Name | None]
    postpone_until: NotRequired[Moment | None]
    recurrence: NotRequired[Name | None]
    start: NotRequired[Moment | None]
    timezone: NotRequired[Name | None]
    key: NotRequired[Name | None]


_validate = TypeAdapter(_Arguments).validator.validate_python
_extension_id = lru_cache(maxsize=1024)(extension_id)


def checked_row(caller: Caller, arguments: Mapping[str, Any]) -> Row:
    given: Row = validated(_validate, arguments)
    name = given.pop("name")
    if name.startswith(RESERVED_PREFIX):
        raise InvalidInput(f"name: jobs named {RESERVED_PREFIX}* are started by Runyard alone")
    if given.get("recurrence"):
        for other in ("dependency_token", "postpone_until"):
            if given.get(other):
                raise InvalidInput(f"{other}: a recurring job cannot have one")
    elif other := next((it for it in ("start", "timezone") if given.get(it)), ""):
        raise InvalidInput(f"{other}: needs a recurrence. To delay one job, use postpone_until")
    return row_for(caller, name, **given)


def row_for(caller: Caller, handler: str, data: Any = None, **columns: Any) -> Row:
    encoded = to_json_object("data", data, MAX_DATA_BYTES)
    row = {
        "handler": handler,
        "extension": _extension_id(handler),
        "depth": next_depth(caller),
        "message_name": "ExecuteAsync",
        "zone_code": ZONE_CODES["UTC"],
        "data": orjson.Fragment(encoded.decode()),
    }
    if caller.parent_id:
        row["parent_id"] = caller.parent_id
    if caller.team:
        row["team"] = caller.team
    if columns.get("key"):
        rule = columns.get("recurrence")
        row["digest"] = digest_of(orjson.dumps([row["data"], rule]) if rule else encoded)
    return row | columns


def next_depth(caller: Caller) -> int:
    if caller.depth >= MAX_DEPTH:
        raise InvalidState(
            f"Refused as a loop: jobs and events have started each other {MAX_DEPTH} deep."
        )
    return caller.depth + 1


def digest_of(encoded: bytes) -> str:
    """The same for JSON that differs only in the order of its keys."""
    return sha256(orjson.dumps(orjson.loads(encoded), option=orjson.OPT_SORT_KEYS)).hexdigest()
