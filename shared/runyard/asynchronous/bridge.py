"""Lets a call on a thread use its caller's async transaction, which belongs to the event loop.

The thread never touches the connection: it asks the caller's task to make each statement. So once
that task is canceled, nothing more happens in its transaction.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

from runyard.errors import InvalidInput
from runyard.stores.enlisting import StandIn

type _Request = tuple[Callable[[Connection], Any], futures.Future[Any]]


async def within[T](transaction: object, function: Callable[..., T]) -> T:
    """Call `function(transaction=...)`."""
    if isinstance(transaction, AsyncSession | async_scoped_session):
        transaction = await transaction.connection()
    if not isinstance(transaction, AsyncConnection) or not transaction.sync_connection:
        raise InvalidInput("transaction: must be an AsyncSession, or an open AsyncConnection")
    earlier = transaction.sync_connection.get_nested_transaction()
    try:
        return await _Bridge().serve(transaction, function)
    except asyncio.CancelledError:
        await transaction.run_sync(_undo_savepoints, earlier)
        raise


def _undo_savepoints(connection: Connection, keeping: object) -> None:
    while (savepoint := connection.get_nested_transaction()) and savepoint is not keeping:
        savepoint.rollback()


class _Bridge(StandIn):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[_Request | None] = asyncio.Queue()
        self._closed: futures.Future[None] = futures.Future()

    async def serve[T](self, connection: AsyncConnection, function: Callable[..., T]) -> T:
        # In a shared pool, calls that wait for a transaction's locks could take all threads, and
        # leave none for that transaction to go on. The caller's own pool bounds their number.
        thread = futures.ThreadPoolExecutor(1, "runyard transaction")
        bound = partial(function, transaction=self)
        call = asyncio.wrap_future(thread.submit(copy_context().run, bound))
        thread.shutdown(wait=False)
        call.add_done_callback(lambda _: self._requests.put_nowait(None))
        try:
            while request := await self._requests.get():
                action, reply = request
                try:
                    reply.set_result(await connection.run_sync(action))
                except Exception as error:
                    reply.set_exception(error)
            return call.result()
        finally:
            call.cancel()
            self._closed.set_result(None)

    @contextmanager
    def begin_nested(self) -> Iterator[None]:
        savepoint = self._ask(Connection.begin_nested)
        try:
            yield
        except BaseException:
            self._ask(lambda _: savepoint.rollback())
            raise
        self._ask(lambda _: savepoint.commit())

    def __getattr__(self, name: str) -> Any:
        if not callable(method := getattr(Connection, name, None)):
            return self._ask(lambda connection: getattr(connection, name))
        return lambda *given, **named: self._ask(lambda it: method(it, *given, **named))

    def _ask(self, action: Callable[[Connection], Any]) -> Any:
        reply: futures.Future[Any] = futures.Future()
        if not self._closed.done():
            self._loop.call_soon_threadsafe(self._requests.put_nowait, (action, reply))
            futures.wait([reply, self._closed], return_when=futures.FIRST_COMPLETED)
        if not reply.done():
            raise asyncio.CancelledError
        return reply.result()
