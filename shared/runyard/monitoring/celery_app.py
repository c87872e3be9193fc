"""The Celery app of an installation. It carries control commands and events, never work."""

import re
import ssl

from celery import Celery

from runyard.settings import Settings


def celery_app(settings: Settings) -> Celery:
    url = re.sub("^unix:", "redis+socket:", settings.urls().redis_url)
    app = Celery("runyard", set_as_current=False)
    app.conf.update(
        # These two, unlike `broker_url`, are not overridden by another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_url=url,
        broker_use_ssl=url.startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
        broker_transport_options={
            "global_keyprefix": f"{settings.namespace}:celery:",
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        worker_enable_remote_control=True,
    )
    return app
