"""Jobs, parent flows, schedules and events."""


def measure(urls, scale):
    return {}
