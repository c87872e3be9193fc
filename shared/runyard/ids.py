"""Row ids: version 7 UUIDs, which sort by time and so keep the primary key's index compact."""

import os
import time
from typing import Any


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
