"""What the agents and the scheduler of docker-compose.yml serve, until FLOWS names your own."""

from runyard import App, Context

app = App()


@app.flow
def hello(ctx: Context, name: str = "world") -> str:
    return f"Hello, {name}, from {ctx.machine}."
