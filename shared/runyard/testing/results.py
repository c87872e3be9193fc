"""What a test gets back: the client's own models, with all that happened on the way."""

from typing import Any

from runyard.jobs.models import Job
from runyard.runs.models import Progress, Run


class RunResult(Run, frozen=True):
    """`reports` has every call of `ctx.progress`."""

    log: str
    attachments: dict[str, bytes]
    reports: list[Progress]


class JobResult(Job):
    """`reports` has every `friendly_message` that `ctx.progress` set."""

    log: str
    attachments: dict[str, bytes]
    reports: list[str]
    checkpoints: list[Any]
    stages: list[str]
    # Of a parent flow: its children, in the order in which it started them.
    runs: list[RunResult]
    jobs: list[JobResult]


class ReplayMismatch(AssertionError):
    """A replay of a parent flow made other calls. In production, that suspends its job."""
