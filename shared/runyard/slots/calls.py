"""How a slot process calls its worker's `Host`.

Each call has a socket and a thread of its own. So threads, forks and signal handlers can call at
once, a call that is abandoned leaves nothing behind, and none holds the slot of a killed process.
"""

import pickle
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Lock
from typing import Any

from runyard.errors import InvalidState
from runyard.processes import posix
from runyard.slots.attempt import Attempt

_answering = ThreadPoolExecutor(sys.maxsize, "call")


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)  # Whatever default timeout the app has set.
    return ends


def call(line: socket.socket, attempt: Attempt, *request: Any) -> Any:
    encoded = pickle.dumps(((attempt.id, attempt.number), request))
    mine, theirs = socket_pair()
    with mine, mine.makefile("rb") as replies:
        with theirs:
            posix.send_socket(line, theirs)
        mine.sendall(encoded)
        reply = pickle.load(replies)
    if isinstance(reply, Exception):
        raise reply
    return reply


class Switchboard:
    """The worker's end of one process's line."""

    def __init__(self, line: socket.socket) -> None:
        self.line = line
        # Or a checkpoint could overtake the one that it has interrupted.
        self._one_at_a_time = Lock()

    def take_call(self, attempt: Attempt) -> bool:
        """Returns False if the process has closed the line instead."""
        callers = posix.receive_sockets(self.line)
        for caller in callers or ():
            _answering.submit(self._answer, caller, attempt)
        return callers is not None

    def _answer(self, caller: socket.socket, attempt: Attempt) -> None:
        gone = suppress(EOFError, OSError, pickle.UnpicklingError)
        with gone, caller, caller.makefile("rb") as requests:
            caller.setblocking(True)
            whose, request = pickle.load(requests)
            try:
                if whose != (attempt.id, attempt.number):
                    raise InvalidState("This context is of an attempt that has ended.")
                with self._one_at_a_time:
                    reply = attempt.ask(*request)
            except Exception as error:  # It is the flow's to handle, as on a thread.
                reply = error
            caller.sendall(pickle.dumps(reply))
