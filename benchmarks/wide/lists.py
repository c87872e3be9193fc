"""A long work list, through the command line, typed by a flow that a real agent has registered."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from benchmarks.installation import Installation
from benchmarks.measures import seconds
from runyard import App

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


def measure(urls, scale):
    """From the command's start to its exit: for a new list, and for the same one again."""
    rows = 10_000 * scale
    with Installation(urls) as system:
        system.yard.groups.create("lists")
        system.yard.groups.set_maintenance("lists", True)
        system.start("agent", f"--app={__name__}", "--group=lists")
        system.until(system.yard.machines.list)
        path = system.folder / "invoices.csv"
        path.write_text("".join(_lines(rows)), "utf-8-sig")

        def submit(expected):
            output = system.command("submit", "post_invoice", "--target=lists", f"--from={path}")
            assert expected in output, output

        return {
            "A list of 10,000 rows": 1000 * seconds(submit, f"{rows:,} new"),
            "The same list again": 1000 * seconds(submit, f"{rows:,} already submitted"),
        }


def _lines(rows):
    """As a German spreadsheet saves it, with no key column and no two amounts alike."""
    yield "Invoice;Vendor;Amount;Due;Currency\r\n"
    for n in range(rows):
        amount = f"{1 + n // 1000}.{n % 1000:03},{n % 97:02}"
        yield f"{n:08};Vendor {n % 5000};{amount};{1 + n % 28:02}.{1 + n % 12:02}.2027;eur\r\n"
