"""Recurring jobs. A series has one unfinished occurrence, and gets the next as that one ends.

Times come from Postgres's clock. An occurrence's row is locked before its series's.
"""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

from sqlalchemy import Connection, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput, PermissionDenied
from runyard.ids import new_ids
from runyard.jobs.codes import ZONE_CODES, StateCode, StatusCode
from runyard.jobs.inserting import insert_jobs
from runyard.jobs.requests import Row
from runyard.recurrence.pattern import parse
from runyard.recurrence.rule import Rule, default_start
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job, series
from runyard.stores.postgres import Postgres, as_json

# A start that the caller took from its clock just now is not yet in the past.
_JUST_NOW = timedelta(seconds=10)
_INSTANT = timedelta(microseconds=1)
# A rule is costly to work out, and is asked for several times in a row.
_rule = lru_cache(maxsize=16)(Rule)


def now_in(connection: Connection) -> datetime:
    now: datetime = connection.execute(select(func.clock_timestamp())).scalar_one()
    return now


def rule_of(found: Any) -> Rule:
    return _rule(found["recurrence"], found["start"].astimezone(UTC), found["timezone"])


def timing(now: datetime, recurrence: str, start: datetime | None, timezone: str | None) -> Row:
    """A series's columns for a rule, with its first time that is not past."""
    given = start is not None
    start = (start or default_start(recurrence, now, timezone)).replace(microsecond=0)
    rule = {"recurrence": recurrence, "start": start, "timezone": timezone}
    fresh = now - _JUST_NOW if given and start > now - _JUST_NOW else now.replace(microsecond=0)
    if not (first := rule_of(rule).after(fresh - _INSTANT)):
        raise InvalidInput("recurrence: all of its times are past")
    return rule | {"due_on": first}


def plan(connection: Connection, owner: str, row: Row, **settings: Any) -> Row:
    """Make a job's row the first occurrence of a new series, whose own row is returned."""
    times = timing(now_in(connection), row["recurrence"], row.get("start"), row.get("timezone"))
    new = {"id": row["id"], "job_id": row["id"], "owner": owner, "template": template_of(row)}
    row |= occurrence(new | times, times["due_on"])
    return new | times | settings


def template_of(row: Row) -> Any:
    kept = (
        *("handler", "name", "extension", "operation_type", "depth", "message_name", "data"),
        *("parent_id", "team"),
    )
    return as_json({column: row[column] for column in kept if column in row})


def store(postgres: Postgres, connection: Connection, rows: list[Row]) -> None:
    for row in rows:
        new = insert(series).values(row).on_conflict_do_nothing(index_elements=["id"])
        connection.execute(new.execution_options(**postgres.in_namespace))


def next_time(found: Any, after: datetime) -> datetime | None:
    paused_through = found["paused_until"] and found["paused_until"] - _INSTANT
    return rule_of(found).after(max(filter(None, (after, found["skip_through"], paused_through))))


def advance(postgres: Postgres, connection: Connection, ended: Any) -> int | None:
    """Follow an occurrence with the next. Returns its sequence if it is ready now."""
    its_series = select(series).where(series.c.job_id == ended.id).with_for_update()
    if not (found := connection.execute(its_series).mappings().first()):
        return None
    # An occurrence stands for every time up to its start. Those since collapse into one more.
    now, due = now_in(connection), next_time(found, max(found["due_on"], ended.started_on))
    if not due:
        end(connection, ended.id)
        return None
    due = max(due, rule_of(found).latest(now) or due)
    [job_id] = new_ids(1)
    connection.execute(
        update(series)
        .where(series.c.id == found["id"])
        .values(job_id=job_id, due_on=due, extra=False)
    )
    row = found["template"] | occurrence(found, due) | {"id": job_id}
    if ended.key:  # It stands for the series, so it must not be deleted with an old occurrence.
        connection.execute(update(job).where(job.c.id == ended.id).values(key=None))
        row |= {"key": ended.key, "digest": ended.digest}
    return insert_jobs(postgres, connection, found["owner"], [row])[1]


def end(connection: Connection, job_id: object) -> None:
    connection.execute(delete(series).where(series.c.job_id == job_id))


def under_way(found: Any, attempt: int) -> bool:
    """Whether the unfinished occurrence is past being moved or replaced."""
    return attempt > 0 or found["extra"]


def retime(connection: Connection, found: Any, due: datetime) -> None:
    """Move an occurrence that has not started."""
    waiting = {"state_code": StateCode.SUSPENDED, "status_code": StatusCode.WAITING}
    until = None if found["paused"] else due
    pending = update(job).where(job.c.id == found["job_id"])
    connection.execute(pending.values(postpone_until=until, modified_on=func.now(), **waiting))
    connection.execute(update(series).where(series.c.id == found["id"]).values(due_on=due))


def change_rule(connection: Connection, found: Any, times: Row, started: bool) -> None:
    """Give a series another rule. An occurrence that has started goes on."""
    rule = {column: times[column] for column in ("recurrence", "start", "timezone")}
    changed = {**found, **rule, "skip_through": None}
    connection.execute(
        update(series).where(series.c.id == found["id"]).values(skip_through=None, **rule)
    )
    connection.execute(
        update(job)
        .where(job.c.id == found["job_id"])
        .values(
            recurrence_pattern=rule["recurrence"],
            recurrence_start_time=rule["start"],
            utc_conversion_time_zone_code=_zone_code(rule["timezone"]),
            modified_on=func.now(),
        )
    )
    if not started:
        retime(connection, changed, required_time(changed, times["due_on"] - _INSTANT))


def required_time(found: Any, after: datetime) -> datetime:
    if not (due := next_time(found, after)):
        raise InvalidInput("That would leave the schedule no time at all. Delete it instead.")
    return due


def lateness(postgres: Postgres, job_id: str) -> float | None:
    """The seconds by which an occurrence is late, if that is more than its schedule allows."""
    strict = select(series, func.now().label("now")).where(series.c.catch_up_within.is_not(None))
    for found in postgres.rows(strict.where(series.c.job_id == job_id)):
        due = max(found.due_on, rule_of(found._mapping).latest(found.now) or found.due_on)
        if (late := float((found.now - due).total_seconds())) > found.catch_up_within:
            return late
    return None


def refusal(stores: Stores, job_id: str) -> str | None:
    """Why the owner of an occurrence's series may no longer start it, if that is so."""
    for found in stores.postgres.rows(select(series).where(series.c.job_id == job_id)):
        team = found.template.get("team")
        policy = Policy(stores, Caller(found.owner, team and UUID(team)))
        try:
            policy.require_series(found._mapping, policy.grants)
            policy.require_team()
        except PermissionDenied as error:
            return str(error)
    return None


def occurrence(found: Any, due: datetime) -> Row:
    held = found.get("paused", False)
    return {
        "series_id": found["id"],
        "recurrence": found["recurrence"],
        "start": found["start"],
        "zone_code": _zone_code(found["timezone"]),
        "held": held,
        "postpone_until": None if held else due,
    }


def _zone_code(timezone: str | None) -> int:
    return ZONE_CODES.get(timezone or "UTC", -1)


def kept_start(found: Any, recurrence: str, timezone: str | None) -> datetime:
    """The start for a new pattern: the old one, on the full hour if BYHOUR is new to the rule."""
    start: datetime = found["start"]
    if "BYHOUR" in parse(found["recurrence"]).by:
        return start
    return default_start(recurrence, start, timezone)
