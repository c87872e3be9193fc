"""A real Flower, and Celery's own command, against real agents."""

import json
import subprocess
import sys
from base64 import b64encode
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil

from runyard_cli.embedded.stack import free_port
from support.waiting import until


class Flower:
    def __init__(self, site):
        self._port = free_port()
        self.service = site.start("flower", f"--port={self._port}").said("Flower is at")
        self.password = (site.settings.home / "flower-password").read_text()

    def request(self, path, method="GET", password=None):
        login = b64encode(f"admin:{password or self.password}".encode()).decode()
        connection = HTTPConnection("127.0.0.1", self._port, timeout=30)
        connection.request(method, path, headers={"Authorization": f"Basic {login}"})
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def get(self, path):
        status, body = self.request(path)
        return json.loads(body) if status == 200 else {}

    def task_in(self, state, run):
        task = self.get("/api/tasks").get(str(run.id), {})
        return task.get("state") == state and task


def test_flower_shows_agents_and_runs_and_can_cancel(site, yard, gate):
    agent = site.agent("m1", "--slots=2")
    flower = Flower(site)
    assert flower.request("/api/tasks", password="guess")[0] == 401
    listening = psutil.Process(flower.service.process.pid).net_connections()
    assert {it.laddr.ip for it in listening if it.status == "LISTEN"} == {"127.0.0.1"}

    done, failed = site.submit("echo", {"iban": "PT50"}), site.submit("typed", {"PT50": 1})
    held = gate.submit()
    assert until(lambda: flower.task_in("SUCCESS", done))["name"] == "echo"
    assert until(lambda: flower.task_in("FAILURE", failed))["exception"] == "FlowError"
    assert until(lambda: flower.task_in("STARTED", held))["worker"] == "agent@m1"

    def described():
        worker = flower.get("/api/workers?refresh=1&workername=agent@m1").get("agent@m1", {})
        return {"active", "stats", "conf", "registered"} <= worker.keys() and worker

    worker = until(described)
    assert [task["id"] for task in worker["active"]] == [str(held.id)]
    assert worker["stats"]["pool"]["max-concurrency"] == 2
    assert "echo" in worker["registered"]
    secrets = [
        "PT50",
        *(urlsplit(url).password for url in site.settings.urls().model_dump().values()),
    ]
    for page in ("/api/tasks", "/api/workers", "/worker/agent@m1", f"/task/{done.id}", "/broker"):
        status, body = flower.request(page)
        assert status == 200
        assert not [secret for secret in secrets if secret in body + flower.service.output]
    assert flower.request("/api/worker/pool/grow/agent@m1", "POST")[0] == 403

    assert flower.request(f"/api/task/revoke/{held.id}?terminate=true", "POST")[0] == 200
    assert site.wait(held).state == "canceled"
    until(lambda: flower.task_in("REVOKED", held))

    flower.service.kill()
    yard.runs.submit_many([{"flow": "simulate", "target": "g", "batch": "unseen"}] * 100)
    until(lambda: len(yard.runs.list(batch="unseen", state="succeeded")) == 100)
    assert "Traceback" not in agent.output + flower.service.output


def test_flower_shows_jobs_and_can_cancel_them(site, gate):
    site.job_worker().said("running")
    flower = Flower(site)
    done, held = site.yard.jobs.enqueue("echo", {"iban": "PT50"}), gate.enqueue()
    assert until(lambda: flower.task_in("SUCCESS", done))["name"] == "echo"
    assert until(lambda: flower.task_in("STARTED", held))["worker"].startswith("scheduler@")
    assert "PT50" not in flower.request("/api/tasks")[1]

    flower.request(f"/api/task/revoke/{held.id}?terminate=true", "POST")
    assert site.wait_job(held).status_code == 32


def test_the_celery_command_reaches_an_agent(site):
    agent = site.agent()

    def celery(*arguments):
        command = [sys.executable, "-m", "celery", "-A", "runyard_worker", *arguments]
        environment = site.environment()
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    until(lambda: "agent@m1: OK" in celery("inspect", "ping"))
    celery("control", "shutdown")
    assert agent.wait() == 0
