"""The run queues in Redis, and what keeps them equal to Postgres."""
