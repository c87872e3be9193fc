"""A long work list, through the command line, typed by a flow that a real agent has registered."""

import os
import subprocess
import sys
import time
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from benchmarks.system import System
from runyard import App, Client
from runyard.stores.migrate import migrate

ROWS = 100_000

app = App()


@app.flow
def post_invoice(
    ctx,
    invoice: str,
    vendor: str,
    amount: Annotated[Decimal, Field(gt=0)],
    due: date,
    currency: Literal["EUR", "USD"] = "EUR",
):
    pass


def measure(urls) -> dict[str, float]:
    """Seconds from the command's start to its exit: for a new list, and for the same one again."""
    with (
        System(urls) as system,
        Client(urls.database_url, urls.redis_url, namespace="bench") as yard,
    ):
        migrate(yard.settings)
        system.callback(system.sql, "DROP SCHEMA bench CASCADE")
        yard.groups.create("lists")
        yard.groups.set_maintenance("lists", True)
        settings = yard.settings.environment()
        system.spawn("runyard_cli", "agent", f"--app={__name__}", "--group=lists", **settings)
        system.until(yard.machines.list)
        path = system.folder / "invoices.csv"
        path.write_text("".join(_lines()), "utf-8-sig")

        def seconds(expected):
            command = ["submit", "post_invoice", "--target=lists", f"--from={path}"]
            began = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-m", "runyard_cli", *command],
                env=os.environ | settings,
                text=True,
            )
            assert expected in output, output
            return time.perf_counter() - began

        return {
            "List of 100,000, s": seconds(f"{ROWS:,} new"),
            "The same list again, s": seconds(f"{ROWS:,} already submitted"),
        }


def _lines():
    """As a German spreadsheet saves it, with no key column and no two amounts alike."""
    yield "Invoice;Vendor;Amount;Due;Currency\r\n"
    for n in range(ROWS):
        amount = f"{1 + n // 1000}.{n % 1000:03},{n % 97:02}"
        yield f"{n:08};Vendor {n % 5000};{amount};{1 + n % 28:02}.{1 + n % 12:02}.2027;eur\r\n"
