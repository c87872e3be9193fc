"""What the client returns for jobs, and what a step is given."""

from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import AliasGenerator, BaseModel, ConfigDict

from runyard.jobs.codes import JobError, StateCode, StatusCode


def _column_name(field: str) -> str:
    return "asyncoperationid" if field == "id" else field.replace("_", "")


class Job(BaseModel):
    """A row of `asyncoperation`. `data` is None if it is in a blob: see `jobs.data`."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=AliasGenerator(validation_alias=_column_name),
        validate_by_name=True,
    )

    id: UUID
    name: str
    handler: str
    operation_type: int
    state_code: StateCode
    status_code: StatusCode
    sequence: int
    data: dict[str, Any] | None
    data_blob_id: UUID | None
    output: Any
    error_code: JobError | None
    friendly_message: str | None
    message: str | None
    attempt: int
    retry_count: int
    execution_time_span: float
    created_on: datetime
    modified_on: datetime
    started_on: datetime | None
    completed_on: datetime | None
    postpone_until: datetime | None
    dependency_token: str | None
    key: str | None
    depth: int
    message_name: str
    primary_entity_type: str | None
    regarding_object_id: UUID | None
    parent_id: UUID | None
    is_waiting_for_event: bool
    workflow_stage_name: str | None
    series_id: UUID | None
    recurrence_pattern: str | None
    recurrence_start_time: datetime | None
    utc_conversion_time_zone_code: int | None
    owner_id: UUID
    owning_user: UUID | None
    owning_team: UUID | None
    owning_business_unit: UUID
    owning_extension_id: UUID
    created_by: UUID
    modified_by: UUID


class Schedule(BaseModel, frozen=True):
    """`job` or `run` is what it starts. `job_id` is its unfinished occurrence."""

    name: str
    recurrence: str
    timezone: str | None
    start: datetime
    job: str | None
    data: dict[str, Any] | None
    run: dict[str, Any] | None
    paused: bool
    paused_until: datetime | None
    catch_up_within: float | None
    next_times: tuple[datetime, ...]
    job_id: UUID
    owner: str


class Event(BaseModel, frozen=True):
    message: str
    entity: str
    payload: Any
    regarding: UUID | None
    depth: int
    published_by: str
    published_on: datetime


JobRef = Job | UUID | str
