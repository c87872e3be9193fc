"""`Client.schedules`: named series, of a job or of a run."""

import builtins
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson
from sqlalchemy import Connection, func, select, update

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput, InvalidState, NotFound, missing
from runyard.fleet.changes import require_group
from runyard.ids import give_ids
from runyard.jobs import reading, series
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import RESERVED_PREFIX, WORKFLOW, StatusCode
from runyard.jobs.inserting import insert_jobs
from runyard.jobs.models import Job, Schedule
from runyard.jobs.requests import Row, checked_row, row_for
from runyard.runs.requests import checked_request
from runyard.runs.submit import require_flow
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.job_tables import series as table
from runyard.values import Moment, Name, Seconds, checked, checked_name

SCHEDULED_RUN = f"{RESERVED_PREFIX}scheduled_run"
_SHOWN_TIMES = 5
_USERS = select(table, job.c.attempt, func.now().label("now")).join(job, job.c.id == table.c.job_id)
_USERS = _USERS.where(~table.c.name.startswith(RESERVED_PREFIX)).order_by(table.c.name)


class Schedules:
    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller
        self._policy = Policy(stores, caller)

    def set(
        self,
        name: str,
        recurrence: str,
        *,
        job: str | None = None,
        data: Mapping[str, Any] | None = None,
        flow: str | None = None,
        timezone: str | None = None,
        start: datetime | None = None,
        catch_up_within: float | timedelta | None = None,
        **run: Any,
    ) -> Schedule:
        """Create or change a schedule: of a `job` with `data`, or of a `flow` as `submit` takes it.

        Setting it again keeps its pause, and unless the rule has changed, its next time.
        """
        self._policy.require_admin("set a schedule")
        if checked_name("name", name).startswith(RESERVED_PREFIX):
            raise InvalidInput(f"name: schedules named {RESERVED_PREFIX}* are Runyard's own")
        if isinstance(catch_up_within, timedelta):
            catch_up_within = catch_up_within.total_seconds()
        row = self._template(job, data, flow, run) | {
            "name": name,
            "recurrence": checked_name("recurrence", recurrence),
            "start": checked("start", Moment | None, start),
            "timezone": checked("timezone", Name | None, timezone),
        }
        within = checked("catch_up_within", Seconds | None, catch_up_within)
        user = self._caller.user

        def work(change: JobChange) -> None:
            set_schedule(change, user, name, row, within)
            self._policy.audit(change.connection, "set", "schedule", name, detail=recurrence)

        change_jobs(self._stores, user, work)
        return self.get(name)

    def get(self, name: str) -> Schedule:
        self._policy.require_reader("see schedules")
        for row in self._stores.postgres.rows(
            _USERS.where(table.c.name == checked_name("name", name))
        ):
            return _described(row._mapping)
        raise self._missing(name)

    def pause(self, name: str, until: datetime | None = None) -> Schedule:
        """Start nothing until then, or until it is resumed. A running occurrence goes on."""
        until = checked("until", Moment | None, until)
        if until and until <= datetime.now(UTC):
            raise InvalidInput("until: is in the past")
        return self._set_columns(
            name, "pause", lambda *_: {"paused": until is None, "paused_until": until}
        )

    def resume(self, name: str) -> Schedule:
        """Go on from the next time. Those that passed during the pause are left out."""
        return self._set_columns(name, "resume", lambda *_: {"paused": False, "paused_until": None})

    def skip_next(self, name: str) -> Schedule:
        def skip(found: Any, now: datetime, started: bool) -> Row:
            upcoming = series.required_time(found, now) if started else found["due_on"]
            return {"skip_through": max(upcoming, now)}

        return self._set_columns(name, "skip next", skip)

    def run_now(self, name: str) -> Job:
        """Start an extra occurrence, even of a paused schedule."""

        def run(change: JobChange, row: Any, found: Any) -> Job:
            if series.under_way(found, row.attempt):
                raise InvalidState(
                    f"An occurrence of {name!r} is under way, and they never overlap."
                )
            _store(change.connection, found, due_on=func.clock_timestamp(), extra=True)
            change.set_status([row], StatusCode.WAITING_FOR_RESOURCES)
            return reading.get_within(change.connection, row.id)

        started: Job = self._change(name, "run now", run)
        return started

    def delete(self, name: str) -> None:
        """An occurrence that has started goes on to its end."""

        def remove(change: JobChange, row: Any, found: Any) -> None:
            if series.under_way(found, row.attempt):
                series.end(change.connection, row.id)
            else:
                change.delete(row)

        self._change(name, "delete", remove)

    def _template(self, job: str | None, data: Any, flow: str | None, run: Row) -> Row:
        if (job is None) == (flow is None):
            raise InvalidInput("Give a schedule either a job or a flow.")
        if job is not None:
            if run:
                raise InvalidInput(f"{next(iter(run))}: is not expected with a job")
            return checked_row(self._caller, {"name": job, "data": data})
        if data is not None or "key" in run:
            raise InvalidInput(f"{'key' if data is None else 'data'}: is not expected with a flow")
        request = checked_request(run | {"flow": flow})
        require_group(self._stores.postgres, request["target"], "target")
        if request.get("check", True):
            require_flow(self._stores, self._caller, request["flow"], request["target"])
        del request["account"]
        data = {"run": orjson.loads(orjson.dumps(request))}
        return row_for(self._caller, SCHEDULED_RUN, data, operation_type=WORKFLOW)

    def _set_columns(
        self, name: str, called: str, columns: Callable[[Any, datetime, bool], Row]
    ) -> Schedule:
        def apply(change: JobChange, row: Any, found: Any) -> None:
            connection = change.connection
            now = series.now_in(connection)
            started = series.under_way(found, row.attempt)
            values = columns(found, now, started)
            was_paused = found["paused"] or (found["paused_until"] or now) > now
            if was_paused and started:
                values.setdefault("skip_through", max(now, found["skip_through"] or now))
            _store(connection, found, **values)
            changed = {**found, **values}
            if not started:
                after = now if was_paused else min(now, found["due_on"] - timedelta.resolution)
                series.retime(connection, changed, series.required_time(changed, after))
            elif series.next_time(found, now):
                series.required_time(changed, now)

        self._change(name, called, apply)
        return self.get(name)

    def _change(self, name: str, called: str, action: Callable[[JobChange, Any, Any], Any]) -> Any:
        def work(change: JobChange) -> Any:
            if name.startswith(RESERVED_PREFIX) or not (held := _locked(change, name)):
                raise self._missing(name)
            self._policy.audit(change.connection, called, "schedule", name)
            return action(change, *held)

        self._policy.require_admin("change a schedule")
        name = checked_name("name", name)
        return change_jobs(self._stores, self._caller.user, work)

    def _missing(self, name: str) -> NotFound:
        return missing("schedule", name, (it.name for it in self.list()), "Create it with `set`.")

    def list(self) -> builtins.list[Schedule]:
        self._policy.require_reader("see schedules")
        return [_described(row._mapping) for row in self._stores.postgres.rows(_USERS)]


def set_schedule(
    change: JobChange, owner: str, name: str, row: Row, catch_up_within: float | None = None
) -> None:
    connection, postgres = change.connection, change.stores.postgres
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(f"schedule {name}"))))
    row = dict(row)  # It is filled in here, and the transaction may be done again.
    give_ids([row])
    if not (held := _locked(change, name)):
        new = series.plan(connection, owner, row, name=name, catch_up_within=catch_up_within)
        series.store(postgres, connection, [new])
        change.woke(insert_jobs(postgres, connection, owner, [row])[1])
        return

    pending, found = held
    template = series.template_of(row)
    _store(connection, found, owner=owner, template=template, catch_up_within=catch_up_within)
    started = series.under_way(found, pending.attempt)
    if not started:  # It has the old handler and data, so a new one takes its place.
        _store(connection, found, job_id=row["id"])
        found = {**found, "job_id": row["id"]}
        occurrence = row | series.occurrence(found, found["due_on"])
        change.woke(insert_jobs(postgres, connection, owner, [occurrence])[1])
        change.delete(pending)
    recurrence, start, timezone = row["recurrence"], row.get("start"), row.get("timezone")
    start = start.replace(microsecond=0) if start else None
    same_rule = (recurrence, timezone) == (found["recurrence"], found["timezone"])
    if not same_rule or start not in (None, found["start"]):
        start = start or series.kept_start(found, recurrence, timezone)
        times = series.timing(series.now_in(connection), recurrence, start, timezone)
        series.change_rule(connection, found, times, started=started)


def _locked(change: JobChange, name: str) -> tuple[Any, Any] | None:
    """A schedule's unfinished occurrence and its own row, locked in that order."""
    named = select(table).where(table.c.name == name)
    while seen := change.connection.execute(named).first():
        rows = change.lock_all(job.c.id == seen.job_id)
        found = change.connection.execute(named.with_for_update()).mappings().first()
        if found and found["job_id"] == seen.job_id:
            return rows[0], found
    return None


def _store(connection: Connection, found: Any, **values: Any) -> None:
    connection.execute(update(table).where(table.c.id == found["id"]).values(values))


def _described(found: Any) -> Schedule:
    template, now = found["template"], found["now"]
    times = [] if series.under_way(found, found["attempt"]) else [found["due_on"]]
    while len(times) < _SHOWN_TIMES and (due := series.next_time(found, max([now, *times]))):
        times.append(due)
    is_run, until = template["handler"] == SCHEDULED_RUN, found["paused_until"]
    until = until if until and until > now else None
    return Schedule.model_validate(
        {
            **found,
            "job": None if is_run else template["handler"],
            "data": None if is_run else template["data"],
            "run": template["data"]["run"] if is_run else None,
            "paused": found["paused"] or until is not None,
            "paused_until": until,
            "next_times": () if found["paused"] else times,
        }
    )
