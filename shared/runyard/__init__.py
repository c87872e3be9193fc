"""Runyard: run queues for a fleet of machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runyard.errors import (
    Changed,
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
    from runyard.access.models import AuditEntry, Connection, Role, Team, Token, User
    from runyard.asynchronous import AsyncClient
    from runyard.client import Client
    from runyard.fleet.models import Group, Limit, Machine
    from runyard.flows.app import App
    from runyard.flows.catalog import FlowInfo
    from runyard.flows.context import Context
    from runyard.forecasts.forecast import Forecast
    from runyard.handlers.workflow import WorkflowContext
    from runyard.jobs.codes import JobError, StateCode, StatusCode
    from runyard.jobs.explain import JobExplanation, JobReason
    from runyard.jobs.models import Event, Job, Schedule
    from runyard.recurrence.rule import occurrences
    from runyard.runs.explain import Explanation, Reason
    from runyard.runs.models import (
        Batch,
        HistoryEntry,
        Mode,
        Priority,
        Progress,
        QueueEntry,
        QueueStatus,
        Run,
        State,
    )
    from runyard.stores.attachments import Attachment
    from runyard.worklists.models import Submission

# Loaded on first use, so that `runyard --help` and slot processes do not pay for the stores.
_LAZY = {
    "access.models": ("AuditEntry", "Connection", "Role", "Team", "Token", "User"),
    "asynchronous": ("AsyncClient",),
    "client": ("Client",),
    "fleet.models": ("Group", "Limit", "Machine"),
    "flows.app": ("App",),
    "flows.catalog": ("FlowInfo",),
    "flows.context": ("Context",),
    "forecasts.forecast": ("Forecast",),
    "handlers.workflow": ("WorkflowContext",),
    "jobs.codes": ("JobError", "StateCode", "StatusCode"),
    "jobs.explain": ("JobExplanation", "JobReason"),
    "jobs.models": ("Event", "Job", "Schedule"),
    "recurrence.rule": ("occurrences",),
    "runs.explain": ("Explanation", "Reason"),
    "runs.models": (
        "Batch",
        "HistoryEntry",
        "Mode",
        "Priority",
        "Progress",
        "QueueEntry",
        "QueueStatus",
        "Run",
        "State",
    ),
    "stores.attachments": ("Attachment",),
    "worklists.models": ("Submission",),
}

__all__ = [
    "App",
    "AsyncClient",
    "Attachment",
    "AuditEntry",
    "Batch",
    "Changed",
    "ChildFailed",
    "Client",
    "Connection",
    "Context",
    "Event",
    "Explanation",
    "FlowInfo",
    "Forecast",
    "Group",
    "HistoryEntry",
    "InvalidInput",
    "InvalidState",
    "Job",
    "JobError",
    "JobExplanation",
    "JobReason",
    "Limit",
    "Machine",
    "Mode",
    "NotFound",
    "PermissionDenied",
    "Priority",
    "Progress",
    "QueueEntry",
    "QueueStatus",
    "Reason",
    "Reject",
    "Role",
    "Run",
    "RunyardError",
    "Schedule",
    "State",
    "StateCode",
    "StatusCode",
    "Submission",
    "Team",
    "Token",
    "Unavailable",
    "User",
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
