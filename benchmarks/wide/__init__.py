"""Each feature at a usual size and at ten times that.

Each module's `measure(urls, scale)` returns times in milliseconds by name, for a scale of 1 or 10.
A name gives the usual size.
"""
