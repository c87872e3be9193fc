"""The scheduler: Celery beat's timers, and the job worker."""
