"""The keeper: a small process between an owner and a program, which no descendant outlives.

Its standard input carries one specification and then one-byte orders. The end of that input means
that the owner is gone, however it died, and the keeper then ends the whole tree. Each command
waits for a keeper to start, so it imports little.
"""

import marshal
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
lazy from typing import Any

lazy import psutil

from runyard.processes import posix

ASK, TERMINATE, KILL = b"a", b"t", b"k"
CANNOT_START = 127


def main() -> None:
    posix.adopt_orphans()
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, lambda *_: None)
    spec = marshal.load(sys.stdin.buffer)
    try:
        child = subprocess.Popen(spec["command"], stdin=subprocess.DEVNULL, **spec["options"])
    except (OSError, ValueError) as error:
        print(f"Cannot start {spec['command'][0]!r}: {error}", file=sys.stderr, flush=True)
        os._exit(CANNOT_START)
    threading.Thread(target=_obey, args=(child.pid, spec), daemon=True).start()
    status = posix.reap_until(child.pid)
    while posix.has_children():
        _signal_tree("kill")
        os.wait()
    os._exit(status)


def _obey(child: int, spec: dict[str, Any]) -> None:
    while (order := sys.stdin.buffer.read(1)) != KILL:
        if order == TERMINATE:
            _signal_tree("terminate")
            continue
        with suppress(ProcessLookupError):
            os.kill(child, spec["asking_signal"])
        if not order:
            time.sleep(spec["grace"])
            break
    _signal_tree("kill")


def _signal_tree(how: str) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            getattr(process, how)()


if __name__ == "__main__":
    main()
