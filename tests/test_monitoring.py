"""What `doctor` finds, and what the metrics say."""

import json
import socket

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from runyard import PermissionDenied
from runyard.doctor import problems
from runyard.monitoring.metrics import exposition
from runyard.slots.attempt import failure
from runyard_cli.embedded.stack import free_port


def test_a_sound_installation_has_no_problems(site, yard):
    agent = site.puppet()
    site.submit(), site.submit(), agent.turn()
    site.timers.settle_lost_workers()
    assert [it for it in problems(yard, 0) if "transaction" not in it] == []


def test_each_kind_of_problem_is_named(site, yard):
    site.puppet()
    yard.machines.sign_in("m1", "ana")
    yard.groups.create("empty")
    site.submit(), site.submit(target="empty"), yard.jobs.enqueue("nobody")
    site.sql("UPDATE worker SET clock_ahead = -90")
    site.sql("UPDATE installation SET watched_on = now() - interval '1 hour'")
    redis = site.stores.redis.client
    redis.config_set("maxmemory-policy", "allkeys-lru")
    site.callback(redis.config_set, "maxmemory-policy", "noeviction")

    found = "\n".join(problems(yard, 0))
    for words in (
        *("No scheduler", "allkeys-lru", "90 s behind", "take every slot in g"),
        *("empty has no machines yet", "the handler nobody"),
    ):
        assert words in found


def test_a_store_that_cannot_be_used_is_named_once(site):
    [problem] = problems(site.client(namespace="absent"), 60)
    assert "runyard migrate" in problem
    down = problems(site.client(redis_url=f"unix://{site.folder}/none.sock"), 60)
    assert sum("Cannot use Redis" in it for it in down) == 1


def test_the_metrics_count_runs_machines_and_jobs(site, yard):
    name = 'a "g"\\'
    agent, runs = site.puppet(group=name), [site.submit(target=name) for _ in range(4)]
    agent.turn()
    agent.finish(runs[0], failure("No."))
    yard.jobs.enqueue_many([{"name": "work", "dependency_token": "t"}] * 3)

    samples = {
        (
            it.name.removeprefix("runyard_"),
            *(value for _, value in sorted(it.labels.items())),
        ): it.value
        for family in text_string_to_metric_families(exposition(yard).decode())
        for it in family.samples
    }
    assert (
        samples.items()
        >= {
            ("runs_queued", name): 2,
            ("runs_running", name): 1,
            ("machines", name, "ready"): 1,
            ("machines", name, "quarantined"): 0,
            ("attempts_total", "simulate", name, "failed"): 1,
            ("jobs", "work", "blocked"): 2,
            ("redis_up",): 1,
        }.items()
    )
    assert samples["oldest_wait_seconds", name] > 0
    with pytest.raises(PermissionDenied):
        exposition(yard.acting_as(yard.access.create_user("ana").name))


def test_the_web_server_answers_probes_and_logs_only_json(site):
    port = free_port()
    service = site.start("web", f"--port={port}", log_format="json").said("Listening")
    assert httpx2.head(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == 200
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"not HTTP\r\n\r\n")
        lines = service.said("Invalid HTTP").output.splitlines()
    assert [json.loads(it)["level"] for it in lines] == ["info", "warning"]
