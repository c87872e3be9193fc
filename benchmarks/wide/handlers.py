"""Jobs, parent flows and steps that do what real ones do, apart from their work."""

import time

from runyard import App

app = App()


@app.job
def echo(ctx, rows=()):
    return len(rows)


@app.job(concurrency=4)
def capped(ctx):
    pass


@app.job
def failing(ctx):
    raise ConnectionError(ctx.id)


@app.job(retries=1)
def flaky(ctx):
    if ctx.attempt == 1:
        raise ConnectionError(ctx.id)


@app.job
def brief(ctx):
    time.sleep(0.02)


@app.job
def diligent(ctx):
    for step in range(5):
        ctx.log.info("At step %d.", step)
        ctx.progress("Working", done=step, total=5)
        ctx.checkpoint(step)


@app.workflow
def one_by_one(ctx, count):
    ctx.wait([ctx.submit("nothing", target="g") for _ in range(count)])


@app.workflow
def all_at_once(ctx, count):
    ctx.wait(ctx.submit_many([{"flow": "nothing", "target": "g"}] * count))


@app.workflow
def in_turn(ctx, count):
    for _ in range(count):
        ctx.wait(ctx.enqueue("brief"))


@app.workflow
def stuck(ctx, count):
    ctx.submit_many([{"flow": "nothing", "target": "empty"}] * count)
    ctx.wait(ctx.enqueue_many([{"name": "unserved"}] * count))


for name, mode in {"check": "sync", "notify": "async", "index": "async"}.items():
    app.step("Create", entity="invoice", mode=mode, name=name)(lambda ctx, event: None)
