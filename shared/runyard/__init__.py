"""Runyard: run queues for a fleet of machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runyard.errors import (
    ChildFailed,
    InvalidInput,
    InvalidState,
    NotFound,
    PermissionDenied,
    Reject,
    RunyardError,
    Unavailable,
)

if TYPE_CHECKING:
    from runyard.client import Client
    from runyard.fleet.models import Group, Machine
    from runyard.flows.app import App
    from runyard.flows.context import Context
    from runyard.handlers.workflow import WorkflowContext
    from runyard.jobs.codes import JobError, StateCode, StatusCode
    from runyard.jobs.explain import JobExplanation, JobReason
    from runyard.jobs.models import Event, Job, Schedule
    from runyard.recurrence.rule import occurrences
    from runyard.runs.explain import Explanation, Reason
    from runyard.runs.models import (
        HistoryEntry,
        Mode,
        Priority,
        QueueEntry,
        QueueStatus,
        Run,
        State,
    )

# Loaded on first use, so that `runyard --help` and slot processes do not pay for the stores.
_LAZY = {
    "client": ("Client",),
    "fleet.models": ("Group", "Machine"),
    "flows.app": ("App",),
    "flows.context": ("Context",),
    "handlers.workflow": ("WorkflowContext",),
    "jobs.codes": ("JobError", "StateCode", "StatusCode"),
    "jobs.explain": ("JobExplanation", "JobReason"),
    "jobs.models": ("Event", "Job", "Schedule"),
    "recurrence.rule": ("occurrences",),
    "runs.explain": ("Explanation", "Reason"),
    "runs.models": (
        "HistoryEntry",
        "Mode",
        "Priority",
        "QueueEntry",
        "QueueStatus",
        "Run",
        "State",
    ),
}

__all__ = [
    "App",
    "ChildFailed",
    "Client",
    "Context",
    "Event",
    "Explanation",
    "Group",
    "HistoryEntry",
    "InvalidInput",
    "InvalidState",
    "Job",
    "JobError",
    "JobExplanation",
    "JobReason",
    "Machine",
    "Mode",
    "NotFound",
    "PermissionDenied",
    "Priority",
    "QueueEntry",
    "QueueStatus",
    "Reason",
    "Reject",
    "Run",
    "RunyardError",
    "Schedule",
    "State",
    "StateCode",
    "StatusCode",
    "Unavailable",
    "WorkflowContext",
    "occurrences",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"runyard.{module}"), name)
                return value
        raise AttributeError(f"module 'runyard' has no attribute {name!r}")
