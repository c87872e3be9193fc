"""`runyard flower`."""

import logging
import os
import secrets
from contextlib import suppress

from flower.app import Flower
from flower.options import options
from flower.urls import settings as web_settings

from runyard.errors import InvalidInput
from runyard.monitoring.celery_app import celery_app
from runyard.settings import Settings
from runyard.slots.threads import logger
from runyard.stores.connect import Stores
from runyard_cli.children import interrupt_on_signals
from runyard_cli.embedded.servers import write_private

_USER = "admin"
_PASSWORD_VARIABLE = "RUNYARD_FLOWER_PASSWORD"


def run_flower(host: str, port: int) -> None:
    settings = Settings.load()
    Stores(settings).check()
    password, source = _password(settings)
    options.address, options.port, options.basic_auth = host, port, [f"{_USER}:{password}"]
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    app = celery_app(settings)
    app.set_default()
    flower = Flower(capp=app, options=options, **web_settings)
    try:
        flower.start_http_server()
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    logger.info(
        "Flower is at http://%s:%d, for %s with the password in %s.", host, port, _USER, source
    )
    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        flower.start()


def _password(settings: Settings) -> tuple[str, str]:
    """The password, and where to look it up."""
    if given := os.environ.get(_PASSWORD_VARIABLE):
        return given, _PASSWORD_VARIABLE
    saved = settings.home / "flower-password"
    try:
        if not saved.exists():
            settings.home.mkdir(0o700, parents=True, exist_ok=True)
            write_private(saved, secrets.token_urlsafe(24))
        return saved.read_text("utf-8").strip(), str(saved)
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {saved}: {error.strerror}. Set {_PASSWORD_VARIABLE}."
        ) from None
