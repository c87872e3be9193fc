"""Stores and reads the output of runs."""

from collections.abc import Sequence
from itertools import groupby
from uuid import UUID

from sqlalchemy import select

from runyard.runs import reading
from runyard.stores.postgres import Postgres
from runyard.stores.tables import run, run_log
from runyard.values import KEPT_LOG_BYTES, escaped

# A run's id, an attempt, an offset in that attempt's output, and the bytes there.
Chunk = tuple[str, int, int, bytes]


def append(postgres: Postgres, chunks: Sequence[Chunk]) -> None:
    """Safe to repeat."""
    ids, attempts, starts, data = map(list, zip(*chunks, strict=True))
    columns = {"ids": ids, "attempts": attempts, "starts": starts, "data": data}
    postgres.call("append_logs", None, **columns, kept=KEPT_LOG_BYTES)


def read(postgres: Postgres, run_id: UUID) -> str:
    attempts = reading.row_of(postgres, run_id, run.c.attempt).attempt
    stored = select(run_log).where(run_log.c.run_id == run_id).order_by("attempt", "start")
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
