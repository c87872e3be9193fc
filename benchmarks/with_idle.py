"""What an agent and a scheduler cost while they wait, and how long commands take to answer."""

import time
from statistics import median

import psutil

from benchmarks.measures import seconds
from benchmarks.with_runyard import Runyard

_IDLE_SECONDS = 20


class _Idle(Runyard):
    def figures(self):
        self.start_workers(32)
        self.release()
        time.sleep(5)
        scheduler, agent = ([*psutil.Process(it.pid).children(True)] for it in self._processes[:2])
        before = _cpu_seconds(agent), _cpu_seconds(scheduler)
        time.sleep(_IDLE_SECONDS)
        figures = {
            "An idle agent, % of a core": 100 * (_cpu_seconds(agent) - before[0]) / _IDLE_SECONDS,
            "An idle scheduler, % of a core": 100
            * (_cpu_seconds(scheduler) - before[1])
            / _IDLE_SECONDS,
            "An idle threaded agent, MB": sum(it.memory_info().rss for it in agent) / 1e6,
            "Of that, its own, MB": sum(it.memory_full_info().uss for it in agent) / 1e6,
        }
        self.yard.groups.set_maintenance("g", True)
        self.submit_many("nothing", 1000)
        for command in (["--help"], ["queue", "g"]):
            times = (seconds(self.command, *command) for _ in range(7))
            figures[f"`runyard {command[0]}`, s"] = median(times)
        return figures


def _cpu_seconds(processes):
    return sum(sum(it.cpu_times()[:2]) for it in processes)


def measure(urls):
    with _Idle(urls) as system:
        return system.figures()
