"""`runyard up`: everything on one machine."""

import time
from contextlib import ExitStack, suppress

from runyard.errors import Unavailable
from runyard.processes.tree import ProcessTree
from runyard.settings import Settings
from runyard.stores.migrate import migrate
from runyard_cli.children import ignore_signals, interrupt_on_signals, start_service
from runyard_cli.embedded.stack import running_stack


def run_up(agent_arguments: list[str]) -> int:
    """Returns the agent's exit status."""
    settings = Settings.load()
    interrupt_on_signals()
    with ExitStack() as cleanup:
        try:
            others = _start_stores(settings, cleanup)
            migrate(settings)
            scheduler = others["The scheduler"] = start_service(settings, "scheduler")
            cleanup.callback(scheduler.stop, 5)
            agent = start_service(settings, "agent", *agent_arguments)
            cleanup.callback(agent.stop, 0)
            return _supervise(agent, others)
        finally:
            ignore_signals()


def _start_stores(settings: Settings, cleanup: ExitStack) -> dict[str, ProcessTree]:
    if settings.database_url:
        print("Using the stores that the RUNYARD_* variables name. Ctrl-C stops.", flush=True)
        return {}
    stack = cleanup.enter_context(running_stack(settings.home))
    print(f"The stores are up, with their data in {settings.home}. Ctrl-C stops.", flush=True)
    servers = (stack.postgres, stack.redis)
    return {f"{it.name} (see {it.log})": it.tree for it in servers if it.tree}


def _supervise(agent: ProcessTree, others: dict[str, ProcessTree]) -> int:
    """Each signal is passed to the agent, which drains on the first and gives up on the second."""
    while True:
        with suppress(KeyboardInterrupt):
            while agent.alive():
                for name, tree in others.items():
                    if not tree.alive():
                        raise Unavailable(f"{name} has stopped. Start `runyard up` again.")
                time.sleep(0.2)
            return agent.wait()
        agent.ask_to_stop()
