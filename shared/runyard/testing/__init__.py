"""Executes flows, jobs, steps and parent flows in a unit test, with no stores."""

from runyard.testing.harness import Harness
from runyard.testing.results import JobResult, ReplayMismatch, RunResult

__all__ = ["Harness", "JobResult", "ReplayMismatch", "RunResult"]
