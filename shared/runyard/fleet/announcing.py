"""Notes an event of the fleet, in the transaction that causes it."""

from sqlalchemy import ColumnElement, Connection, Text, func, insert, literal, select

from runyard.stores.tables import fleet_event, machine

RUN_FAILED, MACHINE_LOST, QUARANTINED = "RunFailed", "MachineLost", "MachineQuarantined"


def announce_machines(
    connection: Connection, message: str, which: ColumnElement[bool], reason: str
) -> None:
    about = ("name", machine.c.name, "group", machine.c.group_name, "reason", literal(reason, Text))
    events = select(literal(message), machine.c.id, func.json_build_object(*about)).where(which)
    connection.execute(insert(fleet_event).from_select(["message", "regarding", "payload"], events))
