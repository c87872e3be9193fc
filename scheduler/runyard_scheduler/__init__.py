"""The scheduler: Celery beat and its timers."""
