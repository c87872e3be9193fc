"""GET of an entity set, a row, what a row links to, and one property."""

import re
from dataclasses import replace
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Response

from runyard.errors import InvalidInput
from runyard.jobs.entities import ENTITIES
from runyard.query.entity import Entity
from runyard.query.fetchxml import parse_fetch
from runyard.query.odata import OF_A_ROW, OF_ROWS, parse_query
from runyard.query.options import truth
from runyard.query.reader import Reader
from runyard.query.records import ANNOTATIONS, Record
from runyard.query.selection import Query
from runyard.query.tree import Value, shown
from runyard_web.api.answers import NAMESPACE, encoded, no_content, response
from runyard_web.api.call import Call, Key, QueryCall
from runyard_web.api.definitions import DEFINITIONS
from runyard_web.api.errors import Refusal

router = APIRouter()

SETS = {entity.set_name: entity for entity in (*ENTITIES.values(), *DEFINITIONS)}
_PATH = re.compile(r"(\w+)(?:\(((?:'[^']*'|[^')])*)\))?(?:/(.*))?", re.DOTALL)
_PICKLISTS = f"Attributes/{NAMESPACE}.PicklistAttributeMetadata"


@router.get("/{path:path}", include_in_schema=False)
def read(call: QueryCall, path: str) -> Response:
    entity, key, rest = resource_of(path)
    with call.reading() as reader:
        if key is None:
            if not rest and "fetchXml" in dict(call.pairs):
                return _fetch(call, reader, entity)
            return _rows(call, reader, entity, rest)
        if not rest:
            return row(call, reader, key)
        name, _, rest = rest.replace(_PICKLISTS, "Picklists").partition("/")
        if link := entity.links.get(name):
            value = key.value(reader, link.here)
            if link.many:
                return _rows(call, reader, link.target, rest, (link.there, value))
            return _linked_row(call, reader, link.target, rest, link.there, value)
        if name not in entity.names or rest not in ("", "$value"):
            raise unknown(f"{name}/{rest}".rstrip("/"))
        return _property(call, reader, key, name, raw=bool(rest))


def resource_of(path: str) -> tuple[Entity, Key | None, str]:
    """The entity and the key with which a path starts, and the rest of it."""
    if not (found := _PATH.fullmatch(path.rstrip("/"))) or found[1] not in SETS:
        raise unknown(path)
    entity = SETS[found[1]]
    return entity, Key(entity, found[2]) if found[2] else None, found[3] or ""


def row(call: Call, reader: Reader, key: Key) -> Response:
    options = call.options(OF_A_ROW)
    query = parse_query(key.entity, options)
    record = key.record(reader, query)
    etag = record.get("@odata.etag")
    # The tag covers neither related rows nor their names.
    whole = not query.expansions and not any(map(call.wants, ANNOTATIONS))
    if whole and {etag, "*"} & set(call.tags("If-None-Match")):
        return response(status=304, headers={"ETag": etag} if etag else None)
    return call.answer(f"{_context(query, options)}/$entity", record, etag)


def _rows(
    call: Call, reader: Reader, entity: Entity, rest: str, within: tuple[str, Value] | None = None
) -> Response:
    if rest not in ("", "$count"):
        raise unknown(rest)
    options = call.options(("$filter", "$apply") if rest else (*OF_ROWS, "$count", "$skiptoken"))
    query = parse_query(entity, options)
    query = query.narrowed(*within) if within else query
    if rest:
        return response(str(reader.count(query)), "text/plain")
    counted = truth("$count", options.get("$count", "false"))
    page = reader.page(query, call.page_size(), options.get("$skiptoken"))
    body = _counts(call, reader, query, counted) | {"value": page.records}
    if page.token:
        pairs = dict(call.pairs) | {"$skiptoken": page.token}
        path = call.request.scope["raw_path"].decode()
        text = urlencode(pairs, safe="$(),'/:@=*", quote_via=quote)
        body["@odata.nextLink"] = f"{call.origin}{path}?{text}"
    return call.answer(_context(query, options), body)


def _fetch(call: Call, reader: Reader, entity: Entity) -> Response:
    options = call.options(("fetchXml", "$count"))
    query, size, number, cookie, counted = parse_fetch(
        options["fetchXml"], ENTITIES, call.page_size()
    )
    if query.entity is not entity:
        raise InvalidInput(
            f"fetchXml: send a query on {query.entity.name} to {query.entity.set_name}"
        )
    # A cookie leads to the page after its own. Any other is found by counting rows.
    leads_to, _, token = (cookie or "").partition(".")
    if leads_to == str(number):
        page = reader.page(query, size, token)
    else:
        page = reader.page(query, size, skip=(number - 1) * size)
    counted = counted or truth("$count", options.get("$count", "false"))
    body = _counts(call, reader, query, counted)
    # Dataverse says so only when asked, which lets a first page pass for the whole.
    if page.token or call.wants(f"{NAMESPACE}.morerecords"):
        body[f"@{NAMESPACE}.morerecords"] = bool(page.token)
    if page.token:
        attributes = f'pagenumber="{number + 1}" pagingcookie="{number + 1}.{page.token}"'
        body[f"@{NAMESPACE}.fetchxmlpagingcookie"] = f'<cookie {attributes} istracking="False" />'
    return call.answer(entity.set_name, body | {"value": page.records})


def _counts(call: Call, reader: Reader, query: Query, counted: bool) -> Record:
    count = reader.count(query) if counted else -1
    annotations = {
        f"{NAMESPACE}.totalrecordcount": count,
        f"{NAMESPACE}.totalrecordcountlimitexceeded": False,
    }
    wanted = {f"@{term}": value for term, value in annotations.items() if call.wants(term)}
    return {"@odata.count": count, **wanted} if counted else wanted


def _linked_row(
    call: Call, reader: Reader, entity: Entity, rest: str, name: str, value: Value
) -> Response:
    if rest:
        raise Refusal(501, "A path follows one link at most. Use $expand to go further.")
    options = call.options(OF_A_ROW)
    query = parse_query(entity, options)
    query = replace(query, top=0) if value is None else query.narrowed(name, value)
    for record in reader.page(query, 1).records:
        return call.answer(f"{_context(query, options)}/$entity", record)
    return no_content()


def _property(call: Call, reader: Reader, key: Key, name: str, raw: bool) -> Response:
    call.options()
    if (value := key.value(reader, name)) is None:
        return no_content()
    if raw:
        return response(
            value if isinstance(value, str) else encoded(value).strip(b'"'), "text/plain"
        )
    return call.answer(f"{key.entity.set_name}({key.text})/{name}", {"value": value})


def _context(query: Query, options: dict[str, str]) -> str:
    chosen = [it.name for it in query.outputs] if options.keys() & {"$select", "$apply"} else []
    names = ",".join([*chosen, *(f"{it.link.name}()" for it in query.expansions)])
    return query.entity.set_name + (names and f"({names})")


def unknown(segment: str) -> Refusal:
    return Refusal(
        404, f"There is no {shown(segment)} for this method. `docs` lists what there is."
    )
