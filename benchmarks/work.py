"""The work that every system does: nothing, or noting when it started."""

import os
import time
from pathlib import Path

STAMPS_VARIABLE = "BENCH_STAMPS"


def nothing():
    pass


def stamp():
    now = time.time()
    with Path(os.environ[STAMPS_VARIABLE]).open("a") as stamps:
        stamps.write(f"{now!r}\n")
