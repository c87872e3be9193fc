"""Running `runyard` as a new user would, with no settings, and seeing what it leaves behind."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import psutil

from support.site import Service
from support.waiting import is_gone


class Terminal(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.home, self.temporary = folder / "home", folder / "tmp"
        self.temporary.mkdir()
        self.environment = os.environ | {
            "RUNYARD_HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self._seen = set()

    def start(self, *command):
        log = self.folder / f"{uuid4().hex[:6]}.log"
        service = Service(list(command), self.environment, log, cwd=self.folder)
        self.callback(service.close)
        return service

    def run(self, *command):
        service = self.start(*command)
        assert service.wait() == 0, service.output
        return service.output

    def note_family(self, service):
        with suppress(psutil.Error):
            children = psutil.Process(service.process.pid).children(recursive=True)
            self._seen |= {child.pid for child in children}
        return len(self._seen)

    def survivors(self):
        return [pid for pid in self._seen if not is_gone(pid)]


def watch_demo(terminal, program):
    """Returns the output of a demo that ended well, and left nothing behind."""
    demo = terminal.start(program, "demo").said("Maintenance ends")
    assert terminal.note_family(demo) > 10
    assert demo.wait() == 0, demo.output
    assert terminal.survivors() == list(terminal.temporary.iterdir()) == []
    return demo.output
