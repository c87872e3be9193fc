"""An installation whose agent has registered the sample flows."""

from pathlib import Path

from support.site import Site

SAMPLES = Path(__file__).parent


def sample_site(stack, folder):
    site = Site(stack.urls, folder)
    options = ["--app", str(SAMPLES / "flows.py"), "--group=g", "--pool=threads", "--slots=4"]
    site.start("agent", *options).said("Serving")
    return site
