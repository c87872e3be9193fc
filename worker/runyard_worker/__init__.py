"""The machine agent: a Celery worker that executes runs."""
