"""Celery's remote control and events, and the logs and metrics."""
