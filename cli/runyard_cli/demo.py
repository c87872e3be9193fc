"""`runyard demo`: a morning in a finance department, on throw-away stores."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.text import Text

from runyard import Client, QueueEntry, Run, RunyardError
from runyard.stores.migrate import migrate
from runyard_cli import views
from runyard_cli.children import ignore_signals, interrupt_on_signals, start_service
from runyard_cli.embedded.stack import running_stack

_GROUP = "finance"
_MACHINES = {
    "desk": ["--signed-in=ana"],
    "robot-1": ["--slots=2", "--label=sap"],
    "robot-2": [],
}
_PATIENCE_SECONDS = 40


def run_demo() -> None:
    interrupt_on_signals()
    with ExitStack() as cleanup:
        try:
            demo = _start_fleet(cleanup)
            demo.play_runs()
            demo.play_jobs()
        finally:
            ignore_signals()
    _say("Everything is stopped and deleted. For data that lasts: runyard up")


def _start_fleet(cleanup: ExitStack) -> _Demo:
    _say("Starting Postgres, Redis, a scheduler and three agents.")
    home = Path(cleanup.enter_context(TemporaryDirectory(prefix="runyard-demo-")))
    urls = cleanup.enter_context(running_stack(home)).urls
    yard = cleanup.enter_context(Client(urls.database_url, urls.redis_url))
    migrate(yard.settings)
    log = cleanup.enter_context((home / "services.log").open("wb"))
    app = f"--app={__package__}.demo_flows"
    agent = ["agent", app, f"--group={_GROUP}"]
    commands = [[*agent, f"--name={name}", *options] for name, options in _MACHINES.items()]
    services = [
        start_service(yard.settings, *each, output=log) for each in [["scheduler", app], *commands]
    ]
    for service in services:
        cleanup.callback(service.stop, 0)

    def until(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if not all(service.alive() for service in services):
                last_line = Path(log.name).read_text("utf-8").strip().rpartition("\n")[2]
                raise RunyardError(f"A service has stopped: {last_line}")
            if time.monotonic() > deadline:
                raise RunyardError("The demo made no progress. Is this machine overloaded?")
            time.sleep(0.05)

    until(lambda: len(yard.machines.list()) == len(_MACHINES))
    until(lambda: bool(yard.machines.get("desk").signed_in))
    return _Demo(yard, until)


class _Demo:
    def __init__(self, yard: Client, until: Callable[[Callable[[], bool]], None]) -> None:
        self._until = until
        self._yard = yard

    def play_runs(self) -> None:
        yard, runs = self._yard, self._yard.runs
        views.show(yard.machines.list(), False)

        _say("The group is in maintenance while the work arrives. Runs queue in order.")
        yard.groups.set_maintenance(_GROUP, True)
        skipped = self._submit("approve_payment", run_as="bob", mode="attended")
        self._submit("approve_payment", run_as="ana", mode="attended")
        for number in range(1, 6):
            self._submit("post_invoice", run_as=f"clerk{number}")
        last = self._submit("export_ledger", run_as="auditor")
        self._show_queue()

        urgent = self._submit("post_invoice", run_as="treasury", priority="high")
        runs.move_to_top(last)
        _say(f"A High run, {views.short(urgent.id)}, overtakes them all.")
        _say(f"Then an operator moves the last one, {views.short(last.id)}, to the top.", gap=False)
        in_order = self._show_queue()

        _say("Maintenance ends. Each run goes to a machine that can take it.")
        yard.groups.set_maintenance(_GROUP, False)
        self._until(lambda: sum(entry.run.state == "running" for entry in runs.queue(_GROUP)) >= 4)
        self._show_queue()

        self._until(lambda: len(runs.queue(_GROUP)) == 1)
        _say(f"One run was skipped, and kept its place. Why is {views.short(skipped.id)} waiting?")
        views.show(runs.explain(skipped), False)

        _say("bob signs in at the desk, and it runs.")
        yard.machines.sign_in("desk", "bob")
        self._summarize([runs.wait(entry.run, _PATIENCE_SECONDS) for entry in in_order])

    def play_jobs(self) -> None:
        jobs = self._yard.jobs
        _say("Now system jobs: a parent flow, three jobs with one token, and a postponed job.")
        parent = jobs.enqueue("month_end", {"clerks": ["clerk1", "clerk2"]})
        chain = jobs.enqueue_many([{"name": "update_balance", "dependency_token": "ledger"}] * 3)
        soon = datetime.now(UTC) + timedelta(seconds=3)
        reminder = jobs.enqueue("send_reminder", postpone_until=soon)
        self._until(lambda: jobs.get(parent).is_waiting_for_event)
        started = [parent, *chain, reminder]
        rows = [
            {"id": views.short(job.id), "name": job.name, "status": jobs.get(job).status_code}
            | {"why": jobs.explain(job).reason}
            for job in started
        ]
        views.show_view(views.table(rows))

        ended = [jobs.wait(job, _PATIENCE_SECONDS) for job in started]
        _say(f"The parent flow woke when its runs had ended, and returned {ended[0].output}.")
        _say(_tally("jobs", [job.status_code.label.lower() for job in ended]), gap=False)

    def _submit(self, flow: str, **options: Any) -> Run:
        return self._yard.runs.submit(flow, target=_GROUP, **options)

    def _show_queue(self) -> list[QueueEntry]:
        entries = self._yard.runs.queue(_GROUP)
        views.show(entries, False)
        return entries

    def _summarize(self, ended: list[Run]) -> None:
        _say("Summary:")
        began = min(run.started_on or run.enqueued_on for run in ended)
        rows = [
            {"start": f"+{((run.started_on or began) - began).total_seconds():.0f} s"}
            | {"id": views.short(run.id)}
            | views.picked(run, "flow mode priority run_as machine state")
            for run in ended
        ]
        rows.sort(key=itemgetter("start"))
        views.show_view(views.table(rows))
        _say(_tally("runs", [run.state for run in ended]))


def _tally(what: str, states: list[str]) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    return f"{len(states)} {what}: {counts}."


def _say(line: str, gap: bool = True) -> None:
    views.show_view(Text("\n" * gap + line, "bold"))
