"""Dataverse's shape and codes for errors."""

from collections.abc import Mapping

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as RoutingError

from runyard.errors import (
    Changed,
    InvalidInput,
    InvalidState,
    NotFound,
    PermissionDenied,
    Unavailable,
)
from runyard.slots.threads import logger
from runyard.values import escaped, problem_of
from runyard_web.api.answers import json_response

UNKNOWN_SEGMENT = "0x8006088a"
_BAD_QUERY, _BAD_PAYLOAD = "0x80060888", "0x80048d19"
_BAD_JOB_STATE, _REFUSED = "0x80044162", "0x80040265"


class Refusal(HTTPException):
    """A fault in the use of the protocol, for which the client has no error."""


def error_response(
    status: int, message: str, code: str = "", headers: Mapping[str, str] | None = None
) -> Response:
    error = {"code": code, "message": escaped(message, 2000)}
    return json_response({"error": error}, status, headers)


async def answer_error(request: Request, error: Exception) -> Response:
    match error:
        case RoutingError(status_code=status):
            code = UNKNOWN_SEGMENT if status == 404 else ""
            return error_response(status, error.detail, code, error.headers)
        case RequestValidationError():
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"][1:])) if fault["type"] != "json_invalid" else ""
            return error_response(400, f"{where or 'The body'}: {problem_of(fault)}", _BAD_PAYLOAD)
        case InvalidInput():
            code = _BAD_QUERY if request.method == "GET" else _BAD_PAYLOAD
            return error_response(400, str(error), code)
        case Changed():
            return error_response(412, str(error), "0x80060882")
        case InvalidState():
            code = _BAD_JOB_STATE if "/asyncoperations" in request.scope["path"] else _REFUSED
            return error_response(400, str(error), code)
        case PermissionDenied():
            return error_response(403, str(error), "0x80040220")
        case NotFound():
            return error_response(404, str(error), "0x80040217")
        case Unavailable():
            # Its own words name the store's address, which is for the operator alone.
            logger.warning("%s", error)
            maybe = f" These may have been stored: {', '.join(map(str, error.ids))}." * bool(
                error.ids
            )
            message = f"A store cannot be used right now.{maybe}"
            return error_response(503, message, headers={"Retry-After": "1"})
    logger.error("%s %r failed", request.method, request.scope["path"], exc_info=error)
    return error_response(500, "An unexpected error. The server's log has it.", "0x80040216")
