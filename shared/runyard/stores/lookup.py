"""Finding a row by part of its id, and waiting for one to end."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Annotated
from uuid import UUID

from pydantic import Field
from sqlalchemy import ColumnElement, Text, cast, func, select

from runyard.errors import InvalidInput, NotFound, Unavailable
from runyard.stores.postgres import Postgres
from runyard.values import checked

_LONGEST_POLL_SECONDS = 0.25
_Patience = Annotated[float, Field(ge=0)] | None

# How a wait passes the time between two looks. `AsyncClient` spends it on the event loop.
sleeper: ContextVar[Callable[[float], object]] = ContextVar("sleeper", default=time.sleep)


def find(
    postgres: Postgres, kind: str, ids: ColumnElement[UUID], part: str, *where: ColumnElement[bool]
) -> UUID:
    digits = checked("id", str, part).strip().lower().replace("-", "")
    if not re.fullmatch("[0-9a-f]{1,32}", digits):
        raise InvalidInput(f"id: {part!r} is not a {kind}'s id, nor its start or end")
    lowest, highest = (UUID(digits.ljust(32, filler)) for filler in "0f")
    matches: ColumnElement[bool] = ids.between(lowest, highest)
    if len(digits) < 32:
        matches |= func.replace(cast(ids, Text), "-", "").endswith(digits)
    found: list[UUID] = [id for (id,) in postgres.rows(select(ids).where(matches, *where).limit(2))]
    if not found:
        raise NotFound(f"There is no {kind} {part!r}.")
    if len(found) > 1:
        raise InvalidInput(f"id: {part!r} fits several {kind}s; give more of it, best from the end")
    return found[0]


def wait(subject: str, has_ended: Callable[[], object], timeout: float | None) -> None:
    timeout, began = checked("timeout", _Patience, timeout), time.monotonic()
    ended = has_ended()
    while not ended:
        waited = time.monotonic() - began
        if timeout is not None and waited >= timeout:
            raise TimeoutError(f"{subject} has not ended after {timeout:g} s.")
        pause = min(0.002 + waited / 5, _LONGEST_POLL_SECONDS)
        sleeper.get()(pause if timeout is None else min(pause, timeout - waited))
        with suppress(Unavailable):  # Work outlasts a restart of Postgres, and so does the wait.
            ended = has_ended()
