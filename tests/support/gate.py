"""The test's side of the flow `hold`."""

from pathlib import Path
from uuid import uuid4

from support.waiting import until


class Gate:
    def __init__(self, site):
        self._site = site
        self._path = site.folder / f"gate-{uuid4().hex[:6]}"

    def submit(self, flow="hold", heed=True, **options):
        return self._site.submit(flow, {"gate": self._path, "heed": heed}, **options)

    def enqueue(self, name="hold", heed=True, **options):
        return self._site.yard.jobs.enqueue(name, {"gate": self._path, "heed": heed}, **options)

    @property
    def data(self):
        return {"gate": self._path}

    def open(self):
        self._path.touch()

    @property
    def ledger(self):
        """Lines of: start or end, the run's id, its attempt, and a process id."""
        file = Path(f"{self._path}.ledger")
        return [line.split() for line in file.read_text().splitlines()] if file.exists() else []

    @property
    def story(self):
        return [f"{what} {attempt}" for what, _, attempt, _ in self.ledger]

    def entered(self, times=1):
        """Returns the process id of the latest to start."""
        until(lambda: sum(line[0] == "start" for line in self.ledger) >= times)
        return int([line for line in self.ledger if line[0] == "start"][-1][3])
