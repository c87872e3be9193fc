"""Runs as Postgres records them: submitting, reading and steering."""
