"""One request of a user who has signed in: their client, their form, and the ways to answer."""

import hmac
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from fastapi import Depends, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict

from runyard.client import Client
from runyard.errors import PermissionDenied
from runyard.values import NO_EPOCH, Count, Moment, checked
from runyard_web.console.rendering import redirect, render, zone_of

SESSION_COOKIE = "runyard_session"
PAGE = 50
_MAX_BODY_BYTES = 64 * 1024 * 1024


class SignedOut(Exception):
    """The request has no session, or one that has ended."""


@dataclass(frozen=True)
class Visit:
    request: Request
    yard: Client
    # The form of a POST, or else the query.
    given: ImmutableMultiDict[str, Any]

    def text(self, name: str) -> str:
        value = self.given.get(name)
        return value if isinstance(value, str) else ""

    def value(self, name: str, kind: Any) -> Any:
        """None if it was left empty."""
        text = self.text(name).strip()
        return checked(name, kind, text) if text else None

    def names(self, name: str) -> list[str]:
        """Of a field that separates them by commas."""
        return [it.strip() for it in self.text(name).split(",") if it.strip()]

    def moment(self, name: str) -> datetime | None:
        """Browsers send times without a zone, and mean their own."""
        moment: datetime | None = self.value(name, Annotated[datetime, NO_EPOCH])
        if moment and not moment.tzinfo:
            moment = moment.replace(tzinfo=zone_of(self.request))
        return moment and checked(name, Moment, moment)

    @property
    def offset(self) -> int:
        return self.value("offset", Count) or 0

    def page(self, template: str, **context: Any) -> Response:
        return render(self.request, template, **context)

    def done(self, message: str) -> Response:
        """Say what an action did, and have the page show it."""
        response = render(self.request, "parts/notice", message=message)
        response.headers["HX-Trigger"] = "acted"
        return response

    def go(self, url: str) -> Response:
        return redirect(self.request, url)


def download(name: str, content: bytes) -> Response:
    """Never with its own type: what a flow wrote must not run as a page of the console."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(content, 200, {"Content-Disposition": disposition}, "application/octet-stream")


def is_from_elsewhere(request: Request) -> bool:
    """Whether a page of another origin had the browser send this."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("Host")


def require_own_form(request: Request, most_bytes: int) -> None:
    if is_from_elsewhere(request):
        raise PermissionDenied("The request came from another site.")
    if "Transfer-Encoding" in request.headers:
        raise HTTPException(411, "The request must state its length.")
    if int(request.headers.get("Content-Length", 0)) > most_bytes:
        raise HTTPException(413, f"The request is over the limit of {most_bytes >> 20} MiB.")


async def _visit(request: Request) -> AsyncIterator[Visit]:
    """Every page and action starts here, and no body is read before these checks."""
    if not (session := request.cookies.get(SESSION_COOKIE)):
        raise SignedOut
    access = request.app.state.yard.access
    try:
        yard = await run_in_threadpool(access.authenticate, session, session=True)
    except PermissionDenied:
        raise SignedOut from None
    csrf = hmac.new(session.encode(), b"csrf", "sha256").hexdigest()
    request.state.grants, request.state.csrf = yard.policy.grants, csrf
    if request.method == "GET":
        yield Visit(request, yard, request.query_params)
        return
    require_own_form(request, _MAX_BODY_BYTES)
    if not hmac.compare_digest(request.headers.get("X-CSRF-Token", "").encode(), csrf.encode()):
        raise PermissionDenied("This page is from an earlier sign-in. Reload it.")
    async with request.form(max_part_size=_MAX_BODY_BYTES) as form:
        yield Visit(request, yard, form)


SignedIn = Annotated[Visit, Depends(_visit)]
