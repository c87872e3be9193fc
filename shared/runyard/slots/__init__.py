"""The slot loop: takes work from a source, executes it, and hands back the outcomes."""
