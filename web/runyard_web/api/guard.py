"""What every request passes first: its token is checked before any of its body is read."""

from base64 import b64decode
from contextlib import suppress

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runyard.client import Client
from runyard.errors import PermissionDenied
from runyard_web.api.errors import Refusal, answer_error

MAX_BODY_BYTES = 16 * 1024 * 1024
# A browser can send a token only as a password. It then repeats that unasked, whoever made it
# send the request, so a password opens nothing but these.
_FOR_BROWSERS = ("/docs", "/openapi.json")


class Guard:
    def __init__(self, app: ASGIApp, yard: Client) -> None:
        self._app = app
        self._yard = yard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            request.state.client = await run_in_threadpool(self._authenticate, request)
            _check_size(int(request.headers.get("Content-Length", 0)))
            await self._app(scope, _bounded(receive), send)
        except Exception as error:
            await (await answer_error(request, error))(scope, receive, send)

    def _authenticate(self, request: Request) -> Client:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        page = request.scope["path"].removeprefix(request.scope["root_path"]) in _FOR_BROWSERS
        with suppress(PermissionDenied, ValueError):
            if scheme.lower() == "bearer":
                return self._yard.access.authenticate(token.strip())
            if scheme.lower() == "basic" and page:
                return self._yard.access.authenticate(b64decode(token).decode().partition(":")[2])
        challenge = {"WWW-Authenticate": f'{"Basic" if page else "Bearer"} realm="Runyard"'}
        raise Refusal(401, "Send a valid token, as `Authorization: Bearer <token>`.", challenge)


def _bounded(receive: Receive) -> Receive:
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        _check_size(size := size + len(message.get("body", b"")))
        return message

    return counting


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.")
