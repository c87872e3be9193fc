"""Taking a machine's name, which an earlier agent may still hold."""

import time

from sqlalchemy import exists, func, select

from runyard.errors import InvalidState
from runyard.fleet import membership
from runyard.queues.entries import RUNNING
from runyard.slots.lease import Lease, has_died
from runyard.slots.threads import logger
from runyard.stores.connect import Stores
from runyard.stores.tables import machine, run, worker

# A live agent renews its lease every second.
_SILENCE_SECONDS = 2.5


def take_names(stores: Stores, lease: Lease, offer: membership.Registration) -> None:
    while True:
        try:
            return membership.join(stores, lease, offer)
        except membership.NameTaken as taken:
            _outlast(stores, taken)


def _outlast(stores: Stores, taken: membership.NameTaken) -> None:
    """Retire the holder once that is safe, unless it proves to be alive."""
    busy = exists().where(
        machine.c.worker_id == worker.c.id, run.c.machine == machine.c.name, RUNNING
    )
    holder = select(worker, func.now().label("now"), busy.label("busy"))
    first_seen, told = None, False
    while rows := stores.postgres.rows(holder.where(worker.c.id == taken.holder)):
        [old] = rows
        first_seen = first_seen or old.renewed_on
        dead = has_died(old.host, old.process)
        if old.renewed_on != first_seen:
            raise InvalidState(
                f"An agent on {old.host} is already serving the machine {taken.name!r}. "
                "Stop it, or choose another --name."
            )
        silent = (old.now - old.renewed_on).total_seconds() > _SILENCE_SECONDS
        # One that is only cut off may still be executing its runs, until its lease is over.
        if old.lease_until < old.now or (silent and (dead or not old.busy)):
            why = "Its agent died, or went silent, and another took over the machine."
            membership.retire(stores, old.id, why, worker.c.renewed_on == old.renewed_on)
        elif silent and not told:
            told = True
            left = (old.lease_until - old.now).total_seconds()
            logger.info("Waiting %.0f s for the lease of the last agent of %s.", left, taken.name)
        time.sleep(0.1)
