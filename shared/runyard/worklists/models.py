"""The options for reading a work list, and what submitting one returns."""

from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from runyard.runs.models import Mode, Priority
from runyard.values import Name


class Reading(BaseModel, frozen=True):
    """What a file cannot always say about itself."""

    encoding: Name = "utf-8-sig"
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: ZoneInfo | None = None
    columns: dict[str, str] = {}
    ignore: tuple[str, ...] = ()
    totals: bool = True


class ListRow(BaseModel, frozen=True):
    """A row as it was understood. `row` is its number in a spreadsheet."""

    row: int
    new: bool
    inputs: dict[str, Any]
    run_as: str | None
    mode: Mode
    priority: Priority
    key: str | None


class Submission(BaseModel, frozen=True):
    """`batch` has the new runs. If there are none, it is the first of `earlier_batches`."""

    flow: str
    batch: str
    new: int
    already_submitted: int
    earlier_batches: tuple[str, ...]
    # What was left out or may surprise, in sentences for the user.
    notes: tuple[str, ...]
    dry_run: bool
    preview: tuple[ListRow, ...]
    # How `lists.wait` finds each row's run. A key follows a retry; a repeat has only its id.
    keys: tuple[str, ...] = Field(exclude=True, repr=False)
    repeats: tuple[UUID, ...] = Field(exclude=True, repr=False)
