"""Real processes at work under injected faults, and a check of the guarantees afterwards."""
