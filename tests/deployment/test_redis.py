"""One RUNYARD_REDIS_URL serves the client, the workers and Flower: with TLS, and with Sentinel."""

import os
import signal
from tempfile import TemporaryDirectory
from urllib.parse import quote

import pytest
import trustme
from kombu.exceptions import OperationalError

from deployment.load import Load
from deployment.servers import PASSWORD, SENTINEL_PASSWORD, Redises
from runyard import InvalidInput, Unavailable
from runyard.monitoring.celery_app import celery_app
from runyard.settings import Settings
from runyard.stores.redis import Redis
from support.site import Site
from support.waiting import until
from test_flower import Flower

LOGIN = f":{quote(PASSWORD, safe='')}@"


def settings_with(redis_url):
    return Settings.load(database_url="postgresql://unused/", redis_url=redis_url)


def site_with(stack, folder, redis_url):
    return Site(stack.urls.model_copy(update={"redis_url": redis_url}), folder)


def start_everything(site):
    services = [site.job_worker(), site.agent("m1", "--slots=4")]
    flower = Flower(site)
    return flower, [*services, flower.service]


def assert_flower_sees_and_steers(site, flower):
    # Events are dropped until Flower has reconnected, so it may take more than one run.
    until(lambda: site.wait(site.submit("echo")) and flower.get("/api/tasks?taskname=echo"))
    described = "/api/workers?refresh=1&workername=agent@m1"
    until(lambda: {"stats", "conf"} <= flower.get(described).get("agent@m1", {}).keys())
    for page in ("/api/workers", "/worker/agent@m1", "/broker"):
        status, body = flower.request(page)
        assert (status, "hunter" in body) == (200, False)
    run = site.running(site.submit("simulate", {"seconds": 600}))

    def revoked():
        flower.request(f"/api/task/revoke/{run.id}", "POST")
        return site.yard.runs.get(run).state == "canceled"

    until(revoked)


def assert_still_there_and_discreet(services):
    for service in services:
        assert service.process.poll() is None
        assert "hunter" not in service.output


@pytest.mark.deployment
def test_tls_with_a_password_and_a_private_ca(stack, tmp_path):
    with Redises(tmp_path, tls=True) as redises:
        url = f"rediss://{LOGIN}127.0.0.1:{redises.server()}/1?ssl_ca_certs={redises.ca}"
        with site_with(stack, tmp_path, f"{url}&socket_timeout=3") as site:
            flower, services = start_everything(site)
            with Load(site) as load:
                load.flows()
            assert_flower_sees_and_steers(site, flower)
            assert_still_there_and_discreet(services)


@pytest.mark.parametrize(
    "where",
    [
        "127.0.0.1:{port}",
        "127.0.0.1:{port}?ssl_ca_certs={stranger}",
        "localhost:{port}?ssl_ca_certs={ca}",
    ],
)
def test_a_certificate_of_another_ca_or_host_is_refused(tmp_path, where):
    trustme.CA().cert_pem.write_to_path(stranger := tmp_path / "stranger.pem")
    with Redises(tmp_path, tls=True) as redises:
        address = where.format(port=redises.server(), ca=redises.ca, stranger=stranger)
        redis = Redis(url := f"rediss://{LOGIN}{address}")
        with pytest.raises(Unavailable, match="certificate verify failed"), redis.translating():
            redis.client.ping()
        with pytest.raises(OperationalError, match="certificate verify failed"):
            celery_app(settings_with(url)).connection().ensure_connection(max_retries=0)


@pytest.mark.deployment
@pytest.mark.parametrize(
    ("tls", "fault"), [(True, signal.SIGKILL), (False, signal.SIGSTOP)], ids=["tls-dies", "freezes"]
)
def test_sentinel_fails_over_under_load(stack, tmp_path, tls, fault):
    with Redises(tmp_path, tls) as redises:
        primary = redises.server("repl-diskless-sync-delay 0")
        replica = redises.server(f"replicaof 127.0.0.1 {primary}")
        until(lambda: redises.client(replica).info()["master_link_status"] == "up")
        ports = [redises.sentinel(primary) for _ in range(3)]
        sentinels = [redises.client(port, SENTINEL_PASSWORD) for port in ports]
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        url = f"{LOGIN}{hosts}/main/1?sentinel_password={quote(SENTINEL_PASSWORD, safe='')}"
        url = f"redis{'s' * tls}+sentinel://{url}" + f"&ssl_ca_certs={redises.ca}" * tls

        with site_with(stack, tmp_path, url) as site:
            flower, services = start_everything(site)
            for sentinel in sentinels:
                until(lambda it=sentinel: len(it.sentinel_sentinels("main")) == 2)
                until(lambda it=sentinel: it.sentinel_slaves("main"))
            with Load(site) as load:
                load.flows()
                # As when a machine is lost: the primary, and the Sentinel that everyone asks first.
                lost = [it.info()["process_id"] for it in (redises.client(primary), sentinels[0])]
                for pid in lost:
                    os.kill(pid, fault)
                until(lambda: sentinels[1].sentinel_master("main")["port"] == replica)
                load.flows()
                if fault == signal.SIGSTOP:  # They wake, and take the old primary for the primary.
                    for pid in lost:
                        os.kill(pid, signal.SIGCONT)
                    until(lambda: sentinels[0].sentinel_master("main")["port"] == replica)
                    load.flows()
            assert_flower_sees_and_steers(site, flower)
            assert_still_there_and_discreet(services)


def test_a_unix_socket_serves_the_client_and_celery(tmp_path):
    with Redises(tmp_path, tls=False) as redises, TemporaryDirectory() as short:
        redises.server(f"unixsocket {short}/redis")
        url = f"unix://{short}/redis?password={quote(PASSWORD, safe='')}&db=2"
        assert Redis(url).client.client_info()["db"] == 2
        with celery_app(settings_with(url)).connection() as connection:
            assert connection.default_channel.client.client_info()["db"] == 2
            assert "hunter" not in str(connection.info() | {"password": ""})


def test_a_sentinel_that_refuses_is_reported_without_passwords(tmp_path):
    with Redises(tmp_path, tls=False) as redises:
        address = f"127.0.0.1:{redises.sentinel(redises.server())}/main"
        redis = Redis(f"redis+sentinel://{LOGIN}{address}?sentinel_password=hunter4")
        with pytest.raises(Unavailable) as refusal, redis.translating():
            redis.client.ping()
    assert str(refusal.value).startswith(f"Cannot use Redis at {address}: No master found")
    assert "invalid username-password" in str(refusal.value)
    assert not [part for part in ("hunter", "<redis") if part in str(refusal.value)]


@pytest.mark.parametrize(
    "rest",
    [
        ":hunter2@a:1,b:2",
        ":hunter2@a:1,/main",
        ":hunter2@a:1,b:port/main",
        ":hunter2@a:1/main/one",
        ":a/hunter2@a:1/main",
        ":a@hunter2@a:1/main",
    ],
)
def test_a_malformed_sentinel_url_is_refused_with_an_example(rest):
    with pytest.raises(InvalidInput, match="host2:26379/SERVICE") as refusal:
        settings_with(f"redis+sentinel://{rest}")
    assert "hunter2" not in str(refusal.value)


def test_sentinels_have_a_default_port_and_may_have_ipv6_addresses():
    app = celery_app(settings_with("redis+sentinel://[::1]:1,localhost/main"))
    assert app.conf.broker_write_url == "sentinel://:@[::1]:1/0;sentinel://:@localhost:26379/0"
