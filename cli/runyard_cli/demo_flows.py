"""The demo's flows and jobs. Each stands for work that takes a while."""

import time

from runyard import App, Context, WorkflowContext

app = App()


def _work(ctx: Context, task: str) -> None:
    ctx.log.info("%s as %s on %s", task, ctx.run_as, ctx.machine)
    time.sleep(2)


@app.flow
def post_invoice(ctx: Context) -> None:
    _work(ctx, "Posting an invoice")


@app.flow
def approve_payment(ctx: Context) -> None:
    _work(ctx, "Approving a payment")


@app.flow(requires=["sap"])
def export_ledger(ctx: Context) -> None:
    _work(ctx, "Exporting the ledger")


@app.job
def update_balance(ctx: Context) -> None:
    time.sleep(1)


@app.job(operation_type=2)
def send_reminder(ctx: Context) -> None:
    ctx.log.info("Reminding everyone")


@app.workflow
def month_end(ctx: WorkflowContext, clerks: list[str]) -> list[str | None]:
    runs = [ctx.submit("post_invoice", target="finance", run_as=clerk) for clerk in clerks]
    return [run.machine for run in ctx.wait(runs)]
