"""The Compose file, the Dockerfile and the systemd unit, checked with no Docker engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import pytest

from deployment.servers import fetched, operate
from runyard import Client
from runyard.processes import posix
from runyard_cli.embedded import programs
from runyard_cli.embedded.stack import free_port
from support.site import Service
from support.stores import skip_outside_ci
from support.waiting import PATIENCE, until

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
PASSWORDS = {f"{name}_PASSWORD": f"{name}secret" for name in ("POSTGRES", "REDIS", "FLOWER")}


def compose_config(variables):
    program = fetched("docker-compose", "docker-compose >=2") / "docker-compose"
    command = [program, "--env-file=deploy/compose.env.example", "config", "--format=json"]
    environment = {"PATH": os.defpath} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    config = compose_config(PASSWORDS)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(missing):
    config = compose_config({name: it for name, it in PASSWORDS.items() if name != missing})
    assert config.returncode
    assert missing in config.stderr


def test_services_are_checked_unprivileged_and_closed_to_other_hosts(services):
    image_user = re.findall(r"^USER (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[-1]
    for name, service in services.items():
        assert (image_user if "build" in service else service["user"]) not in ("0", "root")
        assert "healthcheck" in service or name == "migrate"
        published = [port["host_ip"] for port in service.get("ports", [])]
        assert published == ["127.0.0.1"] * (name in ("web", "flower"))
    assert [volume["type"] for volume in services["postgres"]["volumes"]] == ["volume"]


def test_agents_can_be_scaled_and_have_time_to_drain(services):
    agent = services["agent"]
    assert not {"hostname", "container_name", "ports", "--name"} & {*agent, *agent["command"]}
    for worker in (agent, services["scheduler"]):
        assert (worker["init"], worker["stop_grace_period"]) == (True, "1h0m0s")


def test_the_image_gets_all_that_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", "constraints.txt", *(Path(it).parts[0] for it in packages)}
    needed |= {project["project"]["readme"], *project["project"]["license-files"]}
    assert set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed


class Host(ExitStack):
    """Runs the services' commands as they are, but for their addresses, which become loopback's."""

    def __init__(self, services, folder):
        super().__init__()
        self._services, self._folder = services, folder
        self._ports = {port: str(free_port()) for port in ("5432", "6379", "8000", "5555")}
        folders = [
            Path(sys.executable).parent,
            programs.postgres_folder(None),
            programs.redis_program().parent,
        ]
        self._path = os.pathsep.join([*map(str, folders), os.defpath])

    def environment(self, name):
        given = {key: self._local(it) for key, it in self._services[name]["environment"].items()}
        return given | {"PATH": self._path, "HOME": str(self._folder)}

    def start(self, name, *arguments, **options):
        service = self._services[name]
        flows = [it["source"] for it in service.get("volumes", []) if it["target"] == "/flows"]
        command = [*map(self._local, service["command"]), *arguments]
        log = self._folder / f"{name}{''.join(arguments) * (name == 'agent')}.log"
        options = {"cwd": flows[0] if flows else self._folder} | options
        started = Service(command, self.environment(name), log, **options)
        self.callback(started.close)
        return started

    def start_postgres(self):
        """With what the image does before it runs the command."""
        folder = Path(self.enter_context(TemporaryDirectory()))
        given, user = self.environment("postgres"), posix.unprivileged()
        (folder / "password").write_text(given["POSTGRES_PASSWORD"])
        for path in (folder, folder / "password") if user else ():
            shutil.chown(path, user["user"])
        login = ["-U", given["POSTGRES_USER"], "-A", "scram-sha-256", "--pwfile=password"]
        options = {"cwd": folder, "env": given, "check": True, "text": True} | user
        subprocess.run(["initdb", "-D", "data", "-E", "UTF8", "--no-sync", *login], **options)
        create = f"CREATE DATABASE {given['POSTGRES_USER']}"
        subprocess.run(["postgres", "--single", "-D", "data", "postgres"], input=create, **options)
        server = self.start(
            "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", cwd=folder, **user
        )
        self.callback(lambda: (server.signal(signal.SIGINT), server.wait()))

    def url(self, port):
        return f"http://127.0.0.1:{self._ports[port]}"

    def is_healthy(self, name):
        kind, *command = map(self._local, self._services[name]["healthcheck"]["test"])
        environment = self.environment(name)
        if command[0] == "runyard":
            return operate(*command[1:], env=environment)[0] == 0
        options = {"shell": kind == "CMD-SHELL", "env": environment, "capture_output": True}
        return subprocess.run(command, **options).returncode == 0

    def _local(self, text):
        text = re.sub(r"(?<=@)(postgres|redis)\b|0\.0\.0\.0", "127.0.0.1", text.replace("$$", "$"))
        return re.sub("|".join(self._ports), lambda port: self._ports[port[0]], text)


def test_the_command_and_the_health_check_of_each_service_work(services, tmp_path):
    assert {*services} == {"postgres", "redis", "migrate", "scheduler", "agent", "web", "flower"}
    with Host(services, tmp_path) as host:
        assert not any(host.is_healthy(name) for name in ("postgres", "redis", "web", "flower"))
        host.start_postgres()
        host.start("redis")
        until(lambda: host.is_healthy("postgres") and host.is_healthy("redis"))
        assert host.start("migrate").wait() == 0
        assert not host.is_healthy("agent")

        others = [host.start(name) for name in ("scheduler", "web", "flower")]
        # Containers would each have a host name.
        agents = [host.start("agent", f"--name={name}") for name in ("a", "b")]
        for agent in agents:
            agent.said("Serving")
        for name in ("scheduler", "agent", "web", "flower"):
            until(lambda name=name: host.is_healthy(name))

        given = host.environment("agent")
        operate("access", "create-user", "admin", "--role=system-administrator", env=given)
        token = operate("access", "create-token", "admin", env=given)[1].split()[0]
        with httpx2.Client(timeout=PATIENCE, trust_env=False) as http:
            api, bearer = f"{host.url('8000')}/api/data/v9.2/", {"Authorization": f"Bearer {token}"}
            flower, login = host.url("5555"), ("admin", PASSWORDS["FLOWER_PASSWORD"])
            assert {http.get(url).status_code for url in (api, flower)} == {401}
            assert http.get(api, headers=bearer).status_code == 200
            assert http.get(flower, auth=login).status_code == 200

        with Client(given["RUNYARD_DATABASE_URL"], given["RUNYARD_REDIS_URL"]) as yard:
            hello = yard.runs.wait(yard.runs.submit("hello", target="default"), PATIENCE)
            assert hello.output == f"Hello, world, from {hello.machine}."
            run = yard.runs.submit("simulate", {"seconds": 2}, target="default")
            until(lambda: yard.runs.get(run).started_on)
            for service in (*agents, *others):
                service.signal()
            assert {service.wait() for service in (*agents, *others)} == {0}
            assert yard.runs.get(run).state == "succeeded"
        assert not host.is_healthy("agent")


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        skip_outside_ci("systemd is not installed")
    unit = (ROOT / "deploy/runyard@.service").read_text()
    here = tmp_path / "runyard@agent.service"
    here.write_text(unit.replace("/opt/runyard/venv/bin", str(Path(sys.executable).parent)))
    verdict = subprocess.run(["systemd-analyze", "verify", here], capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stderr
    assert "runyard" not in verdict.stderr
