"""Takes a machine that fails run after run out of service, before it burns through the queue."""

from itertools import takewhile
from math import inf
from typing import NamedTuple

from sqlalchemy import ARRAY, ColumnElement, Text, all_, bindparam, exists, func, select, update

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.fleet.announcing import QUARANTINED, announce_machines
from runyard.fleet.changes import changing
from runyard.fleet.machines import READY, WITH_GROUP_AND_AGENT
from runyard.fleet.models import QUARANTINED_AFTER
from runyard.stores.connect import Stores
from runyard.stores.tables import SYSTEM_USER, group, machine
from runyard.values import MAX_NAME, escaped

_EARLIER = func.unnest(machine.c.failing_flows).column_valued("flow")
_ENDED, _FAILED = (bindparam(name, type_=ARRAY(Text)) for name in ("ended", "failed"))
_STILL_FAILING = select(_EARLIER).where(all_(_ENDED) != _EARLIER).scalar_subquery()
_MOST = select(group.c.quarantine_after).where(group.c.name == machine.c.group_name)
_COUNTING = (
    update(machine)
    .where(machine.c.name == bindparam("machine"))
    .values(
        failures=machine.c.failures * bindparam("unbroken") + bindparam("in_a_row"),
        failing_flows=func.array_cat(func.array(_STILL_FAILING), _FAILED),
    )
    .returning(
        *machine.c["failures", "failing_flows", "maintenance", "group_name"],
        _MOST.scalar_subquery().label("most"),
    )
)


class Verdict(NamedTuple):
    """How a run ended: with this error, or well."""

    flow: str
    error: str | None


def report_health(stores: Stores, name: str, verdicts: list[Verdict]) -> tuple[int, list[str]]:
    """Count these ends, and act on them. Returns the failures in a row, and the failing flows."""
    in_a_row = len(list(takewhile(lambda it: it.error, reversed(verdicts))))
    latest = dict(verdicts)
    counts = {"in_a_row": in_a_row, "unbroken": int(in_a_row == len(verdicts)), "machine": name}
    flows = {"ended": list(latest), "failed": [flow for flow, error in latest.items() if error]}
    with stores.postgres.connect() as connection:
        found = connection.execute(_COUNTING, counts | flows).first()
    if not found:
        return 0, []
    if found.failures >= (found.most or inf) and not found.maintenance:
        _quarantine(stores, name, found.group_name, found.failures, verdicts[-1])
    return found.failures, found.failing_flows


def _quarantine(stores: Stores, name: str, target: str, failures: int, last: Verdict) -> None:
    named, culprit = machine.c.name == name, select(_is_the_culprit(name, target, last.flow))
    # Looking first spares a flow that fails everywhere the lock on the group.
    if not stores.postgres.rows(culprit)[0][0]:
        return
    reason = f"{QUARANTINED_AFTER} {failures} failures in a row, lastly {last.flow}: {last.error}"
    reason = escaped(" ".join(reason.split()), MAX_NAME)
    with changing(stores) as change:
        change.lock_groups_of(named)
        if change.connection.scalar(culprit):
            change.update_machines(named, maintenance=True, maintenance_reason=reason)
            announce_machines(change.connection, QUARANTINED, named, reason)
            policy = Policy(stores, Caller(SYSTEM_USER))
            policy.audit(change.connection, "quarantine", "machine", name, detail=reason)


def _is_the_culprit(name: str, target: str, flow: str) -> ColumnElement[bool]:
    """There are other ready members, and the flow is not failing on any of them."""
    others = exists().select_from(WITH_GROUP_AND_AGENT)
    others = others.where(machine.c.group_name == target, machine.c.name != name, READY)
    return others & ~others.where(machine.c.failing_flows.contains([flow]))
