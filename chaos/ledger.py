"""What really happened, in a file that Runyard knows nothing of. One write is one whole line."""

import os
import time
from functools import cache
from types import SimpleNamespace

import orjson

VARIABLE = "CHAOS_LEDGER"


@cache
def _file(path):
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(what, **fields):
    """The monotonic clock is the same for every process, and no fault sets it."""
    line = {"what": what, "at": time.monotonic(), "pid": os.getpid(), **fields}
    os.write(_file(os.environ[VARIABLE]), orjson.dumps(line) + b"\n")


def read(file):
    """The whole lines that have been added to this open file since it was last read."""
    while line := file.readline():
        if not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        yield SimpleNamespace(**orjson.loads(line))
