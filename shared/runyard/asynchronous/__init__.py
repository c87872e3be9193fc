"""`AsyncClient`: the calls of `Client`, made on threads and awaited on the event loop."""

from runyard.asynchronous.client import AsyncClient

__all__ = ["AsyncClient"]
