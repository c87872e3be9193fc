"""Runyard's own services as children of `up` and `demo`."""

import os
import signal
from collections.abc import Sequence
from typing import IO

from runyard.processes.tree import ProcessTree, python_command
from runyard.settings import Settings


def start_service(
    settings: Settings, *arguments: str, output: IO[bytes] | None = None, fds: Sequence[int] = ()
) -> ProcessTree:
    command = python_command("runyard_cli", *arguments)
    return ProcessTree(command, output=output, fds=fds, env=os.environ | settings.environment())


def interrupt_on_signals() -> None:
    """Make every request to stop unwind the way that Ctrl-C does."""
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)


def ignore_signals() -> None:
    """Let a clean-up finish."""
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda *_: None)
