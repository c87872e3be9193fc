"""The Web API as an application of its own, with its own authentication and errors."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from runyard.client import Client
from runyard.errors import InvalidInput
from runyard_web.api import batches, fleet, jobs, rows, runs, service
from runyard_web.api.answers import NAMESPACE
from runyard_web.api.errors import Refusal, answer_error
from runyard_web.api.guard import Guard

_ROUTERS = (runs.router, batches.router, fleet.router, jobs.router, service.router)
_DESCRIPTION = (
    "Dataverse's protocol, and Runyard's own operations in its style. Every request needs "
    "Authorization: Bearer <token>. A key is a GUID, or for a flow, group or machine name='...'."
)


class ErrorDetail(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: ErrorDetail


def create_api(yard: Client) -> FastAPI:
    api = FastAPI(
        title="Runyard Web API",
        description=_DESCRIPTION,
        version=version("runyard"),
        openapi_url=None,
        openapi_tags=[{"name": router.tags[0]} for router in _ROUTERS],
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": {"model": Error, "description": "A refusal"}},
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), answer_error),
    )
    for router in (*_ROUTERS, rows.router):
        api.include_router(router)
    methods = ["POST", "PUT", "PATCH", "DELETE"]
    api.add_api_route("/{path:path}", _refuse, methods=methods, include_in_schema=False)
    api.add_middleware(_without_empty_parentheses)
    api.add_middleware(Guard, yard)

    described = api.openapi()
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"token": []}]
    return api


def _without_empty_parentheses(app: ASGIApp) -> ASGIApp:
    """OData writes `WhoAmI()`, and Dataverse takes `WhoAmI` too."""

    async def trimming(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, "path": scope["path"].removesuffix("()")}, receive, send)

    return trimming


async def _refuse(request: Request, path: str) -> None:
    """Every write that has no route of its own."""
    if path == "$batch":
        raise Refusal(501, "$batch is not supported. Use UpdateMultiple, SubmitRuns or BulkDelete.")
    entity, key, rest = rows.resource_of(path)
    if rest.startswith(NAMESPACE) and not rest.endswith(".CreateMultiple"):
        raise rows.unknown(rest)
    if request.method == "POST" and not key:
        makers = "StartJob, BulkDelete, SubmitRun and RunDesktopFlow make jobs and runs"
        raise InvalidInput(f"Rows cannot be inserted into {entity.set_name}. {makers}.")
    raise InvalidInput(f"{request.method} is not supported on this {entity.name}. See `docs`.")
