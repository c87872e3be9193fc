"""Stores and reads the output of runs and jobs."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any
from uuid import UUID

from sqlalchemy import Integer, func, select

from runyard.slots.attempt import Attempt
from runyard.stores import tables
from runyard.stores.postgres import Postgres
from runyard.values import KEPT_LOG_BYTES, Count, checked, escaped


def save(postgres: Postgres, attempts: list[Attempt]) -> None:
    """Store what these have printed since the last time. Safe to repeat."""
    unsaved = [(it, it.log, chunks) for it in attempts if it.log and (chunks := it.log.unsaved())]
    if rows := sorted((it.id, it.number, *chunk) for it, _, chunks in unsaved for chunk in chunks):
        ids, numbers, starts, data = map(list, zip(*rows, strict=True))
        columns = {"ids": ids, "attempts": numbers, "starts": starts, "data": data}
        postgres.call("append_logs", None, **columns, kept=KEPT_LOG_BYTES)
    for _, log, chunks in unsaved:
        log.saved(start for start, _ in chunks)


def read(postgres: Postgres, id: UUID, attempts: int, tail: int | None = None) -> str:
    row = tables.log.c
    stored = select(row.attempt, row.start, row.data).where(row.id == id)
    if tail is not None:
        end = row.start + func.length(row.data)
        size = select(func.max(end)).where(row.id == id).correlate(None).scalar_subquery()
        first = func.greatest(row.start, size - checked("tail", Count, tail))
        rest = func.substr(row.data, (first - row.start + 1).cast(Integer))
        stored = select(row.attempt, first.label("start"), rest.label("data"))
        stored = stored.where(row.id == id, end > first)
    return joined(postgres.rows(stored.order_by(row.attempt, row.start)), attempts)


def joined(stored: Iterable[Any], attempts: int) -> str:
    log, end = bytearray(), 0
    for attempt, chunks in groupby(stored, lambda chunk: chunk.attempt):
        if attempts > 1:
            _mark(log, f"attempt {attempt}")
        for chunk in chunks:
            if chunk.start > end:
                _mark(log, f"{chunk.start - end:,} bytes cut")
            log += chunk.data
            end = chunk.start + len(chunk.data)
    return escaped(log.decode(errors="backslashreplace"))


def _mark(log: bytearray, note: str) -> None:
    if log and not log.endswith(b"\n"):
        log += b"\n"
    log += f"[{note}]\n".encode()
