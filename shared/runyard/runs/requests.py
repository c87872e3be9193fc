"""Checks what a producer asks for, before anything is stored."""

from collections.abc import Iterable, Mapping
from typing import Any, NotRequired

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from runyard.errors import InvalidInput
from runyard.ids import new_ids
from runyard.runs.models import Mode, Priority
from runyard.values import Name, Names, Seconds, account_of, first_fault, to_json

Request = dict[str, Any]


@with_config(ConfigDict(extra="forbid", use_enum_values=True))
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
_NO_INPUTS = orjson.Fragment(b"{}")


def row_label(index: int, bulk: bool) -> str:
    return f"runs[{index}]: " if bulk else ""


def checked_requests(given: Iterable[Mapping[str, Any]], bulk: bool) -> list[Request]:
    """Rows for `submit_runs`. They have their ids already, so sending them twice is harmless."""
    requests: list[Request] = []
    try:
        for arguments in given:
            requests.append(_checked(arguments))
    except InvalidInput as error:
        raise InvalidInput(f"{row_label(len(requests), bulk)}{error}") from None
    for request, run_id in zip(requests, new_ids(len(requests)), strict=True):
        request["id"] = run_id
    return requests


def _checked(arguments: Mapping[str, Any]) -> Request:
    try:
        request: Request = _validate(arguments)
    except ValidationError as error:
        where, problem = first_fault(error)
        raise InvalidInput(f"{where[0]}: {problem}" if where else problem) from None
    request.setdefault("priority", "normal")
    request["account"] = account_of(request.get("run_as"))
    if request.setdefault("mode", "unattended") == "attended" and not request["account"]:
        raise InvalidInput("run_as: an attended run needs the user whose session it is to use")
    if "requires" in request:
        request["requires"] = sorted(request["requires"])
    request["inputs"] = _encoded(request.get("inputs"))
    return request


def _encoded(inputs: Any) -> orjson.Fragment:
    if inputs is None:
        return _NO_INPUTS
    encoded = to_json("inputs", inputs)
    if encoded[:1] != b"{":
        raise InvalidInput("inputs: must be a dict of the flow's arguments")
    return orjson.Fragment(encoded)
