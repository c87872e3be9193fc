"""The flows and handlers. Each notes its start, that it is still alive, and its end."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

from chaos.ledger import note
from runyard import App, Context, WorkflowContext
from runyard_scheduler.timers import Timers

app = App()
GROUP = "fleet"

if offset := float(os.environ.get("CHAOS_CLOCK", 0)):
    real_ns = time.time_ns
    time.time_ns = lambda: real_ns() + int(offset * 1e9)
    time.time = lambda: time.time_ns() / 1e9
if os.environ.get("CHAOS_WITHOUT") == "outbox":  # The sweep would make up for it, in time.
    Timers.sweep_queues = lambda self: None


@contextmanager
def _noted(ctx, kind, **fields):
    this = {"id": ctx.id, "attempt": ctx.attempt}
    note("start", kind=kind, machine=ctx.machine, user=ctx.run_as, **this, **fields)
    try:
        yield lambda: note("alive", **this)
    finally:
        note("end", **this)


def _last(ctx, seconds, alive):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0 and not ctx.canceled:
        time.sleep(min(left, 0.1))
        alive()


@app.flow
def once(ctx: Context, seconds: float = 0, child_of: str = ""):
    with _noted(ctx, "once", child_of=child_of) as alive:
        _last(ctx, seconds, alive)


@app.flow(retries=3)
def again(ctx: Context, seconds: float = 0, fail: bool = False):
    with _noted(ctx, "again") as alive:
        _last(ctx, seconds, alive)
        if fail and ctx.attempt == 1:
            raise RuntimeError("The first attempt fails.")


@app.flow
def occupy(ctx: Context, until: Path):
    while not until.exists():
        time.sleep(0.05)


app.command_flow("detach", ["sh", "-c", "setsid sleep 600 & sleep 0.5"])


@app.job(retries=3)
def job(ctx: Context, seconds: float = 0, token: str = ""):
    with _noted(ctx, "job", token=token) as alive:
        for step in range(ctx.saved or 0, round(seconds * 5)):
            _last(ctx, 0.2, alive)
            ctx.checkpoint(step + 1)


@app.workflow
def family(ctx: WorkflowContext):
    runs = [ctx.submit("once", {"child_of": f"{ctx.id}/{n}"}, target=GROUP) for n in range(4)]
    ctx.wait(runs, check=False)
    ctx.wait(ctx.submit("once", {"child_of": f"{ctx.id}/last"}, target=GROUP), check=False)
