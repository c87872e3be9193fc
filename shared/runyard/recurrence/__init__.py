"""Recurrence rules: when a series fires. `rule` is the public module."""
