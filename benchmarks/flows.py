from benchmarks import work
from runyard import App
from runyard.flows.app import simulate

app = App()


@app.flow
def nothing(ctx):
    pass


@app.flow
def stamp(ctx):
    work.stamp()


app.job(nothing)
app.job(stamp)


for name in ("short", "medium", "long"):
    app.flow(name=name)(simulate)
