"""Where an attempt executes: on its slot's thread, or in a child process that is kept for reuse."""

import os
import pickle
import subprocess
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from runyard.errors import RunyardError
from runyard.flows.flow import Flow
from runyard.flows.function import FunctionFlow
from runyard.processes import posix
from runyard.processes.tree import ProcessTree, describe_exit, last_line, python_command
from runyard.slots import calls
from runyard.slots.attempt import Attempt, Result, failure

_PIPE_BYTES = 65_536


class ThreadPool:
    def __init__(self, flows: Mapping[str, Flow]) -> None:
        self._flows = flows

    def execute(self, attempt: Attempt) -> Result:
        return self._flows[attempt.name].execute(attempt)


class ProcessPool:
    """Commands have processes of their own, so only functions are sent to a child."""

    def __init__(
        self, flows: Mapping[str, Flow], reference: str | None, size: int, catalog: str = "flows"
    ) -> None:
        """Each child loads the app at `reference`, and finds `flows` as its `catalog`."""
        self._flows = flows
        self._arguments = [catalog, *filter(None, [reference])]
        self._idle = deque(_Child(self._arguments) for _ in range(size))
        for child in self._idle:
            child.wait_until_ready()

    def execute(self, attempt: Attempt) -> Result:
        flow = self._flows[attempt.name]
        if not isinstance(flow, FunctionFlow):
            return flow.execute(attempt)
        try:
            child = self._child_executing(attempt)
        except (OSError, RunyardError) as error:
            return failure(f"Cannot start a process for it: {error}", flow.crash_outcome)
        result, reusable = child.result_of(attempt, flow.crash_outcome)
        if reusable:
            self._idle.append(child)
        return result

    def _child_executing(self, attempt: Attempt) -> _Child:
        # One that died while it was idle has not seen the attempt, and must not cost a run.
        with suppress(IndexError):
            while not (child := self._idle.pop()).send(attempt):
                pass
            return child
        child = _Child(self._arguments)
        attempt.watch(child.tree)
        child.wait_until_ready()
        if not child.send(attempt):
            raise RunyardError("It ended at once.")
        return child


class _Child:
    def __init__(self, arguments: list[str]) -> None:
        self._channel, theirs = calls.socket_pair()
        line, their_line = calls.socket_pair()
        self._calls = calls.Switchboard(line)
        with theirs, their_line:
            fds = [theirs.fileno(), their_line.fileno()]
            self.tree = ProcessTree(
                python_command("runyard.slots.child", *map(str, fds), *arguments),
                output=subprocess.PIPE,
                fds=fds,
            )
        assert self.tree.output
        self._output = self.tree.output.fileno()
        self._replies = open(self._channel.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._wait = posix.waiter(self._output, self._channel.fileno(), line.fileno())

    def wait_until_ready(self) -> None:
        printed = bytearray()
        if self._receive(printed.extend) is None:
            raise RunyardError(f"A slot process {describe_exit(self._end())}: {last_line(printed)}")

    def send(self, attempt: Attempt) -> bool:
        """Returns False if the child has ended."""
        request = (attempt.id, attempt.number, attempt.name, attempt.inputs, attempt.machine)
        try:
            self._channel.sendall(pickle.dumps((*request, attempt.run_as, attempt.recurs)))
        except OSError:
            self._end()
            return False
        attempt.watch(self.tree)
        return True

    def result_of(self, attempt: Attempt, crash_outcome: str) -> tuple[Result, bool]:
        """Also returns whether this child may be used again."""
        reply = self._receive(attempt.write, attempt)
        attempt.handle = None
        if reply is None:
            return failure(f"Its process {describe_exit(self._end())}.", crash_outcome), False
        *result, reusable = reply
        if not (reusable := reusable and not attempt.stop_reason):
            self._end()
        return Result(*result), reusable

    def _receive(self, write: Callable[[bytes], None], attempt: Attempt | None = None) -> Any:
        """The next message, after all that was printed before it. None if the child has ended."""
        while True:
            ready = dict(self._wait())
            # One read empties the pipe of all that came before the message.
            if self._output in ready and (data := os.read(self._output, _PIPE_BYTES)):
                write(data)
                if len(ready) == 1:
                    continue
            if attempt and self._calls.line.fileno() in ready and self._calls.take_call(attempt):
                continue
            try:
                return pickle.load(self._replies)
            except EOFError, OSError, pickle.UnpicklingError:
                return None

    def _end(self) -> int:
        self.tree.kill()
        self._channel.close()
        self._calls.line.close()
        return self.tree.wait()
