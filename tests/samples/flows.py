"""The flows that the sample lists are for."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from runyard import App, Reject

app = App()


class Currency(Enum):
    EUR = "EUR"
    USD = "USD"


class Line(BaseModel):
    article: str
    price: Annotated[Decimal, Field(gt=0)]


@app.flow
def post(
    ctx,
    invoice: str,
    amount: Decimal,
    vendor: str = "",
    due: date | None = None,
    copies: int = 1,
    urgent: bool = False,
    currency: Currency = Currency.EUR,
):
    if invoice == "bad":
        raise Reject("NoSuchInvoice")
    return str(amount)


@app.flow
def kinds(
    ctx,
    text: str = "",
    code: Annotated[str, Field(pattern="^[A-Z]+$", max_length=3)] = "A",
    count: Annotated[int, Field(ge=1)] = 1,
    rate: float = 0,
    amount: Decimal | None = None,
    flag: bool = False,
    size: Literal["Small", "Large", 3] = 3,
    day: date | None = None,
    at: datetime | None = None,
    clock: time | None = None,
    span: timedelta | None = None,
    uuid: UUID | None = None,
    either: int | str = 0,
    lines: list[Line] | None = None,
    anything=None,
):
    pass


@app.flow
def clash(ctx, key: str, priority: int, remark: str | None):
    pass


app.command_flow("echo", ["echo", "{word}"])
