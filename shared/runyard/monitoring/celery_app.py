"""The Celery app of an installation. It carries control commands and events, never work."""

import socket
from typing import Any
from urllib.parse import quote

from celery import Celery
from kombu.connection import Connection
from kombu.utils.url import maybe_sanitize_url

from runyard.settings import Settings
from runyard.stores.redis import RedisUrl

# Kombu waits for messages without a timeout, so TCP has to notice a host that has vanished.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 2, "TCP_USER_TIMEOUT": 20_000}


class _DiscreetConnection(Connection):
    def info(self) -> dict[str, Any]:
        """Workers tell this to Flower, and these options may hold passwords."""
        info = super().info()  # type: ignore[no-untyped-call]
        hostname = maybe_sanitize_url(info["hostname"])  # For a socket, it is the whole URL.
        return {**info, "hostname": hostname, "transport_options": {}, "ssl": bool(self.ssl)}


def celery_app(settings: Settings) -> Celery:
    redis = RedisUrl(settings.urls().redis_url)
    url = _url(redis)
    sentinels = {"master_name": redis.service, "sentinel_kwargs": redis.sentinel_options}
    tcp = {getattr(socket, name): it for name, it in _KEEPALIVE.items() if hasattr(socket, name)}
    app = Celery("runyard", set_as_current=False)
    app.conf.update(
        # These two, unlike `broker_url`, are not overridden by another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_url=url,
        broker_use_ssl=redis.tls or False,
        broker_transport_options={
            "global_keyprefix": f"{settings.namespace}:celery:",
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
            "socket_keepalive": True,
            "socket_keepalive_options": tcp,
            **(sentinels if redis.service else {}),
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        worker_enable_remote_control=True,
    )
    app.amqp.Connection = _DiscreetConnection
    return app


def _url(redis: RedisUrl) -> str:
    """Kombu's form, which has a URL for each Sentinel, and none of redis-py's options."""
    scheme, database = "sentinel" if redis.service else "redis", redis.options.get("db", 0)
    login = ":".join(quote(redis.options.get(it, ""), safe="") for it in ("username", "password"))
    if path := redis.options.get("path"):
        return f"redis+socket://{login}@{quote(path)}?virtual_host={database}"
    hosts = [(f"[{host}]" if ":" in host else host, port) for host, port in redis.hosts]
    return ";".join(f"{scheme}://{login}@{host}:{port}/{database}" for host, port in hosts)
