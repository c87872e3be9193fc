"""Stores and reads the output of runs and jobs, and stores the progress of runs."""

from itertools import groupby
from uuid import UUID

from sqlalchemy import select, update

from runyard.slots.attempt import Attempt
from runyard.stores import tables
from runyard.stores.postgres import Postgres
from runyard.values import KEPT_LOG_BYTES, escaped


def save(postgres: Postgres, attempts: list[Attempt]) -> None:
    """Store what these have printed since the last time. Safe to repeat."""
    unsaved = [(it, it.log, chunks) for it in attempts if it.log and (chunks := it.log.unsaved())]
    if rows := [(it.id, it.number, *chunk) for it, _, chunks in unsaved for chunk in chunks]:
        ids, numbers, starts, data = map(list, zip(*rows, strict=True))
        columns = {"ids": ids, "attempts": numbers, "starts": starts, "data": data}
        postgres.call("append_logs", None, **columns, kept=KEPT_LOG_BYTES)
    for _, log, chunks in unsaved:
        log.saved(start for start, _ in chunks)
    for attempt in attempts:
        if (progress := attempt.progress) is not attempt.saved_progress:
            its_run = update(tables.run).filter_by(id=attempt.id, attempt=attempt.number)
            postgres.execute(its_run.filter_by(state="running").values(progress=progress))
            attempt.saved_progress = progress


def read(postgres: Postgres, id: UUID, attempts: int) -> str:
    stored = select(tables.log).where(tables.log.c.id == id).order_by("attempt", "start")
    log, end = bytearray(), 0
    for attempt, chunks in groupby(postgres.rows(stored), lambda chunk: chunk.attempt):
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
