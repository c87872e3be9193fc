from benchmarks import work
from runyard import App

app = App()


@app.flow
def nothing(ctx):
    pass


@app.flow
def stamp(ctx):
    work.stamp()


app.job(nothing)
app.job(stamp)
