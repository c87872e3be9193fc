"""`runyard up`: everything on one machine."""

import socket
import time
from contextlib import ExitStack, suppress

from runyard.client import Client
from runyard.errors import Unavailable
from runyard.processes.tree import ProcessTree
from runyard.settings import Settings
from runyard.stores.migrate import migrate
from runyard.stores.tables import SYSTEM_USER
from runyard_cli.children import ignore_signals, interrupt_on_signals, start_service
from runyard_cli.commands.operations import after_restore
from runyard_cli.embedded.stack import running_stack

_HOST, _USUAL_PORT = "127.0.0.1", 8000


def run_up(
    agent_arguments: list[str], scheduler_arguments: list[str], port: int | None, restored: bool
) -> int:
    """Returns the exit status."""
    settings = Settings.load()
    interrupt_on_signals()
    with ExitStack() as cleanup:
        try:
            stores = _start_stores(settings, cleanup)
            listener = cleanup.enter_context(_listen(port))
            migrate(settings)
            if restored:
                after_restore()
            agent = start_service(settings, "agent", *agent_arguments)
            cleanup.callback(agent.stop, 0)
            scheduler = start_service(settings, "scheduler", *scheduler_arguments)
            cleanup.callback(scheduler.stop, 0)
            fd, port = listener.fileno(), listener.getsockname()[1]
            web = start_service(settings, "web", f"--listener={fd}", fds=[fd])
            listener.close()
            cleanup.callback(web.stop, 0)
            with Client() as yard:
                link = yard.access.create_sign_in_link(SYSTEM_USER)
            address = f"http://{_HOST}:{port}/sign-in?link={link}"
            print(f"To sign in to the console, once and within the hour: {address}", flush=True)
            return _supervise([agent, scheduler, web], stores)
        finally:
            ignore_signals()


def _listen(port: int | None) -> socket.socket:
    """Here and now, since a port that was only found free may be taken before the web starts."""
    try:
        return socket.create_server((_HOST, port or _USUAL_PORT))
    except OSError as error:
        if port:
            raise Unavailable(f"Cannot listen on {_HOST}, port {port}: {error.strerror}") from None
        return socket.create_server((_HOST, 0))


def _start_stores(settings: Settings, cleanup: ExitStack) -> dict[str, ProcessTree]:
    if settings.database_url:
        print("Using the stores that the RUNYARD_* variables name. Ctrl-C stops.", flush=True)
        return {}
    stack = cleanup.enter_context(running_stack(settings.home))
    print(f"The stores are up, with their data in {settings.home}. Ctrl-C stops.", flush=True)
    servers = (stack.postgres, stack.redis)
    return {f"{it.name} (see {it.log})": it.tree for it in servers if it.tree}


def _supervise(services: list[ProcessTree], stores: dict[str, ProcessTree]) -> int:
    """Each signal is passed on: services drain on the first, and give up on the second."""
    stopping = False
    while True:
        with suppress(KeyboardInterrupt):
            while (any if stopping else all)(service.alive() for service in services):
                for name, tree in stores.items():
                    if not tree.alive():
                        raise Unavailable(f"{name} has stopped. Start `runyard up` again.")
                time.sleep(0.2)
            if stopping:
                return max(service.wait() for service in services)
        stopping = True
        for service in services:
            service.ask_to_stop()
