"""Runyard: run queues for a fleet of machines.

Names load on first use, so that `runyard --help` and slot processes do not pay for the stores.
"""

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
lazy from runyard.access.models import AuditEntry, Connection, Role, Team, Token, User
lazy from runyard.asynchronous import AsyncClient
lazy from runyard.client import Client
lazy from runyard.fleet.models import Group, Limit, Machine
lazy from runyard.flows.app import App
lazy from runyard.flows.catalog import FlowInfo
lazy from runyard.flows.context import Context
lazy from runyard.forecasts.forecast import Forecast
lazy from runyard.handlers.workflow import WorkflowContext
lazy from runyard.jobs.codes import JobError, StateCode, StatusCode
lazy from runyard.jobs.explain import JobExplanation, JobReason
lazy from runyard.jobs.models import Event, Job, Schedule
lazy from runyard.recurrence.rule import occurrences
lazy from runyard.runs.explain import Explanation, Reason
lazy from runyard.runs.models import (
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
lazy from runyard.stores.attachments import Attachment
lazy from runyard.worklists.models import Submission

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
