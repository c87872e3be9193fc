"""Responses, with Dataverse's headers and its form of times."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import orjson
from fastapi import Response
from pydantic import AfterValidator, AwareDatetime

NAMESPACE = "Microsoft.Dynamics.CRM"
# Files and logs are users' own content, which a browser must not take for a page.
HEADERS = {"OData-Version": "4.0", "Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
_JSON = "application/json; odata.metadata=minimal"
_TIMES = orjson.OPT_UTC_Z | orjson.OPT_OMIT_MICROSECONDS


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]


def encoded(value: Any) -> bytes:
    return orjson.dumps(value, option=_TIMES)


def response(
    content: str | bytes | None = None,
    media_type: str | None = None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    return Response(content, status, {**HEADERS, **(headers or {})}, media_type)


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return response(encoded(body), _JSON, status, headers)


def no_content() -> Response:
    return response(status=204)
