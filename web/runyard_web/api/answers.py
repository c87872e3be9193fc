"""Responses, with Dataverse's headers and its form of times."""

from collections.abc import Mapping
from datetime import UTC
from typing import Annotated, Any

import orjson
from fastapi import Response
from pydantic import AfterValidator

from runyard.values import Moment

NAMESPACE = "Microsoft.Dynamics.CRM"
# Files and logs are users' own content, which a browser must not take for a page.
HEADERS = {"OData-Version": "4.0", "Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
_JSON = "application/json; odata.metadata=minimal"
_TIMES = orjson.OPT_UTC_Z | orjson.OPT_OMIT_MICROSECONDS


Time = Annotated[Moment, AfterValidator(lambda time: time.astimezone(UTC))]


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
