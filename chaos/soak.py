"""Steady work with no faults, during which nothing may grow."""

from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil

_SAMPLES = 60
_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"


def soak(world, minutes):
    """Prints the second and the last quarter side by side. Returns what grew by over a fifth."""
    samples, lives = defaultdict(list), {it: it.lives for it in world.services}
    for _ in range(_SAMPLES):
        world.rest(minutes * 60 / _SAMPLES)
        for name, value in _readings(world):
            samples[name].append(value)
    print("| | Second quarter | Last quarter |\n|---|---:|---:|")
    # A restart would hide a leak.
    grown = [("stays_flat", f"{it.name} was restarted") for it in lives if it.lives > lives[it]]
    for name, values in samples.items():
        quarter = len(values) // 4
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        print(f"| {name} | {early:,.0f} | {late:,.0f} |")
        # Keys come and go with the work, so what has been seen before is no growth.
        if late > max(1.2 * early + 2, *values[: 2 * quarter]):
            grown.append(("stays_flat", f"{name} grew from {early:,.0f} to {late:,.0f}"))
    return grown


def _readings(world):
    roles = ("agents", "schedulers", "producers")
    parts = {role: [it.process for it in getattr(world, role)] for role in roles}
    parts["workers' children"] = [child for it in world.services for child in it.family()[1:]]
    for name, processes in parts.items():
        memory = descriptors = 0
        for process in processes:
            with suppress(psutil.Error):
                memory += process.memory_info().rss
                descriptors += process.num_fds()
        yield f"Memory of the {name}, MB", memory / 1e6
        yield f"File descriptors of the {name}", descriptors
    redis = world.yard.stores.redis.client
    yield "Postgres connections", world.sql(_CONNECTIONS)[0][0]
    yield "Redis connections", redis.info("clients")["connected_clients"]
    yield "Redis keys", redis.dbsize()
    yield "Redis memory, kB", redis.info("memory")["used_memory"] / 1e3
