"""A web shop that stores an order and submits its run in one transaction.

    runyard agent -A examples/fastapi_producer/flows.py --group warehouse
    uvicorn --app-dir examples/fastapi_producer shop:api

Both need the stores and a scheduler, as `runyard up` has them.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any
from uuid import UUID

from fastapi import FastAPI, HTTPException, Query, Request
from pydantic import BaseModel, Field
from sqlalchemy import make_url
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from runyard import AsyncClient


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "shop_order"

    number: Mapped[str] = mapped_column(primary_key=True)
    item: Mapped[str]
    run_id: Mapped[UUID]


class NewOrder(BaseModel):
    number: str = Field(pattern=r"^[\w-]{1,40}$")
    item: str = Field(pattern=r"^[\w -]{1,200}$")


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with AsyncClient() as yard:
        # The shop's tables are in Runyard's database, or there could be no common transaction.
        url = make_url(yard.settings.urls().database_url).set(drivername="postgresql+psycopg")
        engine = create_async_engine(url)
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        yield {"yard": yard, "sessions": async_sessionmaker(engine)}
        await engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=201)
async def place_order(new: NewOrder, request: Request) -> dict[str, UUID]:
    yard: AsyncClient = request.state.yard
    try:
        async with request.state.sessions.begin() as session:
            run = await yard.runs.submit(
                "ship_order", new.model_dump(), target="warehouse", transaction=session
            )
            session.add(Order(number=new.number, item=new.item, run_id=run.id))
    except IntegrityError:  # The run is rolled back with the order, so nothing ships twice.
        raise HTTPException(409, f"There is already an order {new.number}.") from None
    return {"run": run.id}


@api.get("/orders/{number}")
async def show_order(
    number: str, request: Request, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> dict[str, Any]:
    """With `wait`, it answers as soon as the order has shipped, or after so many seconds."""
    yard: AsyncClient = request.state.yard
    async with request.state.sessions() as session:
        order = await session.get(Order, number)
    if not order:
        raise HTTPException(404, f"There is no order {number}.")
    with suppress(TimeoutError):
        await yard.runs.wait(order.run_id, timeout=wait)
    run = await yard.runs.get(order.run_id)
    return {"item": order.item, "state": run.state, "shipment": run.output}
