"""What the service says of itself, and of its caller."""

from importlib.resources import files
from uuid import UUID

from fastapi import APIRouter, Response
from jinja2 import Template
from pydantic import BaseModel

from runyard.jobs.entities import ENTITIES
from runyard_web.api.answers import json_response, response
from runyard_web.api.call import PlainCall
from runyard_web.api.csdl import csdl

router = APIRouter(tags=["Service"])

_PAGE = Template(files(__package__).joinpath("docs.html").read_text("utf-8"), autoescape=True)
_SELF_CONTAINED = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


class WhoAmIResponse(BaseModel):
    UserId: UUID
    BusinessUnitId: UUID
    OrganizationId: UUID


@router.get("/WhoAmI", response_model=WhoAmIResponse)
def who_am_i(call: PlainCall) -> Response:
    """The token's user."""
    me, organization = call.client.access.me(), UUID(call.client.stores.installation)
    return call.result(
        WhoAmIResponse(
            UserId=me.id, BusinessUnitId=me.business_unit_id, OrganizationId=organization
        )
    )


@router.get("/")
def entity_sets(call: PlainCall) -> Response:
    """The entity sets, each of which takes OData's query options or FetchXml."""
    names = sorted(entity.set_name for entity in ENTITIES.values())
    return call.answer(
        "", {"value": [{"name": it, "kind": "EntitySet", "url": it} for it in names]}
    )


@router.get("/$metadata")
def metadata(call: PlainCall) -> Response:
    """The entities and the operations, as CSDL."""
    return response(csdl(call.request.app.openapi()), "application/xml")


@router.get("/openapi.json", include_in_schema=False)
def openapi(call: PlainCall) -> Response:
    return json_response(call.request.app.openapi() | {"servers": [{"url": call.root[:-1]}]})


@router.get("/docs", include_in_schema=False)
def docs(call: PlainCall) -> Response:
    page = _PAGE.render(api=call.request.app.openapi(), root=call.root)
    return response(page, "text/html", headers=_SELF_CONTAINED)
