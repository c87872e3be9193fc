"""A long work list, through the command line, typed by a flow that a real agent has registered."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from benchmarks.installation import Installation
from benchmarks.measures import seconds
from runyard import App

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
    with Installation(urls) as system:
        system.yard.groups.create("lists")
        system.yard.groups.set_maintenance("lists", True)
        system.start("agent", f"--app={__name__}", "--group=lists")
        system.until(system.yard.machines.list)
        path = system.folder / "invoices.csv"
        path.write_text("".join(_lines()), "utf-8-sig")

        def submit(expected):
            output = system.command("submit", "post_invoice", "--target=lists", f"--from={path}")
            assert expected in output, output

        return {
            "List of 100,000, s": seconds(submit, f"{ROWS:,} new"),
            "The same list again, s": seconds(submit, f"{ROWS:,} already submitted"),
        }


def _lines():
    """As a German spreadsheet saves it, with no key column and no two amounts alike."""
    yield "Invoice;Vendor;Amount;Due;Currency\r\n"
    for n in range(ROWS):
        amount = f"{1 + n // 1000}.{n % 1000:03},{n % 97:02}"
        yield f"{n:08};Vendor {n % 5000};{amount};{1 + n % 28:02}.{1 + n % 12:02}.2027;eur\r\n"
