"""Tells job workers to look. If Redis is down, they look within a tick anyway."""

from runyard.queues.index import wake_channel
from runyard.stores.connect import Stores


def job_channel(stores: Stores) -> str:
    return wake_channel(stores.settings.namespace, "jobs")


def wake_workers(stores: Stores, message: int | str | None) -> None:
    """A number is the lowest sequence that has become ready. None is nothing to tell.

    A second number, after a space, is the call whose commit the workers have yet to await.
    """
    if message is not None:
        stores.redis.attempt(stores.redis.publish, job_channel(stores), str(message))
