"""When a queued run is likely to start, and when a batch is likely to end."""
