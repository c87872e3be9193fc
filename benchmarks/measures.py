"""The measurements. Each takes a fresh system, and returns its figures by name."""

import time
from statistics import quantiles

_BATCH = 1000


def seconds(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def drain(system, in_flight):
    """Preloaded jobs, from the first one's start until the store has recorded the last end."""
    system.start_workers(in_flight)
    system.submit("stamp")
    for _ in range(system.drain_jobs // _BATCH):
        system.submit_many("nothing", _BATCH)
    system.release()
    jobs = system.drain_jobs + 1
    end = system.until(lambda: system.last_end(jobs))
    return {f"Drain/s @{in_flight}": jobs / (end - system.stamps()[0])}


def submit(system):
    """One producer and no workers: a call for each job, then batches."""

    def batches(count):
        for _ in range(count):
            system.submit_many("nothing", _BATCH)

    system.submit_each("nothing", 50)
    count = system.drain_jobs // _BATCH
    figures = {
        "Single submits/s": 5000 / seconds(system.submit_each, "nothing", 5000),
        "Bulk submits/s": count * _BATCH / seconds(batches, count),
    }
    assert system.queued() == 50 + 5000 + count * _BATCH
    return figures


def latency(system):
    """From the start of the submit call to the start of the handler, on idle workers."""
    system.start_workers(32)
    system.release()
    system.submit_many("stamp", 100)
    system.until(lambda: len(system.stamps()) == 100)
    sent = []
    for _ in range(600):
        time.sleep(0.02)
        sent.append(system.submit_timed("stamp"))
    system.until(lambda: len(system.stamps()) == 100 + len(sent))
    started = sorted(system.stamps())[100:]
    cuts = quantiles([1000 * (b - a) for a, b in zip(sent, started, strict=True)], n=100)
    return {"Latency p50, ms": cuts[49], "Latency p99, ms": cuts[98]}
