"""A child of the process pool: it executes one attempt after another, until it is killed."""

import os
import pickle
import signal
import socket
import sys
import threading
from typing import Any, TextIO

from runyard.flows.loading import load_app
from runyard.processes import posix
from runyard.slots import calls
from runyard.slots.attempt import CANCELED, Attempt, failure
from runyard.slots.output import current_attempt

_STDERR = 2


class _ChildAttempt(Attempt):
    line: socket.socket

    def ask(self, service: str, *arguments: Any) -> Any:
        return calls.call(self.line, self, service, *arguments)

    def write(self, data: bytes) -> None:
        with open(_STDERR, "wb", closefd=False) as stream:  # Whatever became of `sys.stderr`.
            stream.write(data)


def _note_stop(*_: object) -> None:
    # On the class, so that it holds whenever it comes: a child that was stopped is never reused.
    _ChildAttempt.stop_reason = CANCELED
    if attempt := current_attempt.get():
        attempt.wake_sleepers()


def _restore(folder: str, streams: tuple[TextIO, TextIO]) -> bool:
    """Returns whether the process is as the flow found it."""
    intact = (sys.stdout, sys.stderr) == streams
    for stream in streams if intact else (*streams, sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            intact = False
    try:
        os.chdir(folder)
    except OSError:
        return False
    return intact


def _inherited(fd: str) -> socket.socket:
    inherited = socket.socket(fileno=int(fd))
    inherited.set_inheritable(False)
    return inherited


def main(fd: str, line_fd: str, catalog: str, reference: str | None = None) -> None:
    channel, _ChildAttempt.line = _inherited(fd), _inherited(line_fd)
    requests = open(int(fd), "rb", closefd=False)  # noqa: SIM115
    posix.adopt_orphans()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    flows = getattr(load_app(reference), catalog)
    signal.signal(signal.SIGTERM, _note_stop)
    posix.reset_in_forks(signal.SIGTERM)
    folder, streams = os.getcwd(), (sys.stdout, sys.stderr)  # noqa: PTH109
    threads = threading.active_count()
    channel.sendall(pickle.dumps("ready"))
    while True:
        *arguments, recurs = pickle.load(requests)
        attempt = _ChildAttempt(*arguments)
        attempt.recurs = recurs
        current_attempt.set(attempt)
        flow = flows.get(attempt.name)
        result = flow.execute(attempt) if flow else failure("Its code has lost this flow.")
        # Whatever the flow has left running, or has broken, ends together with this process.
        reusable = (
            _restore(folder, streams)
            and not attempt.stop_reason
            and not posix.has_children()
            and threading.active_count() <= threads
        )
        channel.sendall(pickle.dumps((*result, reusable)))


if __name__ == "__main__":
    main(*sys.argv[1:])
