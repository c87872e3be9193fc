"""What the console refuses, whatever its pages offer."""

import re

import httpx2
import pytest

from runyard_web.console import create_console
from runyard_web.console.pages import (
    batches,
    groups,
    jobs,
    machines,
    overview,
    runs,
    schedules,
    submit,
)
from support.browser import serving

pytestmark = pytest.mark.walkthrough


@pytest.fixture
def web(yard):
    yard.groups.create("g")
    yard.access.create_user("ana")
    with serving(create_console(yard)) as url, httpx2.Client(base_url=url, trust_env=False) as web:
        yield web


def sign_in(web, yard, user="ana", **form):
    """Returns the headers that its pages send."""
    web.post("/sign-in", data={"token": yard.access.create_token(user), **form})
    return {"X-CSRF-Token": re.search(r'data-csrf="(\w+)"', web.get("/").text)[1]}


def test_groups_come_in_pages_and_what_needs_attention_is_from_all(web, site, yard, monkeypatch):
    monkeypatch.setattr(overview, "_GROUPS", 1)
    monkeypatch.setattr(groups, "PAGE", 1)
    yard.groups.create("h")
    site.submit(target="h")
    sign_in(web, yard, "system")
    for path in ("/", "/groups"):
        first, second = (web.get(path, params={"offset": n}).text for n in range(2))
        assert ">g</a>" in first and ">h</a>" not in first and ">Next<" in first
        assert ">h</a>" in second and ">g</a>" not in second and ">Next<" not in second
    assert "The queue of h is blocked" in web.get("/").text


def test_every_route_needs_a_session_and_every_action_its_token(web, site, yard):
    run = site.submit()
    routes = [
        (method, re.sub(r"{\w+(:path)?}", "g", route.path.replace("{id}", str(run.id))))
        for page in (batches, groups, jobs, machines, runs, schedules, submit)
        for route in page.router.routes
        for method in route.methods
    ]
    for method, path in routes:
        assert web.request(method, path).headers["Location"].startswith("/sign-in"), path

    earlier, own = sign_in(web, yard, "system"), sign_in(web, yard, "system")
    for path in (path for method, path in routes if method == "POST"):
        assert web.post(path).status_code == 403, path
    cancel = f"/runs/{run.id}/cancel"
    elsewhere = [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://elsewhere.invalid"}]
    for headers in [earlier, *(own | it for it in elsewhere)]:
        assert web.post(cancel, headers=headers).status_code == 403
    assert yard.runs.get(run).state == "queued"
    assert web.post(cancel, headers=own).status_code == 200


def test_another_site_cannot_sign_a_browser_in_or_lead_it_away(web, yard):
    token, elsewhere = yard.access.create_token("ana"), {"Sec-Fetch-Site": "cross-site"}
    assert web.post("/sign-in", data={"token": token}, headers=elsewhere).status_code == 403
    assert web.get("/sign-in", params={"link": token}, headers=elsewhere).status_code == 200
    assert not web.cookies
    assert web.get("/", headers={"Cookie": f"runyard_session={token}"}).is_redirect
    for away in ("//elsewhere.invalid", "/\\elsewhere.invalid", "/\t/x", "https://x.invalid"):
        assert web.post("/sign-in", data={"token": token, "next": away}).headers["Location"] == "/"
    proxied = web.post("/sign-in", data={"token": token}, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in proxied.headers["Set-Cookie"]


def test_a_restricted_user_neither_sees_nor_steers_the_rest(web, site, yard):
    site.puppet(flows=["payroll", "simulate"])
    hidden, job = site.submit("payroll", batch="payroll"), yard.jobs.enqueue("payroll")
    shared = site.submit()
    yard.access.share_flow("simulate", "ana")
    headers = sign_in(web, yard)
    for path in ("/", "/groups", "/groups/g", "/runs", "/batches", "/jobs", "/machines", "/submit"):
        page = web.get(path)
        assert page.status_code == 200, path
        assert not re.search("payroll|m1|Cancel run", page.text), path
    of_the_run = (f"/runs/{hidden.id}/{it}" for it in ("log", "again"))
    for path in (*of_the_run, f"/jobs/{job.id}", "/batches/payroll", "/settings/g"):
        assert web.get(path).status_code == 404, path
    for path, form, status in [
        (f"/runs/{hidden.id}/cancel", {}, 404),
        (f"/runs/{shared.id}/move", {}, 403),
        ("/submit", {"flow": "simulate", "where": "group:g", "run_as": "boss"}, 403),
        ("/jobs/delete", {"id": str(job.id)}, 404),
        ("/bulk-delete", {"table": "runs", "filter": "attempt eq 0"}, 403),
    ]:
        assert web.post(path, data=form, headers=headers).status_code == status, path


def test_bad_input_and_an_outage_are_answered_in_words(web, site, yard):
    run = site.submit()
    sign_in(web, yard, "system")
    web.cookies.set("runyard_zone", "../nowhere")
    for path in (
        *("/runs/x", "/nothing", "/runs?since=x", "/runs?state=x", "/runs?text=%00", "/groups/%00"),
        *("/runs?until=0001-01-01T00:00", "/jobs?offset=-1", "/jobs?filter=(", "/jobs?name=%00"),
        *("/diagnostics?name=x", "/batches/%00", "/machines?group=x"),
    ):
        page = web.get(path)
        assert page.status_code in (400, 404), path
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    site.forget_redis()
    for path in ("/", "/groups/g", f"/runs/{run.id}"):
        page = web.get(path)
        assert (page.status_code, "waiting to be rebuilt" in page.text) == (200, True), path


def test_the_submit_form_starts_with_a_group_that_offers_the_flow(web, site, yard):
    site.puppet(group="z")
    sign_in(web, yard, "system")
    assert 'value="group:z" selected' in (page := web.get("/submit").text)
    assert "No machine there" not in page
    assert "No machine there offers simulate" in web.get("/submit?target=g").text


def test_all_is_only_called_well_when_it_is_known_to_be(web, site, yard):
    yard.access.share_group("g", "ana")
    site.sql("INSERT INTO job_hold DEFAULT VALUES")
    sign_in(web, yard, "system")
    assert "All jobs are on hold" in web.get("/").text
    sign_in(web, yard)
    assert not re.search("on hold|Nothing needs attention", web.get("/").text)
