"""Signing in, with a token or a link that works once, and out."""

import re

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from runyard.errors import PermissionDenied
from runyard_web.console.rendering import redirect, render
from runyard_web.console.visit import SESSION_COOKIE, SignedIn, is_from_elsewhere, require_own_form

router = APIRouter()
# Browsers take "//host" and "/\host" for another site.
_OWN_PATH = re.compile(r"/(?!/)[^\\\s]*")


@router.get("/sign-in")
def form(request: Request, link: str = "", next: str = "") -> Response:
    # Another site could otherwise sign a browser in as someone else, so that takes a click.
    if link and not is_from_elsewhere(request):
        return _open(request, link, next)
    return render(request, "sign_in", token=link, next=next, problem=None)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    require_own_form(request, 1024 * 1024)
    async with request.form() as given:
        token, next = (str(given.get(name, "")).strip() for name in ("token", "next"))
    return await run_in_threadpool(_open, request, token, next)


@router.post("/sign-out")
def sign_out(visit: SignedIn) -> Response:
    visit.yard.access.close_session(visit.request.cookies[SESSION_COOKIE])
    response = visit.go("/sign-in")
    response.delete_cookie(SESSION_COOKIE)
    return response


def _open(request: Request, secret: str, next: str) -> Response:
    try:
        session = request.app.state.yard.access.open_session(secret)
    except PermissionDenied as error:
        problem = f"{error} A sign-in link works only once." if request.method == "GET" else error
        return render(request, "sign_in", 403, token="", next=next, problem=problem)
    response = redirect(request, next if _OWN_PATH.fullmatch(next) else "/")
    secure = request.url.scheme == "https"
    response.set_cookie(SESSION_COOKIE, session, httponly=True, samesite="lax", secure=secure)
    return response
