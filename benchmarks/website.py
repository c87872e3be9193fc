"""An installation with `runyard web` running, and HTTP clients for its users."""

import re
import time
from statistics import median

import httpx2

from benchmarks.installation import Installation
from runyard_cli.embedded.stack import free_port


class Website(Installation):
    def serve(self):
        port = free_port()
        self._url = f"http://127.0.0.1:{port}"
        self.start("web", f"--port={port}")
        self.until(lambda: "Listening" in self.log())

    def api(self, user):
        token = {"Authorization": f"Bearer {self.yard.access.create_token(user)}"}
        return self._http("/api/data/v9.2/", token)

    def console(self, user):
        browser = self._http("/", {})
        browser.post("/sign-in", data={"token": self.yard.access.create_token(user)})
        page = fetch(browser, "/batches").text
        browser.headers["X-CSRF-Token"] = re.search(r'data-csrf="(\w+)"', page)[1]
        return browser

    def _http(self, root, headers):
        return self.enter_context(
            httpx2.Client(base_url=self._url + root, headers=headers, trust_env=False, timeout=60)
        )


def fetch(http, path, **options):
    return http.get(path, **options).raise_for_status()


def post(http, path, **options):
    reply = http.post(path, **options)
    assert not reply.is_error, reply.text


def milliseconds(rounds, *calls):
    """Each call's median. They take turns, so that a busy machine slows them alike."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, its in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            its.append((time.perf_counter() - start) * 1000)
    return [median(its) for its in times]
