"""Fails the runs that no machine took: `NoCandidateMachine`, on which Postgres rules."""

from typing import Any

from sqlalchemy import (
    CTE,
    ColumnElement,
    Update,
    case,
    exists,
    func,
    insert,
    literal,
    select,
    tuple_,
    update,
)

from runyard.fleet.announcing import RUN_FAILED
from runyard.queues.entries import IN_QUEUE, among
from runyard.stores.postgres import Postgres
from runyard.stores.tables import fleet_event, group, machine, run, worker


def fail_unplaced(message: ColumnElement[Any] | str) -> Update:
    return (
        update(run)
        .where(IN_QUEUE)
        .values(
            state="failed",
            error_code="NoCandidateMachine",
            error_message=message,
            completed_on=func.clock_timestamp(),
            version=run.c.version + 1,
        )
    )


def with_events(change: Update) -> CTE:
    """Makes a change to runs, with an event for each that it fails."""
    changed = change.returning(run.c.id, run.c.target, run.c.state).cte()
    events = select(literal(RUN_FAILED), changed.c.id).where(changed.c.state == "failed")
    announced = insert(fleet_event).from_select(["message", "regarding"], events)
    return select(changed).add_cte(announced.cte()).cte()


def confirm(postgres: Postgres, target: str, verdicts: dict[str, int]) -> bool:
    """Fail the doomed runs whose verdict rests on the group as it is now.

    Returns False, and fails nothing, while a member's lease has run out unnoticed: Redis
    took that machine for ready, and the verdicts stay open until it is settled or renews.
    """
    lapsed = exists().where(
        machine.c.group_name == target,
        machine.c.worker_id == worker.c.id,
        worker.c.lease_until < func.now(),
    )
    found = postgres.rows(select(group.c.version, lapsed).where(group.c.name == target))
    if not found or found[0][1]:
        return False
    version = found[0][0]
    tickets = [ticket.split(":") for ticket, judged_on in verdicts.items() if judged_on == version]
    cause = case(
        (run.c.mode == "attended", " is signed in nowhere that can run this flow."),
        else_=" already has a session on every machine with a free slot.",
    )
    failed = with_events(
        fail_unplaced(run.c.run_as + cause).where(
            among(run_id for run_id, _ in tickets),
            tuple_(run.c.id, run.c.version).in_([(run_id, int(at)) for run_id, at in tickets]),
            exists().where(group.c.name == target, group.c.version == version),
        )
    )
    postgres.execute(select(failed))
    return True
