"""Starts a program under a keeper, so that it and all it spawns can be stopped as one."""

import marshal
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from runyard.processes import keeper, posix


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps files in the working folder from shadowing the modules that Runyard imports.
    return [sys.executable, "-P", "-m", module, *arguments]


class ProcessTree:
    """If this process dies, the program gets `asking_signal`, and `grace` seconds to act on it.

    `output` takes both of its streams, and `options` go to its `Popen`.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        output: IO[bytes] | int | None = None,
        fds: Sequence[int] = (),
        asking_signal: int = signal.SIGTERM,
        grace: float = 0,
        **options: Any,
    ) -> None:
        self._keeper = subprocess.Popen(
            python_command(keeper.__name__),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=None if output is None else subprocess.STDOUT,
            **posix.spawn_options(fds, own_session=True),
        )
        self.pid = self._keeper.pid
        self.output = self._keeper.stdout
        spec = {
            "command": list(command),
            "options": options | posix.spawn_options(list(fds)),
            "asking_signal": int(asking_signal),
            "grace": grace,
        }
        self._send(marshal.dumps(spec))

    def ask_to_stop(self) -> None:
        """Signal the program alone."""
        self._send(keeper.ASK)

    def terminate(self) -> None:
        self._send(keeper.TERMINATE)

    def kill(self) -> None:
        self._send(keeper.KILL)

    def alive(self) -> bool:
        return self._keeper.poll() is None

    def wait(self, timeout: float | None = None) -> int:
        """Wait until the whole tree is gone. Returns the program's status as a shell would."""
        status = self._keeper.wait(timeout)
        if status < 0:  # Someone killed the keeper itself.
            posix.kill_group(self.pid)
        for pipe in filter(None, (self._keeper.stdin, self.output)):
            pipe.close()
        return status if status >= 0 else 128 - status

    def stop(self, patience: float) -> None:
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self.wait(patience)
        self.kill()
        self.wait()

    def _send(self, data: bytes) -> None:
        assert self._keeper.stdin
        with suppress(BrokenPipeError, ValueError):
            while data:
                data = data[self._keeper.stdin.write(data) :]


def describe_exit(status: int) -> str:
    with suppress(ValueError):
        return f"exited with status {status} ({signal.Signals(status - 128).name})"
    return f"exited with status {status}"


def last_line(output: bytes | bytearray) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
