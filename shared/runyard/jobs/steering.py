"""An operator's changes to a job that go beyond one action."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import select

from runyard.errors import InvalidInput, InvalidState
from runyard.jobs import series
from runyard.jobs.changes import JobChange
from runyard.jobs.codes import PLATFORM_TYPES, StateCode, StatusCode
from runyard.jobs.transitions import Action
from runyard.stores import job_tables
from runyard.values import Moment, checked, escaped

_WRITABLE = {
    "state_code": StateCode,
    "status_code": StatusCode,
    "postpone_until": Moment | None,
}
_BY_STATUS = {
    StatusCode.WAITING_FOR_RESOURCES: Action.RESUME,
    StatusCode.WAITING: Action.PAUSE,
    StatusCode.PAUSING: Action.PAUSE,
    StatusCode.CANCELING: Action.CANCEL,
    StatusCode.CANCELED: Action.CANCEL,
}
_BY_STATE = {
    StateCode.READY: StatusCode.WAITING_FOR_RESOURCES,
    StateCode.SUSPENDED: StatusCode.WAITING,
    StateCode.LOCKED: StatusCode.IN_PROGRESS,
    StateCode.COMPLETED: StatusCode.CANCELED,
}


def checked_columns(given: Mapping[str, Any]) -> dict[str, Any]:
    """Takes Dataverse's spelling of the three names too."""
    names = {name.replace("_", ""): name for name in _WRITABLE}
    columns = {}
    for written, value in given.items():
        if not (name := names.get(written.lower().replace("_", ""))):
            raise InvalidInput(f"{escaped(written)}: only {', '.join(_WRITABLE)} can be updated")
        columns[name] = checked(name, _WRITABLE[name], value)
    state, status = columns.get("state_code"), columns.get("status_code")
    if state is not None and status is not None and status.state != state:
        raise InvalidInput(f"status_code: {status} does not belong to state_code {state}")
    if not columns:
        raise InvalidInput(f"Give one of {', '.join(_WRITABLE)}.")
    return columns


def update(change: JobChange, row: Any, columns: dict[str, Any]) -> None:
    """Take the action that new values for the writable columns stand for."""
    until = columns.get("postpone_until")
    status = columns.get("status_code", _BY_STATE.get(columns.get("state_code", -1)))
    wanted = StatusCode.WAITING if status is None else status
    action = _BY_STATUS.get(wanted)
    if not action:
        now = StatusCode(row.status_code)
        raise InvalidState(f"Only a worker makes a job {wanted.label}. This one is {now.label}.")
    if until and action != Action.PAUSE:
        raise InvalidInput(f"postpone_until: does not go with {wanted.label}")
    if action == Action.PAUSE and "postpone_until" in columns:
        if row.state_code == StateCode.SUSPENDED:
            action = Action.MOVE
        elif until:
            action = Action.POSTPONE
        elif status is None:
            action = Action.MOVE
    change.act(row, action, until)


def set_recurrence(
    change: JobChange,
    row: Any,
    require: Callable[[Any], None],
    recurrence: str,
    start: datetime | None,
    timezone: str | None,
) -> None:
    """`require` is given the series, and raises unless the caller may change it."""
    job_id, connection = row.id, change.connection
    its_series = select(job_tables.series).where(job_tables.series.c.job_id == job_id)
    found = connection.execute(its_series.with_for_update()).mappings().first()
    if row.operation_type in PLATFORM_TYPES:
        raise InvalidState("Cannot change a platform job. It can only be deleted.")
    if not found:
        raise InvalidState(f"Job {job_id} is not the unfinished occurrence of a recurring job.")
    require(found)
    now, timezone = series.now_in(connection), timezone or found["timezone"]
    times = series.timing(
        now, recurrence, start or series.kept_start(found, recurrence, timezone), timezone
    )
    series.change_rule(connection, found, times, started=series.under_way(found, row.attempt))
