"""Checks what a producer asks for, before anything is stored."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import orjson
from pydantic import ConfigDict, TypeAdapter, with_config

from runyard.errors import InvalidInput
from runyard.runs.models import Mode, Priority
from runyard.values import Name, Names, Seconds, account_of, to_json_object, validated

Request = dict[str, Any]

# A request may leave these out, which spares Postgres reading them: `submit_runs` has them too.
DEFAULTS: Request = {"mode": "unattended", "priority": "normal"}


@with_config(ConfigDict(extra="forbid"))
class _Arguments(TypedDict):
    flow: Name
    target: Name
    inputs: NotRequired[Any]
    run_as: NotRequired[Name | None]
    mode: NotRequired[Mode]
    priority: NotRequired[Priority]
    requires: NotRequired[Names]
    timeout: NotRequired[Seconds | None]
    key: NotRequired[Name | None]
    batch: NotRequired[Name | None]
    check: NotRequired[bool]


_validate = TypeAdapter(_Arguments).validator.validate_python


def checked_request(arguments: Mapping[str, Any]) -> Request:
    """A row for `submit_runs`."""
    request: Request = validated(_validate, arguments)
    request["account"] = account_of(request.get("run_as"))
    if request.get("mode") == "attended" and not request["account"]:
        raise InvalidInput("run_as: an attended run needs the user whose session it is to use")
    if "requires" in request:
        request["requires"] = sorted(request["requires"])
    # As text, since orjson's bytes hold on to 4 KiB each.
    request["inputs"] = orjson.Fragment(to_json_object("inputs", request.get("inputs")).decode())
    return request
