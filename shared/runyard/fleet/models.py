"""What the client returns for groups and machines."""

from datetime import datetime
from uuid import UUID

from pydantic import BaseModel

QUARANTINED_AFTER = "Quarantined after"


MACHINE_STATUSES = ("offline", "quarantined", "shutting down", "maintenance", "ready")


class Limit(BaseModel, frozen=True):
    at_most: int
    flows: tuple[str, ...]


class Group(BaseModel, frozen=True):
    """`extended` is the setting, None for automatic; `extended_active` is what is in force."""

    id: UUID
    name: str
    extended: bool | None
    extended_active: bool
    queue_timeout: float | None
    quarantine_after: int | None
    limits: dict[str, Limit]
    maintenance: bool
    machines: tuple[str, ...]
    owner: str
    created_on: datetime


class Machine(BaseModel, frozen=True):
    id: UUID
    name: str
    group: str
    online: bool
    draining: bool
    maintenance: bool
    maintenance_reason: str | None
    ready: bool
    app_version: str | None
    slots: int
    running: int
    labels: tuple[str, ...]
    flows: tuple[str, ...]
    signed_in: tuple[str, ...]
    offline_since: datetime | None
    owner: str
    created_on: datetime

    @property
    def quarantined(self) -> bool:
        return (self.maintenance_reason or "").startswith(QUARANTINED_AFTER)

    @property
    def status(self) -> str:
        """One of `MACHINE_STATUSES`: the first that applies."""
        applies = (not self.online, self.quarantined, self.draining, not self.ready, True)
        return MACHINE_STATUSES[applies.index(True)]
