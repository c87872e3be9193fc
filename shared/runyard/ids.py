"""Row ids: version 7 UUIDs, which sort by time and so keep the primary key's index compact."""

import os
import time
from collections.abc import Iterable
from typing import Any

_STAMP_LENGTH = 18


def new_ids(count: int) -> list[str]:
    """Make `count` ascending ids."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    stamp = f"{milliseconds:012x}"
    fraction = nanoseconds * 4096 // 1_000_000
    chance, first = divmod(int.from_bytes(os.urandom(8)), 2**48 - count)
    prefix = f"{stamp[:8]}-{stamp[8:]}-7{fraction:03x}-{0x8000 | chance & 0x3FFF:04x}-"
    return [f"{prefix}{serial:012x}" for serial in range(first, first + count)]


def give_ids(rows: list[dict[str, Any]]) -> None:
    for row, new_id in zip(rows, new_ids(len(rows)), strict=True):
        row["id"] = new_id


def call_of(new_id: str) -> int:
    """A number for the call that made an id. It is the same for all that were made together."""
    return int(new_id[:_STAMP_LENGTH].replace("-", ""), 16) >> 1


def calls_of(ids: Iterable[str]) -> list[int]:
    return [call_of(start) for start in {it[:_STAMP_LENGTH] for it in ids}]
