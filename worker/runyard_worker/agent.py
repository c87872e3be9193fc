"""Puts an agent together and runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from runyard.fleet.membership import Registration, declare_schemas
from runyard.flows.app import App
from runyard.flows.context import process_client
from runyard.flows.loading import load_app
from runyard.monitoring.celery_app import celery_app
from runyard.monitoring.events import Events
from runyard.monitoring.logs import also_logging
from runyard.monitoring.node import Node
from runyard.settings import Settings
from runyard.slots.attempt import Attempt
from runyard.slots.host import Host
from runyard.slots.lease import Lease, stores_of_a_worker
from runyard.slots.output import route_standard_streams
from runyard.slots.pools import ProcessPool, ThreadPool
from runyard.slots.threads import logger
from runyard.slots.worker import Worker
from runyard.values import Names, Several, checked, checked_name
from runyard_worker.joining import take_names
from runyard_worker.source import RunSource


@dataclass(frozen=True)
class AgentOptions:
    name: str
    app: str | None = None
    group: str | None = None
    slots: int = 1
    labels: Sequence[str] = ()
    signed_in: Sequence[str] = ()
    threads: bool = False
    simulate: int | None = None


def run_agent(options: AgentOptions) -> None:
    """Serve until drained by a signal. The process must end afterwards: its threads do not."""
    route_standard_streams()
    users = checked("--signed-in", Names, options.signed_in)
    app = load_app(options.app)
    offer = _registration(options, app)
    settings = Settings.load()
    stores = stores_of_a_worker(settings)
    stores.check()
    Attempt.host = Host(stores)
    lease = Lease(settings.lease_seconds)
    slots = offer.slots * len(offer.names)
    pool = ThreadPool(app.flows) if options.threads else ProcessPool(app.flows, options.app, slots)

    # Until the agent declares itself to Redis it is not ready, so no run fails for want of a user.
    take_names(stores, lease, offer)
    declare_schemas(stores, offer)
    if users:
        with process_client() as yard:
            for name, user in product(offer.names, users):
                yard.machines.sign_in(name, user)

    celery, hostname = celery_app(settings), f"agent@{options.name}"
    events = Events(celery, hostname)
    observe = also_logging(settings, "run", events.note)
    worker = Worker(stores, lease, RunSource(stores, lease, offer), pool.execute, observe)
    worker.handle_signals()
    served = options.name if options.simulate is None else f"{options.simulate} machines"
    logger.info(
        "Serving %s in %s. Slots: %d. Flows: %s.",
        served,
        offer.group,
        slots,
        ", ".join(offer.flows),
    )
    Node(celery, hostname, events, worker, slots, offer.flows, _cancel).run()


def _cancel(run_id: str) -> None:
    """Most agents never need the client, and are smaller without it."""
    process_client().runs.cancel(run_id)


def _registration(options: AgentOptions, app: App) -> Registration:
    name = checked_name("--name", options.name)
    labels = checked("--label", Names, options.labels)
    names = [name]
    if options.simulate is not None:
        count = checked("--simulate", Several, options.simulate)
        names = [f"{name}-{number:0{len(str(count))}}" for number in range(1, count + 1)]
    flows = {}
    for flow in app.flows.values():
        if lacking := sorted(flow.requires - labels):
            logger.info("Not offering %s, which requires the label %s.", flow.name, lacking[0])
        else:
            flows[flow.name] = {
                "timeout": flow.timeout,
                "retries": flow.retries,
                "selective": bool(flow.retry_on),
                "version": app.version,
            }
    return Registration(
        names=[checked_name("--name", each) for each in names],
        group=name if options.group is None else checked_name("--group", options.group),
        slots=checked("--slots", Several, options.slots),
        labels=sorted(labels),
        flows=flows,
        schemas={name: app.flows[name].inputs_schema() for name in flows},
        version=app.version,
    )
