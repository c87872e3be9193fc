"""A child of the process pool: it executes one attempt after another, until it is killed."""

import os
import pickle
import signal
import socket
import sys

from runyard.flows.loading import load_app
from runyard.processes import posix
from runyard.slots.attempt import CANCELED, Attempt, failure


class _ChildAttempt(Attempt):
    def write(self, data: bytes) -> None:
        sys.stderr.buffer.write(data)
        sys.stderr.flush()


def _note_stop(*_: object) -> None:
    # On the class, so that it holds whenever it comes: a child that was stopped is never reused.
    _ChildAttempt.stop_reason = CANCELED


def main(fd: str, reference: str | None = None) -> None:
    channel = socket.socket(fileno=int(fd))
    channel.set_inheritable(False)
    requests = open(int(fd), "rb", closefd=False)  # noqa: SIM115
    posix.adopt_orphans()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    flows = load_app(reference).flows
    signal.signal(signal.SIGTERM, _note_stop)
    posix.reset_in_forks(signal.SIGTERM)
    folder, streams = os.getcwd(), (sys.stdout, sys.stderr)  # noqa: PTH109
    channel.sendall(pickle.dumps("ready"))
    while True:
        attempt = _ChildAttempt(*pickle.load(requests))
        flow = flows.get(attempt.name)
        result = flow.execute(attempt) if flow else failure("Its code has lost this flow.")
        for stream in streams:
            stream.flush()
        os.chdir(folder)
        # Whatever the flow left running is killed together with this process.
        reusable = not (attempt.stop_reason or posix.has_children())
        channel.sendall(pickle.dumps((*result, reusable)))


if __name__ == "__main__":
    main(*sys.argv[1:])
