"""The machine agent: a Celery worker that executes runs."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`app` is the Celery app, for `celery -A runyard_worker ...`."""
    if name != "app":
        raise AttributeError(name)
    from runyard.errors import RunyardError
    from runyard.monitoring.celery_app import celery_app
    from runyard.settings import Settings

    try:
        return celery_app(Settings.load())
    except RunyardError as error:
        raise SystemExit(f"Error: {error}") from None
