"""Installations that share their stores, and one that is upgraded while it works."""

import pytest

from deployment.later import migrate_as_a_later_release
from deployment.load import Load
from runyard.monitoring.celery_app import celery_app
from support.gate import Gate
from support.site import Site
from support.waiting import until

pytestmark = pytest.mark.deployment


def test_two_namespaces_share_the_stores_and_nothing_else(stack, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("site") for _ in range(2)]
    with Site(stack.urls, folders[0]) as one, Site(stack.urls, folders[1]) as other:
        agents = []
        for site in (one, other):
            site.job_worker()
            agents.append(site.agent("m1", "--slots=4"))
        with Load(other) as others_load:
            with Load(one) as load:
                load.flows()
                one.forget_redis()
                load.flows()
            control = celery_app(one.settings).control
            until(lambda: control.ping(["agent@m1"], timeout=0.5))
            control.shutdown()
            assert agents[0].wait() == 0
            others_load.flows()

        assert one.submit("echo", key="k").id != other.submit("echo", key="k").id
        assert [site.yard.machines.get("m1").online for site in (one, other)] == [False, True]


def test_an_upgrade_and_a_rolling_restart_of_everything_fail_no_run(own_stack, tmp_path):
    with Site(own_stack.urls, tmp_path) as site:
        starters = [
            lambda: site.agent("m1", "--slots=2", pool="processes"),
            lambda: site.agent("m2", "--slots=2"),
            *[lambda: site.job_worker().said("running")] * 2,
        ]
        services = [starters[0]()]
        gate = Gate(site)
        long_run = site.running(gate.submit())
        services += [start() for start in starters[1:]]

        with Load(site) as load:
            load.flows()
            migrate_as_a_later_release(site, only_adds=True)
            for service, start in zip(services, starters, strict=True):
                load.flows()
                service.signal()
                if service is services[0]:
                    service.said("Waiting for")
                    load.flows()
                    gate.open()
                assert service.wait() == 0
                start()
            for server in (own_stack.redis, own_stack.postgres):
                load.flows()
                server.stop()
                server.start()
            load.flows()

        assert (site.wait(long_run).state, gate.story) == ("succeeded", ["start 1", "end 1"])
        assert site.yard.runs.list(state="failed") == []
