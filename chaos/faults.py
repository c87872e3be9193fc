"""The faults. Each is in force inside its `with`, and yields the service that it hits, if one."""

import re
import signal
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import redis

from chaos.ledger import note

OF_PROCESSES, OF_LINKS, OF_STORES = {}, {}, {}


def _fault(family, name, **arguments):
    def declare(function):
        family[name] = partial(contextmanager(function), **arguments)
        return function

    return declare


def _signal(processes, signum):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signum)


def _is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def _slot_processes(world):
    found = []
    for service in (*world.agents, *world.schedulers):
        for process in service.family():
            with suppress(psutil.Error):
                found += [process] * ("runyard.slots.child" in process.cmdline())
    return found


@contextmanager
def _frozen(processes, affected):
    note("freeze", pids=[it.pid for it in affected])
    _signal(processes, signal.SIGSTOP)
    yield
    _signal(processes, signal.SIGCONT)
    note("thaw", pids=[it.pid for it in affected])


def _killed(world, victim):
    family = victim.family()
    victim.kill()
    if not world.until(lambda: all(map(_is_gone, family)), 10):
        note("orphans", pids=[it.pid for it in family if not _is_gone(it)])
    return victim


@_fault(OF_PROCESSES, "scheduler killed", role="schedulers")
@_fault(OF_PROCESSES, "agent killed", role="agents")
def _kill(world, chance, role):
    yield _killed(world, chance.choice(getattr(world, role)))


@_fault(OF_PROCESSES, "scheduler frozen", role="schedulers")
@_fault(OF_PROCESSES, "agent frozen", role="agents")
def _freeze(world, chance, role):
    victim = chance.choice(getattr(world, role))
    family = victim.family()
    with _frozen(family[: chance.choice([1, None])], family):
        yield victim


@_fault(OF_PROCESSES, "pool child killed")
def _kill_child(world, chance):
    _signal(_slot_processes(world)[chance.randrange(2) :: 2], signal.SIGKILL)
    yield None


@_fault(OF_PROCESSES, "pool child frozen")
def _freeze_child(world, chance):
    children = _slot_processes(world)[chance.randrange(2) :: 2]
    with _frozen(children, children):
        yield None


def _armed(world, chance, signum):
    victim = chance.choice(world.producers)
    world.until(lambda: victim.process.pid in world.ready_pids)
    _signal([process := victim.process], signum)
    world.until(lambda: _is_gone(process) or process.status() == psutil.STATUS_STOPPED, 10)
    return process


@_fault(OF_PROCESSES, "producer killed between its writes")
def _kill_producer(world, chance):
    _armed(world, chance, signal.SIGUSR1)
    yield None


@_fault(OF_PROCESSES, "producer frozen between its writes")
def _freeze_producer(world, chance):
    process = _armed(world, chance, signal.SIGUSR2)
    yield None
    _signal([process], signal.SIGCONT)


@_fault(OF_PROCESSES, "agent with a wrong clock")
def _wrong_clock(world, chance):
    victim = chance.choice(world.agents)
    victim.variables["CHAOS_CLOCK"] = str(chance.choice([-1, 1]) * chance.choice([90, 86_400]))
    yield _killed(world, victim)


@_fault(OF_LINKS, "agent cut off from Postgres", stores=["postgres"], how="cut")
@_fault(OF_LINKS, "agent cut off from Redis", stores=["redis"], how="cut")
@_fault(OF_LINKS, "agent cut off from both", stores=["postgres", "redis"], how="cut")
@_fault(OF_LINKS, "agent's connections hang", stores=["postgres", "redis"], how="silence")
@_fault(
    OF_LINKS,
    "scheduler's connections hang",
    stores=["postgres", "redis"],
    how="silence",
    role="schedulers",
)
def _sever(world, chance, stores, how, role="agents"):
    victim = chance.choice(getattr(world, role))
    links = [getattr(victim, store) for store in stores]
    for link in links:
        getattr(link, how)()
    yield victim
    for link in links:
        link.mend()


@_fault(
    OF_LINKS,
    "Postgres's replies lost",
    store="postgres",
    to=rb"take_.*turn|submit_runs|enqueue_jobs|COMMIT",
)
@_fault(OF_LINKS, "Redis's replies lost", store="redis", to=rb"EVALSHA")
def _lose_replies(world, chance, store, to):
    links = [getattr(service, store) for service in world.services]
    for _ in range(5):
        for link in links:
            link.lose_reply_to(re.compile(to))
        world.rest(0.3)
    yield None
    for link in links:
        link.mend()


def _redis(world):
    return redis.Redis.from_url(world.stack.redis.url)


@_fault(OF_STORES, "Redis restarted", snapshot=False)
@_fault(OF_STORES, "Redis restored from an old snapshot", snapshot=True)
def _restart_redis(world, chance, snapshot):
    if snapshot:
        with _redis(world) as client:
            client.save()
        world.rest(1.5)
    world.stack.redis.stop()
    yield None
    world.stack.redis.start()
    (world.folder / "stores/redis/dump.rdb").unlink(missing_ok=True)


@_fault(OF_STORES, "Redis flushed")
def _flush_redis(world, chance):
    yield None
    with _redis(world) as client:
        client.flushall()


@_fault(OF_STORES, "Redis out of memory")
def _fill_redis(world, chance):
    with _redis(world) as client:
        client.config_set("maxmemory", 1)
        yield None
        client.config_set("maxmemory", 0)


@_fault(OF_STORES, "Postgres restarted", crash=False)
@_fault(OF_STORES, "Postgres crashed", crash=True)
def _restart_postgres(world, chance, crash):
    if crash:
        world.stack.postgres.tree.kill()
    world.stack.postgres.stop()
    yield None
    world.stack.postgres.start()


@_fault(OF_STORES, "a frozen producer's runs reach a flushed Redis")
def _late_producer(world, chance):
    with OF_PROCESSES["producer frozen between its writes"](world, chance):
        world.rest(1.5)
        with OF_STORES["Redis flushed"](world, chance):
            yield None
        world.rest(1.5)


# These are over as soon as they have struck.
INSTANT = {name for name in (*OF_PROCESSES, *OF_LINKS) if re.search("killed|clock|lost", name)}
EVERY = OF_PROCESSES | OF_LINKS | OF_STORES
