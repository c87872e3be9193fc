"""What each action does to a job in each status. Every interface goes through this table."""

from enum import StrEnum

from runyard.errors import InvalidState
from runyard.jobs.codes import PLATFORM_TYPES, StatusCode


class Action(StrEnum):
    CANCEL = "cancel"
    PAUSE = "pause"
    RESUME = "resume"
    POSTPONE = "postpone"
    # Setting `postpone_until` on a suspended job.
    MOVE = "move"


_WORKING = {
    Action.CANCEL: StatusCode.CANCELING,
    Action.PAUSE: StatusCode.PAUSING,
    Action.POSTPONE: StatusCode.PAUSING,
}
# Any job can also be deleted.
TRANSITIONS = {
    StatusCode.WAITING_FOR_RESOURCES: {
        Action.CANCEL: StatusCode.CANCELED,
        Action.POSTPONE: StatusCode.WAITING,
    },
    StatusCode.WAITING: {
        Action.CANCEL: StatusCode.CANCELED,
        Action.RESUME: StatusCode.WAITING_FOR_RESOURCES,
        Action.MOVE: StatusCode.WAITING,
    },
    StatusCode.IN_PROGRESS: _WORKING,
    StatusCode.PAUSING: _WORKING,
    StatusCode.CANCELING: {Action.CANCEL: StatusCode.CANCELING},
}


def after(action: Action, status: StatusCode, operation_type: int) -> StatusCode:
    if operation_type in PLATFORM_TYPES:
        raise InvalidState(f"Cannot {action} a platform job. It can only be deleted.")
    allowed = TRANSITIONS.get(status, {})
    if action not in allowed:
        others = ", ".join([*(it for it in allowed if it != Action.MOVE), "delete"])
        raise InvalidState(
            f"Cannot {action} a job that is {status.state.label} ({status.label}). "
            f"It allows: {others}."
        )
    return allowed[action]
