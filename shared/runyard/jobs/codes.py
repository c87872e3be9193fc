"""Dataverse's numbers for jobs, and their labels."""

from enum import IntEnum
from uuid import NAMESPACE_OID, UUID, uuid5


class _Labelled(IntEnum):
    @property
    def label(self) -> str:
        return self.name.replace("_", " ").title()


class StateCode(_Labelled):
    READY = 0
    SUSPENDED = 1
    LOCKED = 2
    COMPLETED = 3


class StatusCode(_Labelled):
    WAITING_FOR_RESOURCES = 0
    WAITING = 10
    IN_PROGRESS = 20
    PAUSING = 21
    CANCELING = 22
    SUCCEEDED = 30
    FAILED = 31
    CANCELED = 32

    @property
    def state(self) -> StateCode:
        return StateCode(self // 10)


class JobError(_Labelled):
    """A job's `error_code`. These numbers are Runyard's own."""

    HANDLER_ERROR = 1
    REJECTED = 2
    WORKER_LOST = 3
    CANCELED = 4
    MISSED = 5
    REPLAY_MISMATCH = 6


SYSTEM_EVENT, WORKFLOW, BULK_DELETE, ASYNC_REQUEST = 1, 10, 13, 54
PLATFORM_TYPES = frozenset({9, 16, 18, 19, 20, 22, 24, 25, 27, 31})
# Of the handlers and schedules that Runyard brings.
RESERVED_PREFIX = "runyard."

OPERATION_TYPES = {
    1: "System Event",
    2: "Bulk Email",
    3: "Import File Parse",
    4: "Transform Parse Data",
    5: "Import",
    6: "Activity Propagation",
    7: "Duplicate Detection Rule Publish",
    8: "Bulk Duplicate Detection",
    9: "SQM Data Collection",
    10: "Workflow",
    11: "Quick Campaign",
    12: "Matchcode Update",
    13: "Bulk Delete",
    14: "Deletion Service",
    15: "Index Management",
    16: "Collect Organization Statistics",
    17: "Import Subprocess",
    18: "Calculate Organization Storage Size",
    19: "Collect Organization Database Statistics",
    20: "Collection Organization Size Statistics",
    21: "Database Tuning",
    22: "Calculate Organization Maximum Storage Size",
    23: "Bulk Delete Subprocess",
    24: "Update Statistic Intervals",
    25: "Organization Full Text Catalog Index",
    26: "Database log backup",
    27: "Update Contract States",
    28: "DBCC SHRINKDATABASE maintenance job",
    29: "DBCC SHRINKFILE maintenance job",
    30: "Reindex all indices maintenance job",
    31: "Storage Limit Notification",
    32: "Cleanup inactive workflow assemblies",
    35: "Recurring Series Expansion",
    38: "Import Sample Data",
    40: "Goal Roll Up",
    41: "Audit Partition Creation",
    42: "Check For Language Pack Updates",
    43: "Provision Language Pack",
    44: "Update Organization Database",
    45: "Update Solution",
    46: "Regenerate Entity Row Count Snapshot Data",
    47: "Regenerate Read Share Snapshot Data",
    49: "Post to Yammer",
    50: "Outgoing Activity",
    51: "Incoming Email Processing",
    52: "Mailbox Test Access",
    53: "Encryption Health Check",
    54: "Execute Async Request",
    56: "Update Entitlement States",
    57: "Calculate Rollup Field",
    58: "Mass Calculate Rollup Field",
    59: "Import Translation",
    62: "Convert Date And Time Behavior",
    63: "EntityKey Index Creation",
    65: "Update Knowledge Article States",
    68: "Resource Booking Sync",
    69: "Relationship Assistant Cards",
    75: "Flow Notification",
    79: "CallbackRegistration Expander Operation",
    90: "CascadeAssign",
    91: "CascadeDelete",
    92: "Event Expander Operation",
    94: "Bulk Delete File Attachment",
    100: "Cascade FlowSession Permissions Async Operation",
    101: "Update Modern Flow Async Operation",
    103: "Cancel Async Operations (System)",
}

# Windows's indexes of time zones, which `UTCConversionTimeZoneCode` holds. Others are -1.
ZONE_CODES = {
    "America/Los_Angeles": 4,
    "America/Denver": 10,
    "America/Chicago": 20,
    "America/New_York": 35,
    "America/Sao_Paulo": 65,
    "Europe/Lisbon": 85,
    "Europe/London": 85,
    "UTC": 92,
    "Europe/Madrid": 105,
    "Europe/Paris": 105,
    "Europe/Amsterdam": 110,
    "Europe/Berlin": 110,
    "Europe/Rome": 110,
    "Asia/Kolkata": 190,
    "Asia/Shanghai": 210,
    "Asia/Tokyo": 235,
    "Australia/Sydney": 255,
}


def extension_id(handler: str) -> UUID:
    """A handler's id follows from its name, so a producer knows it without any worker."""
    return uuid5(NAMESPACE_OID, f"runyard.handler.{handler}")
