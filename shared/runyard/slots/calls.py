"""How a slot process calls its worker's `Host`.

Each call has a socket of its own. So threads, forks and signal handlers can all call at once, and a
call that is abandoned leaves nothing behind for the next.
"""

import pickle
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runyard.processes import posix

# A new socket takes this much without a reader.
_BUFFERED_BYTES = 4096


def call(line: socket.socket, *request: Any) -> Any:
    encoded = memoryview(pickle.dumps(request))
    mine, theirs = socket.socketpair()
    with mine, mine.makefile("rb") as replies:
        mine.setblocking(True)  # Whatever default timeout the flow has set.
        with theirs:
            # Sent first, or a signal handler's call could wait behind one that it has interrupted.
            mine.sendall(encoded[:_BUFFERED_BYTES])
            posix.send_socket(line, theirs)
        if rest := encoded[_BUFFERED_BYTES:]:
            mine.sendall(rest)
        reply = pickle.load(replies)
    if isinstance(reply, Exception):
        raise reply
    return reply


def answer(line: socket.socket, serve: Callable[..., Any]) -> bool:
    """Answer one call. Returns False if the other end has closed the line instead."""
    if not (caller := posix.receive_socket(line)):
        return False
    gone = suppress(EOFError, OSError, pickle.UnpicklingError)
    with gone, caller, caller.makefile("rb") as requests:
        caller.setblocking(True)
        request = pickle.load(requests)
        try:
            reply = serve(*request)
        except Exception as error:  # It is the flow's to handle, as on a thread.
            reply = error
        caller.sendall(pickle.dumps(reply))
    return True
