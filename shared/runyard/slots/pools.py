"""Where an attempt executes: on its slot's thread, or in a child process that is kept for reuse."""

import marshal
import os
import subprocess
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Pipe

from runyard.errors import RunyardError
from runyard.flows.app import App
from runyard.flows.function import FunctionFlow
from runyard.processes import posix
from runyard.processes.tree import ProcessTree, describe_exit, python_command
from runyard.slots.attempt import Attempt, Result, failure

_PIPE_BYTES = 65_536


class ThreadPool:
    def __init__(self, app: App) -> None:
        self._flows = app.flows

    def execute(self, attempt: Attempt) -> Result:
        return self._flows[attempt.name].execute(attempt)


class ProcessPool:
    """Commands have processes of their own, so only functions are sent to a child."""

    def __init__(self, app: App, reference: str | None, size: int) -> None:
        self._flows = app.flows
        self._reference = reference
        self._idle = deque(_Child(reference) for _ in range(size))
        for child in self._idle:
            child.wait_until_ready()

    def execute(self, attempt: Attempt) -> Result:
        flow = self._flows[attempt.name]
        if not isinstance(flow, FunctionFlow):
            return flow.execute(attempt)
        try:
            result, child = self._take().execute(attempt)
        except (OSError, RunyardError) as error:
            return failure(f"Cannot start a process for it: {error}")
        if child:
            self._idle.append(child)
        return result

    def _take(self) -> "_Child":
        while True:
            try:
                child = self._idle.pop()
            except IndexError:
                return _Child(self._reference)
            if child.is_sound():
                return child


class _Child:
    def __init__(self, reference: str | None) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            arguments = filter(None, (str(theirs.fileno()), reference))
            self._tree = ProcessTree(
                python_command("runyard.slots.child", *arguments),
                output=subprocess.PIPE,
                fds=[theirs.fileno()],
            )
        assert self._tree.output
        self._output = self._tree.output.fileno()
        self._wait = posix.waiter(self._output, self._channel.fileno())
        self._ready = False

    def wait_until_ready(self) -> None:
        printed = bytearray()
        if self._receive(printed.extend) is None:
            last_line = printed.decode(errors="replace").strip().rpartition("\n")[2]
            raise RunyardError(f"A slot process {describe_exit(self._end())}: {last_line}")
        self._ready = True

    def is_sound(self) -> bool:
        """One that died while it was idle must not cost a run."""
        if not (sound := self._tree.alive()):
            self._end()
        return sound

    def execute(self, attempt: Attempt) -> tuple[Result, "_Child | None"]:
        """Returns the result, and this child if it may be used again."""
        attempt.watch(self._tree)
        if not self._ready:
            self.wait_until_ready()
        request = (attempt.id, attempt.number, attempt.name, attempt.inputs, attempt.machine)
        try:
            self._channel.send_bytes(marshal.dumps((*request, attempt.run_as)))
        except OSError:
            reply = None
        else:
            reply = self._receive(attempt.write)
        attempt.handle = None
        if reply is None:
            return failure(f"Its process {describe_exit(self._end())}."), None
        result, reusable = marshal.loads(reply)
        if reusable and not attempt.stop_reason:
            return Result(*result), self
        self._end()
        return Result(*result), None

    def _receive(self, write: Callable[[bytes], None]) -> bytes | None:
        """The next message, after all that was printed before it. None if the child has ended."""
        while True:
            ready = dict(self._wait())
            # One read empties the pipe of all that came before the message.
            if self._output in ready and (data := os.read(self._output, _PIPE_BYTES)):
                write(data)
                if len(ready) == 1:
                    continue
            try:
                return self._channel.recv_bytes()
            except (EOFError, OSError):
                return None

    def _end(self) -> int:
        self._tree.kill()
        self._channel.close()
        return self._tree.wait()
