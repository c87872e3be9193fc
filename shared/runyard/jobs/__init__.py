"""System jobs: enqueueing, reading, steering, series and events."""
