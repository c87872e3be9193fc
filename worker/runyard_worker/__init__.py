"""The machine agent: a Celery worker that executes runs."""

from typing import Any

lazy from runyard.errors import RunyardError
lazy from runyard.monitoring.celery_app import celery_app
lazy from runyard.settings import Settings


def __getattr__(name: str) -> Any:
    """`app` is the Celery app, for `celery -A runyard_worker ...`."""
    if name != "app":
        raise AttributeError(name)
    try:
        return celery_app(Settings.load())
    except RunyardError as error:
        raise SystemExit(f"Error: {error}") from None
