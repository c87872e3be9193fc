"""Puts the pages together, with the headers and the error pages that they share."""

from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runyard.client import Client
from runyard.errors import InvalidState, NotFound, PermissionDenied, RunyardError, Unavailable
from runyard_web.console.pages import (
    batches,
    groups,
    jobs,
    machines,
    overview,
    runs,
    schedules,
    sign_in,
    submit,
)
from runyard_web.console.rendering import STATIC, redirect, render
from runyard_web.console.visit import SignedOut

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_STATUS = {PermissionDenied: 403, NotFound: 404, InvalidState: 409, Unavailable: 503}


def create_console(yard: Client) -> FastAPI:
    """To be mounted at the root. `yard` only tells who has signed in, and then acts as them."""
    app = FastAPI(openapi_url=None)
    app.state.yard = yard
    for page in (sign_in, overview, groups, machines, runs, submit, batches, jobs, schedules):
        app.include_router(page.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(_Hardened)
    app.add_exception_handler(SignedOut, _to_sign_in)
    for kind in (RunyardError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    return app


class _Hardened:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                is_asset = scope["path"].startswith("/static/") and message["status"] < 400
                headers["Cache-Control"] = "max-age=31536000, immutable" if is_asset else "no-store"
            await send(message)

        await self._app(scope, receive, with_headers)


def _to_sign_in(request: Request, _: Exception) -> Response:
    wanted = request.scope["raw_path"].decode("latin-1")
    wanted += f"?{request.url.query}" if request.url.query else ""
    returns = request.method == "GET" and wanted != "/"
    return redirect(request, f"/sign-in?{urlencode({'next': wanted})}" if returns else "/sign-in")


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code != 404:
        status, message = error.status_code, error.detail
    elif isinstance(error, RunyardError):
        status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 400)
        message = str(error)
        if status == 503 and not hasattr(request.state, "grants"):  # It has the store's address.
            message = "Runyard cannot reach its database. Try again shortly."
    else:
        status, message = 404, "There is no such page."
    template = "parts/notice" if "HX-Request" in request.headers else "error"
    return render(request, template, status, message=message)
