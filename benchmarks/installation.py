"""An empty installation of Runyard, with its client, its services and its commands."""

import os
import subprocess
import sys

from benchmarks.system import System
from runyard import Client
from runyard.stores.migrate import migrate


class Installation(System):
    def __init__(self, urls):
        super().__init__(urls)
        self.yard = Client(urls.database_url, urls.redis_url, namespace="bench")
        migrate(self.yard.settings)
        self.callback(self.sql, "DROP SCHEMA bench CASCADE")
        self.enter_context(self.yard)

    def start(self, *arguments, **variables):
        """Start one of the services."""
        self.spawn("runyard_cli", *arguments, **self.yard.settings.environment() | variables)

    def command(self, *arguments):
        """Run a command to its end, and return what it printed."""
        return subprocess.check_output(
            [sys.executable, "-m", "runyard_cli", *arguments],
            env=os.environ | self.yard.settings.environment(),
            text=True,
            stderr=subprocess.STDOUT,
        )
