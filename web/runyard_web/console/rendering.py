"""Templates, which escape whatever they are given, and what each of them may use."""

from datetime import UTC, datetime, tzinfo
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from runyard.jobs.codes import OPERATION_TYPES, WORKFLOW
from runyard.runs.retrying import UNKNOWN_OUTCOMES
from runyard_web.console import charts, wording

STATIC = Path(__file__).with_name("static")
# It is in the assets' URLs, so browsers can keep them for good.
_VERSION = sha256(b"".join(it.read_bytes() for it in sorted(STATIC.rglob("*.*")))).hexdigest()[:12]


def link(section: str, name: object) -> str:
    return f"/{section}/{quote(str(name), safe='')}"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= wording.FILTERS
_TEMPLATES.globals |= {
    "link": link,
    "asset": lambda name: f"/static/{name}?v={_VERSION}",
    "charts": charts,
    "zip": zip,
    "WORKFLOW": WORKFLOW,
    "OPERATION_TYPES": OPERATION_TYPES,
    "UNKNOWN_OUTCOMES": UNKNOWN_OUTCOMES,
}


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    zone = zone_of(request)
    html = _TEMPLATES.get_template(f"{template}.html").render(
        context,
        status=status,
        me=getattr(request.state, "grants", None),
        csrf=getattr(request.state, "csrf", ""),
        theme=request.cookies.get("runyard_theme", ""),
        zone=zone,
        now=datetime.now(zone),
        query=request.query_params,
        here=partial(_here, request),
    )
    return HTMLResponse(html, status)


def redirect(request: Request, url: str) -> Response:
    if "HX-Request" in request.headers:
        return Response(status_code=204, headers={"HX-Redirect": url})
    return RedirectResponse(url, 303)


def zone_of(request: Request) -> tzinfo:
    """The browser's, which its script leaves in a cookie."""
    try:
        return ZoneInfo(request.cookies["runyard_zone"])
    except KeyError, ValueError, OSError:
        return UTC


def _here(request: Request, **changes: object) -> str:
    """A link to this page, with other values in its query."""
    query = {**request.query_params, **changes}
    return "?" + urlencode({name: value for name, value in query.items() if value})
