"""What executes as a job: handlers, steps, parent flows, and Runyard's own work."""
