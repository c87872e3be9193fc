"""The `runyard` command, the embedded stack and the demo."""
