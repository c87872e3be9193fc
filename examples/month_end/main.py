"""A month-end close on 30 simulated machines, one of which breaks. See docs/month-end.md.

With `runyard up` running: python examples/month_end/main.py NEW_FOLDER
"""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ledger import Ledger

from runyard import Client

INVOICES, BLOCKED_INVOICES, BROKEN = 2000, 35, "robot-17"
FLOWS = str(Path(__file__).with_name("flows.py"))
RUNYARD = [sys.executable, "-m", "runyard_cli"]


def write_list(file: Path) -> None:
    """As a spreadsheet in much of Europe saves it."""
    lines = ["Open items, January;;;", "", "Invoice;Vendor;Amount;Due"]
    for number in range(INVOICES):
        vendor = "V-0666" if number >= INVOICES - BLOCKED_INVOICES else f"V-{number % 50:04}"
        lines.append(f"{number:06};{vendor};1.{number % 1000:03},50;31.01.2027")
    file.write_text("\r\n".join(lines), "utf-8-sig")


def start(cleanup: ExitStack, log: Path, *arguments: str) -> None:
    output = cleanup.enter_context(log.open("wb"))
    service = subprocess.Popen([*RUNYARD, *arguments, "-A", FLOWS], stdout=output, stderr=output)
    cleanup.enter_context(service)
    cleanup.callback(service.terminate)
    wait_for(lambda: "Slots:" in log.read_text() or service.poll() is not None)
    assert service.poll() is None, log.read_text()


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.05)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    password = os.environ.setdefault("RUNYARD_SECRET_LEDGER_PASSWORD", secrets.token_urlsafe())
    os.environ["MONTH_END_FOLDER"] = str(folder.absolute())
    ledger, invoices, yard = Ledger(folder / "ledger.db"), folder / "invoices.csv", Client()
    ledger.create(password, blocked="V-0666")
    write_list(invoices)
    (folder / f"{BROKEN}.broken").touch()
    batch = f"january-{secrets.token_hex(3)}"

    with ExitStack() as cleanup:
        start(cleanup, folder / "scheduler.log", "scheduler", "--pool=threads")
        start(
            cleanup,
            folder / "agent.log",
            "agent",
            "--simulate=30",
            "--name=robot",
            "--group=closing",
        )
        yard.machines.set_maintenance(BROKEN, False)
        yard.groups.set_limit("closing", "logins", 5, ["post_invoice"])

        # `again` is for a second showing of this example. The repeat without it adds nothing.
        for again in (True, False):
            sent = yard.lists.submit(
                "post_invoice", invoices, target="closing", batch=batch, again=again
            )
            print(f"{sent.new} new, {sent.already_submitted} already submitted.")
        night = yard.batches.wait(batch)
        print(f"By morning: {night.succeeded} succeeded and {night.failed} failed.")
        machine = yard.machines.get(BROKEN)
        print(f"{BROKEN} took {len(yard.runs.list(batch=batch, machine=BROKEN))} runs.")
        print(machine.maintenance_reason)
        wait_for(lambda: yard.jobs.list(name="alert_on_quarantine"))
        alert = yard.jobs.wait(yard.jobs.list(name="alert_on_quarantine")[0])
        print(f"The alert: {alert.status_code.label}.")

        ledger.sql("DELETE FROM blocked")
        print(f"Retried {len(yard.batches.retry(batch))}.")
        print(f"Now {yard.batches.wait(batch).succeeded} have succeeded.")

    [(postings, different)] = ledger.sql("SELECT count(*), count(DISTINCT invoice) FROM posting")
    [(logins,)] = ledger.sql("SELECT most FROM login")
    print(
        f"The ledger has {postings} postings of {different} invoices, from {logins} logins at once."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
