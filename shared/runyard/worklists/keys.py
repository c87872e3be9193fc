"""Gives each row a key, and finds the rows that were submitted before.

A row with no key of its own is known by its typed inputs, and by how many rows with those inputs
came before it. Nothing else counts, so that no other edit to a list can run a row twice. Text that
a spreadsheet would take for a number or a date counts as that, since saving may respell it.
Changing how `fingerprint` spells a value would run every list that was ever submitted again.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import orjson
from sqlalchemy import ColumnElement, select

from runyard.access.policy import one_of
from runyard.queues.entries import among
from runyard.stores.postgres import Postgres
from runyard.stores.tables import run, run_event
from runyard.worklists.advice import option
from runyard.worklists.cells import Amount, Moment, refuse, shown
from runyard.worklists.dates import date_readings
from runyard.worklists.numbers import number_readings, shortest
from runyard.worklists.rows import Item

_NUMERIC = re.compile(r"[-+($£¥€ ]*\d")


def fingerprint(inputs: dict[str, Any], exact: bool = False) -> str:
    spelled = _spelled(inputs)
    if not exact:
        spelled |= {name: _respelled(spelled[name]) for name in inputs if type(inputs[name]) is str}
    return blake2b(orjson.dumps(spelled, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()


@lru_cache(maxsize=4096)
def _respelled(text: str) -> str:
    if not _NUMERIC.match(text):
        return text
    if numbers := number_readings(text):
        return shortest(numbers.get(".", numbers.get(",", text)))
    days = date_readings(text)
    if len(set(days.values())) == 1 or ("." in text and "dmy" in days):
        with suppress(OverflowError):
            day = days.get("dmy") or days.popitem()[1]
            return (day.astimezone(UTC) if day.tzinfo else day).isoformat()
    return text


def _spelled(value: Any) -> Any:
    """As text, so that 5, 5.0 and 5.00 agree, also after an annotation has changed."""
    if type(value) is str:
        plain = value.isascii()
        return value if plain else unicodedata.normalize("NFC", value).replace("\xa0", " ")
    match value:
        case dict():
            return {name: _spelled(it) for name, it in value.items() if it is not None}
        case Amount():
            return shortest(value)
        case float():
            return shortest(f"{Decimal(f'{value:.15g}'):f}")
        case list():
            return [_spelled(item) for item in value]
        case Moment():
            with suppress(ValueError, OverflowError):
                return datetime.fromisoformat(value).astimezone(UTC).isoformat()
    return str(value).lower()


def give_keys(items: list[Item]) -> None:
    occurrences: Counter[str] = Counter()
    rows: dict[str, int] = {}
    faults = []
    for item in items:
        if not item.has_own_key:
            occurrences[content := fingerprint(item.inputs)] += 1
            item.request["key"] = f"row:{content}:{occurrences[content]}"
        key = item.request["key"]
        if rows.setdefault(key, item.row) != item.row:
            faults.append(f"row {item.row}, key: {shown(key)} is also the key of row {rows[key]}")
    refuse(faults)


def keyed(owner: str, flow: str, keys: list[str]) -> ColumnElement[bool]:
    return (run.c.owner == owner) & (run.c.flow == flow) & one_of(run.c.key, keys)


def earlier_runs(postgres: Postgres, owner: str, flow: str, items: list[Item]) -> dict[str, Any]:
    """The runs that hold these rows' keys, by key."""
    _follow_corrections(postgres, owner, flow, items)
    columns = (run.c[name] for name in ("key", "batch", "target", "account", "inputs", "retry_of"))
    held = keyed(owner, flow, [item.request["key"] for item in items])
    earlier = {row.key: row for row in postgres.rows(select(*columns).where(held))}
    if earlier:
        _pair_twins(items, earlier)
    return earlier


def _follow_corrections(postgres: Postgres, owner: str, flow: str, items: list[Item]) -> None:
    """A row that was mended as a retry has corrected its run is that run's row still."""
    corrected = select(run.c.inputs, run_event.c.detail).join_from(run_event, run)
    mine = (run_event.c.event == "corrected", run.c.owner == owner, run.c.flow == flow)
    first_keys = defaultdict(list)
    for inputs, key in postgres.rows(corrected.where(*mine, run_event.c.detail.startswith("row:"))):
        first_keys[f"row:{fingerprint(inputs)}"].append(key)
    taken = {item.request["key"] for item in items} if first_keys else set()
    for item in reversed(items) if first_keys else ():
        content = item.request["key"].rpartition(":")[0]
        for key in (it for it in first_keys.get(content, ()) if it not in taken):
            item.request["key"] = key
            taken.add(key)
            break


def _pair_twins(items: list[Item], earlier: dict[str, Any]) -> None:
    """Among rows with equal inputs, an earlier run stands for the row that has its user."""
    twins = defaultdict(list)
    for item in items:
        if not item.has_own_key:
            twins[item.request["key"].rpartition(":")[0]].append(item.request)
    for requests in (group for group in twins.values() if len(group) > 1):
        keys = dict.fromkeys(request["key"] for request in requests)
        held = defaultdict(list)
        for key in reversed(keys):
            if key in earlier:
                held[earlier[key].account].append(key)
        unpaired = []
        for request in requests:
            if own := held[request["account"]]:
                request["key"] = own.pop()
                del keys[request["key"]]
            else:
                unpaired.append(request)
        for request, key in zip(unpaired, keys, strict=True):
            request["key"] = key


def refuse_changed(postgres: Postgres, items: list[Item], earlier: dict[str, Any]) -> None:
    """A key from the list may not come back with inputs that it has never had."""
    suspects = [
        (item, earlier[key])
        for item in items
        if (key := item.request["key"]) in earlier
        and (item.has_own_key or not earlier[key].retry_of)
    ]
    changed = []
    while suspects := [pair for pair in suspects if not _same(pair[0].inputs, pair[1].inputs)]:
        # A retry may have corrected the inputs, while the list still has the first ones.
        firsts = among(held.retry_of for _, held in suspects if held.retry_of)
        query = select(run.c.id, run.c.inputs, run.c.retry_of).where(firsts)
        before = {row.id: row for row in postgres.rows(query)}
        changed += [item for item, held in suspects if held.retry_of not in before]
        suspects = [(it, before[held.retry_of]) for it, held in suspects if held.retry_of in before]
    refuse(
        [
            f"row {item.row}, key: {shown(item.request['key'])} was used with other inputs. "
            "Correct its run with a retry, or give the row a new key"
            if item.has_own_key
            else f"row {item.row} was submitted before, with a number or a date written another "
            f"way. Delete the row, or if it is other work, submit it alone with {option('again')}"
            for item in changed
        ]
    )


def _same(typed: dict[str, Any], stored: dict[str, Any]) -> bool:
    return typed == stored or fingerprint(typed, True) == fingerprint(
        _typed_like(typed, stored), True
    )


def _typed_like(typed: Any, stored: Any) -> Any:
    """What is stored no longer says which of its texts are amounts and times."""
    match typed, stored:
        case Amount() | Moment(), str():
            return type(typed)(stored)
        case dict(), dict():
            return {name: _typed_like(typed.get(name), it) for name, it in stored.items()}
        case list(), list() if len(typed) == len(stored):
            return list(map(_typed_like, typed, stored, strict=True))
    return stored
