"""The Celery side of a worker: remote control, and the events that Flower shows."""
