"""The faults. Each is in force inside its `with`, and yields the service that it hits, if one."""

import re
import signal
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import redis

from chaos.ledger import note
from chaos.work import GROUP
from runyard.queues.index import Index

OF_PROCESSES, OF_LINKS, OF_STORES = {}, {}, {}
_HALTED = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


def _fault(family, name, **arguments):
    def declare(function):
        family[name] = partial(contextmanager(function), **arguments)
        return function

    return declare


def _confirm(world, sign, condition):
    """A fault that has not struck proves nothing, and so fails the run."""
    if not (value := world.until(condition, 30)):
        note("missed", sign=sign)
    return value


def _signal(processes, signum):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signum)


def _status(process):
    with suppress(psutil.NoSuchProcess):
        return process.status()
    return psutil.STATUS_ZOMBIE


def _is_gone(process):
    return _status(process) == psutil.STATUS_ZOMBIE


def _slot_processes(world):
    found = []
    for service in (*world.agents, *world.schedulers):
        for process in service.family():
            with suppress(psutil.Error):
                found += [process] * ("runyard.slots.child" in process.cmdline())
    return found


def _some_slot_processes(world, chance):
    first = chance.randrange(2)
    return _confirm(world, "a pool child", lambda: _slot_processes(world)[first::2])


@contextmanager
def _frozen(processes):
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)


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
    note("freeze", pids=[it.pid for it in family])
    with _frozen(family[: chance.choice([1, None])]):
        yield victim
    note("thaw")


@_fault(OF_PROCESSES, "pool child killed")
def _kill_child(world, chance):
    _signal(_some_slot_processes(world, chance), signal.SIGKILL)
    yield None


@_fault(OF_PROCESSES, "pool child frozen")
def _freeze_child(world, chance):
    with _frozen(_some_slot_processes(world, chance)):
        yield None


def _armed(world, chance, signum):
    turn = chance.choice([1, -1])

    def at_work():
        for process in (producer.process for producer in world.producers[::turn]):
            if process.pid in world.ready_pids and _status(process) not in _HALTED:
                return process
        return None

    process, halts = world.until(at_work), world.counts["halting"]
    _signal([process], signum)
    _confirm(
        world,
        "a producer that halts between its writes",
        lambda: world.counts["halting"] > halts and _status(process) in _HALTED,
    )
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
    """The agent is restarted with it, and keeps it."""
    victim, offset = chance.choice(world.agents), chance.choice([-86_400, -90, 90, 86_400])
    victim.variables["CHAOS_CLOCK"] = str(offset)
    _killed(world, victim)
    seen = f"""
        SELECT 1 FROM machine JOIN worker ON worker.id = worker_id WHERE name = '{victim.name}'
        AND starts_with(process, '{{}}:') AND abs(clock_ahead - {offset}) < 30
    """
    _confirm(world, "a wrong clock", lambda: world.sql(seen.format(victim.process.pid)))
    yield victim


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
    before = sum(link.replies_lost for link in links)
    for _ in range(5):
        for link in links:
            link.lose_reply_to(re.compile(to))
        world.rest(0.3)
    _confirm(world, "a lost reply", lambda: sum(link.replies_lost for link in links) > before)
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
    if snapshot:
        _confirm(world, "a snapshot", lambda: "DB loaded" in world.stack.redis.log.read_text())
    (world.folder / "stores/redis/dump.rdb").unlink(missing_ok=True)


@_fault(OF_STORES, "Redis flushed")
def _flush_redis(world, chance):
    yield None
    with _redis(world) as client:
        client.flushall()


@_fault(OF_STORES, "Redis out of memory")
def _fill_redis(world, chance):
    with _redis(world) as client:
        client.config_resetstat()
        client.config_set("maxmemory", 1)
        _confirm(world, "a refused write", lambda: "errorstat_OOM" in client.info("errorstats"))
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
    if crash:
        log = world.stack.postgres.log
        _confirm(world, "a crash recovery", lambda: "automatic recovery" in log.read_text())


@_fault(OF_STORES, "a frozen producer's runs reach a flushed Redis")
def _late_producer(world, chance):
    """Redis has forgotten that they ran, so only Postgres can keep them from running again."""
    state = f"{Index(world.yard.stores, GROUP).prefix}state"
    with OF_PROCESSES["producer frozen between its writes"](world, chance), _redis(world) as client:
        ids = ",".join(map(str, world.halted_runs))
        ended = f"SELECT count(completed_on) FROM run WHERE id = ANY ('{{{ids}}}')"
        world.until(lambda: world.sql(ended)[0][0] > len(world.halted_runs) / 2, 15)
        client.flushall()
        world.until(lambda: client.hget(state, "phase") == b"live", 15)
        yield None


EVERY = OF_PROCESSES | OF_LINKS | OF_STORES
# These are over as soon as they have struck.
INSTANT = {name for name in EVERY if re.search("killed|clock|lost|flushed", name)}
