"""Runyard beside its peers, on the same stores in one run. See docs/performance.md."""
