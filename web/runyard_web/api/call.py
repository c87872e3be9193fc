"""One request, as the routes see it: who calls, with which options and preferences."""

import re
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl
from uuid import UUID

from fastapi import Depends, Request, Response
from pydantic import BaseModel

from runyard.client import Client
from runyard.errors import InvalidInput, NotFound
from runyard.jobs.entities import viewer_of
from runyard.query.entity import Entity
from runyard.query.literals import read_guid
from runyard.query.options import options_of, whole_number
from runyard.query.reader import Reader, reading
from runyard.query.records import ANNOTATIONS, Record
from runyard.query.selection import MAX_PAGE, Query, outputs_of
from runyard.query.tree import shown
from runyard_web.api.answers import NAMESPACE, json_response
from runyard_web.api.errors import Refusal

_PREFERENCE = re.compile(r'(?<![\w.-])([\w.-]++)\s*+=\s*(?:"([^"]*)"|([^,;\s]*))')
_KEY = re.compile(r"(?:(\w+)=)?(?:'((?:[^']|'')*)'|([\w-]+))")
# To go on as the token's user, when another was asked for, would be worse than to refuse.
_IMPERSONATION = ("MSCRMCallerID", "CallerObjectId")


class Key(NamedTuple):
    """What is between the parentheses of `set(...)`: an id, or `name='...'`."""

    entity: Entity
    text: str

    def parts(self) -> tuple[str, UUID | str]:
        entity = self.entity
        if found := _KEY.fullmatch(self.text.strip()):
            name = entity.resolve(found[1] or entity.key)
            value = found[3] or found[2].replace("''", "'")
            if name == entity.title and entity.unique_titles and not found[3]:
                return name, value
            if name == entity.key:
                with suppress(ValueError):
                    return name, read_guid(value)
        by_name = f", or {entity.title}='...'" if entity.unique_titles else ""
        raise InvalidInput(
            f"The key of a {entity.name} is a GUID{by_name}, not {shown(self.text)}."
        )

    def id(self) -> str:
        """For an entity that has no other key."""
        return str(self.parts()[1])

    def record(self, reader: Reader, query: Query) -> Record:
        for record in reader.page(query.narrowed(*self.parts()), 1).records:
            return record
        raise NotFound(f"There is no {self.entity.name} {shown(self.text)}.")

    def value(self, reader: Reader, name: str) -> Any:
        return self.record(reader, Query(self.entity, outputs_of(self.entity, [name])))[name]


class Call:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.client: Client = request.state.client
        self.origin = f"{request.base_url.scheme}://{request.base_url.netloc}"
        self.root = f"{self.origin}{request.scope['root_path']}/"
        preferences = _PREFERENCE.findall(",".join(request.headers.getlist("Prefer")))
        self._preferences = {name.lower(): quoted or bare for name, quoted, bare in preferences}
        self._applied: dict[str, None] = {}
        if any(name in request.headers for name in _IMPERSONATION):
            raise Refusal(501, "Impersonation is not supported. Use that user's own token.")
        # A condition that went unchecked would pass for one that held.
        if request.method in ("GET", "POST") and set(self.tags("If-Match")) - {"*"}:
            raise InvalidInput("If-Match: is supported only to update or delete one job")
        if request.method == "POST" and self.tags("If-None-Match"):
            raise InvalidInput("If-None-Match: is not supported on an action")

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        try:
            text = self.request.scope["query_string"].decode()
            return parse_qsl(text, keep_blank_values=True, errors="strict")
        except ValueError:
            raise InvalidInput("The query string is not UTF-8.") from None

    def options(self, allowed: Collection[str] = ()) -> dict[str, str]:
        return options_of(self.pairs, allowed)

    def page_size(self) -> int:
        if (asked := self._preferences.get("odata.maxpagesize")) is None:
            return MAX_PAGE
        size = min(whole_number("odata.maxpagesize", asked, 1), MAX_PAGE)
        self._applied[f"odata.maxpagesize={size}"] = None
        return size

    def wants_row(self) -> bool:
        if wanted := self._preferences.get("return") == "representation":
            self._applied["return=representation"] = None
        return wanted

    def wants(self, annotation: str) -> bool:
        asked = self._preferences.get("odata.include-annotations", "")
        patterns = re.findall(r"(-?)([\w.*]+)", asked, re.ASCII)
        # The most specific pattern decides, and a minus excludes.
        fitting = [(len(it), minus) for minus, it in patterns if _fits(annotation, it)]
        if wanted := bool(fitting) and not max(fitting)[1]:
            self._applied[f'odata.include-annotations="{",".join(map("".join, patterns))}"'] = None
        return wanted

    def tags(self, header: str) -> list[str]:
        """Of If-Match or If-None-Match, where clients write `null` for no condition."""
        given = ",".join(self.request.headers.getlist(header)).split(",")
        return [weak(it) for it in map(str.strip, given) if it not in ("", "null")]

    def reading(self) -> AbstractContextManager[Reader]:
        client, annotations = self.client, [it for it in ANNOTATIONS if self.wants(it)]
        return reading(client.stores.postgres, viewer_of(client.policy), annotations, self.root)

    def name_of(self, entity: Entity, key: str) -> str:
        """The client knows flows, machines and groups by name."""
        with self.reading() as reader:
            return str(Key(entity, key).value(reader, entity.title))

    def answer(self, context: str, body: Record, etag: str | None = None) -> Response:
        headers = {"Preference-Applied": ",".join(self._applied), "ETag": etag}
        address = f"{self.root}$metadata{context and '#'}{context}"
        given = {name: value for name, value in headers.items() if value}
        return json_response({"@odata.context": address, **body}, headers=given)

    def result(self, result: BaseModel) -> Response:
        return self.answer(f"{NAMESPACE}.{type(result).__name__}", result.model_dump())


def weak(tag: str) -> str:
    return tag if tag == "*" else f"W/{tag.removeprefix('W/')}"


def _fits(annotation: str, pattern: str) -> bool:
    return annotation.startswith(pattern[:-1]) if pattern.endswith("*") else annotation == pattern


async def _call(request: Request) -> Call:
    return Call(request)


async def _plain_call(request: Request) -> Call:
    call = Call(request)
    call.options()
    return call


# A route with the first reads the query options itself. With the second, any option is refused.
QueryCall = Annotated[Call, Depends(_call)]
PlainCall = Annotated[Call, Depends(_plain_call)]
