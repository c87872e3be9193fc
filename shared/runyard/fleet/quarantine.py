"""Takes a machine that fails run after run out of service, before it burns through the queue."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, exists, select, update

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.fleet.changes import changing
from runyard.fleet.happenings import QUARANTINED, announce_machines
from runyard.fleet.machines import READY, WITH_GROUP_AND_AGENT
from runyard.fleet.models import QUARANTINED_AFTER
from runyard.stores.connect import Stores
from runyard.stores.tables import SYSTEM_USER, group, machine
from runyard.values import MAX_NAME, escaped


def report_health(
    stores: Stores, name: str, failures: int, flows: Collection[str], flow: str, error: str
) -> bool:
    """Store a machine's failures in a row, the last of which was `flow`'s, and act on them.

    Returns whether the machine is in maintenance, after which its count starts anew.
    """
    named = machine.c.name == name
    health = {"failures": failures, "failing_flows": sorted(flows)}
    storing = update(machine).where(named).values(health)
    its_group = select(group.c.quarantine_after).where(group.c.name == machine.c.group_name)
    wanted = (machine.c.maintenance, machine.c.group_name, its_group.scalar_subquery())
    for away, target, most in stores.postgres.rows(storing.returning(*wanted)):
        if away or not most or failures < most:
            return bool(away)
        # Looking first spares a flow that fails everywhere the lock on the group.
        culprit = select(_is_the_culprit(name, target, flow))
        if stores.postgres.rows(culprit)[0][0]:
            reason = f"{QUARANTINED_AFTER} {failures} failures in a row, lastly {flow}: {error}"
            with changing(stores) as change:
                change.lock_groups_of(named)
                if change.connection.scalar(culprit):
                    reason = escaped(" ".join(reason.split()), MAX_NAME)
                    change.update_machines(named, maintenance=True, maintenance_reason=reason)
                    announce_machines(change.connection, QUARANTINED, named, reason)
                    policy = Policy(stores, Caller(SYSTEM_USER))
                    policy.audit(change.connection, "quarantine", "machine", name, detail=reason)
                    return True
    return False


def _is_the_culprit(name: str, target: str, flow: str) -> ColumnElement[bool]:
    """There are other ready members, and the flow is not failing on any of them."""
    others = exists().select_from(WITH_GROUP_AND_AGENT)
    others = others.where(machine.c.group_name == target, machine.c.name != name, READY)
    return others & ~others.where(machine.c.failing_flows.contains([flow]))
