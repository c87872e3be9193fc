"""Changes through the Web API, callbacks, and what the server refuses before it routes."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from runyard.errors import Changed
from runyard.slots.attempt import Result
from runyard_cli.embedded.stack import free_port
from support.site import Site
from support.waiting import PATIENCE, until
from support.web import CRM, Web, refused, succeeded

LATER = "2099-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def web(stack, tmp_path_factory):
    with Site(stack.urls, tmp_path_factory.mktemp("actions")) as site:
        # Nothing listens on this proxy, so a callback that went through it would fail.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
            patch.setenv("no_proxy", "")
            site.job_worker()
        web = Web(site)
        web.ana = web.new_user("ana")
        site.yard.access.share_flow("simulate", "ana")
        yield web


@pytest.fixture
def api(web):
    return web.admin


@pytest.fixture
def yard(web):
    return web.yard


@pytest.fixture
def group(web):
    """A new group with one machine and one connection, all of the same name."""
    name = f"g/{uuid4().hex[:6]}"
    web.machine = web.site.puppet(name, name)
    web.yard.access.create_connection(name, name, "robot")
    web.yard.access.share_connection(name, "ana")
    return name


def idle_job(yard, name="idle"):
    job = yard.jobs.enqueue(name)
    return job, f"asyncoperations({job.id})"


def start(api, group, **body):
    body = {"runMode": "unattended", "connectionName": group} | body
    [flow] = api.rows("workflows", filter="category eq 6 and name eq 'simulate'")
    return api.act(f"workflows({flow['workflowid']})", "RunDesktopFlow", **body)["flowsessionId"]


def test_only_healthz_answers_without_a_token(web, yard):
    revoked = web.acting_as("ana")
    yard.access.revoke_token(revoked.token)
    paths = ["", "WhoAmI", "$metadata", "docs", "openapi.json", "workflows", "no/such"]
    paths += [f"{web.origin}/{it}" for it in ("api/docs", "api/data/v9.2", "metrics")]
    for stranger in (web.holding(None), web.holding("made-up"), revoked):
        assert stranger.read(f"{web.origin}/healthz") == {"status": "ok"}
        for path in paths:
            refused(stranger.get(path), 401)
        refused(stranger.post("SubmitRun", content="{"), 401)
    refused(web.admin.get(f"{web.origin}/api/data/v8.0/WhoAmI"), 404)
    refused(web.admin.get("WhoAmI", headers={"MSCRMCallerID": str(uuid4())}), 501)


def test_a_browser_opens_the_page_of_operations_with_the_token_as_its_password(web):
    browser, password = web.holding(None), ("", web.ana.token)
    assert browser.get("docs").headers["WWW-Authenticate"].startswith("Basic")
    page = browser.get("docs", auth=password).text
    assert "<script" not in page and 'href="http' not in page
    described = succeeded(browser.get("openapi.json", auth=password))
    assert described["servers"] == [{"url": web.root.rstrip("/")}]
    assert all(path[1:].replace("'", "&#39;") in page for path in described["paths"])
    refused(browser.get("workflows", auth=password), 401)
    refused(browser.get("workflows(name='x')/docs", auth=password), 401)


def test_input_past_the_limits_is_refused_before_it_ends(web):
    def status_after(start):
        with socket.create_connection(("127.0.0.1", web.port), PATIENCE) as connection:
            connection.sendall(start.encode())
            return int(connection.recv(4096).split()[1])

    post = "POST /api/data/v9.2/SubmitRun HTTP/1.1\r\nHost: here\r\n"
    known = f"{post}Authorization: Bearer {web.admin.token}\r\n"
    assert status_after("GET /?" + "a" * 32_768) == 414
    assert status_after(f"{post}Cookie: {'a' * 98_304}") == 431
    assert status_after(f"{post}Content-Length: 100\r\n\r\n") == 401
    assert status_after(f"{known}Content-Length: 999999999\r\n\r\n") == 413
    assert (
        status_after(f"{known}Transfer-Encoding: chunked\r\n\r\nfffffff\r\n{' ' * (2**24 + 1)}")
        == 413
    )
    assert "32 KiB" in refused(web.admin.ask("workflows", filter="a" * 32_768), 414)
    assert web.admin.rows("workflows", filter=f"name eq '{'a' * 32_700}'") == []


def test_the_three_columns_steer_a_job(api, yard):
    job, path = idle_job(yard)
    representation = {"Prefer": "return=representation"}
    refused(api.patch(f"{path}?$select=x", json={"statecode": 3}, headers=representation))
    row = succeeded(
        api.patch(
            f"{path}?$select=statuscode", json={"postponeuntil": LATER}, headers=representation
        )
    )
    assert row["statuscode"] == 10 and api.read(path)["postponeuntil"] == LATER
    succeeded(api.delete(f"{path}/postponeuntil"))
    assert yard.jobs.get(job).postpone_until is None
    succeeded(api.put(f"{path}/statecode", json={"value": 0}))
    assert api.patch(path, json={"statecode": 3, "statuscode": 32}).status_code == 204
    assert yard.jobs.get(job).status_code == 32

    response = api.patch(path, json={"statecode": 0})
    assert "It allows: delete" in refused(response) and "0x80044162" in response.text
    for body in ({"data": "{}"}, {"if_modified_on": LATER}, {"asyncoperationid": "1"}, {}, []):
        refused(api.patch(path, json=body))
    succeeded(api.delete(path))
    refused(api.patch(path, json={"statecode": 3}), 404)
    refused(api.delete(path, headers={"If-Match": "*"}), 404)


def test_a_stale_tag_changes_nothing(api, yard):
    job, path = idle_job(yard)
    stale = {"If-Match": api.read(path)["@odata.etag"]}
    succeeded(api.patch(path, json={"postponeuntil": LATER}, headers=stale))
    for headers in (stale, {"If-Match": "nonsense"}, {"If-None-Match": "*"}):
        refused(api.patch(path, json={"statecode": 3}, headers=headers), 412)
        refused(api.delete(path, headers=headers), 412)
    assert yard.jobs.get(job).status_code == 10
    succeeded(api.delete(path, headers={"If-Match": api.read(path)["@odata.etag"]}))


def test_update_multiple_is_all_or_none(api, yard):
    jobs = [idle_job(yard)[0] for _ in range(2)]
    targets = [{"asyncoperationid": str(job.id), "statecode": 3} for job in jobs]
    for last, status in ((str(uuid4()), 404), (str(jobs[0].id), 400), (None, 400)):
        body = {"Targets": [*targets, {"asyncoperationid": last, "statecode": 3}]}
        refused(api.post(f"asyncoperations/{CRM}.UpdateMultiple", json=body), status)
    assert [yard.jobs.get(job).status_code for job in jobs] == [0, 0]
    api.act("asyncoperations", "UpdateMultiple", Targets=targets)
    assert [yard.jobs.get(job).status_code for job in jobs] == [32, 32]


def condition(attribute, operator, *values):
    typed = [{"Type": "System.String", "Value": value} for value in values]
    return {"AttributeName": attribute, "Operator": operator, "Values": typed}


def test_bulk_delete(web, api, yard):
    kept, *doomed = (
        yard.jobs.cancel(idle_job(yard, name)[0]) for name in ("it's on", "it's", "other")
    )
    either = {
        "FilterOperator": "Or",
        "Conditions": [condition("name", "Like", "it'_"), condition("name", 0, "other")],
    }
    criteria = {"Conditions": [condition("statuscode", "Equal", "32")], "Filters": [either]}
    query = {"EntityName": "asyncoperation", "Criteria": criteria}
    purge = web.site.wait_job(api.act("BulkDelete", JobName="tidy", QuerySet=[query])["JobId"])
    assert (purge.name, purge.output) == ("tidy", {"deleted": 2})
    assert yard.jobs.get(kept)
    for job in doomed:
        refused(api.get(f"asyncoperations({job.id})"), 404)

    old = {"Conditions": [condition("completedon", "OlderThanXDays", "7")]}
    daily = {"RecurrencePattern": "FREQ=DAILY;INTERVAL=1;", "StartDateTime": LATER}
    job_id = api.act(
        "BulkDelete", QuerySet=[{"EntityName": "flowsession", "Criteria": old}], **daily
    )["JobId"]
    assert api.read(f"asyncoperations({job_id})")["postponeuntil"] == LATER
    assert api.read(f"asyncoperations({job_id})/data/$value") == {
        "filter": "OlderThanXDays(PropertyName='completedon',PropertyValue='7')",
        "table": "runs",
    }


JOBS = {"EntityName": "asyncoperation"}
ANY_RUN = {"flow": "simulate", "target": "g"}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("asyncoperations", {"name": "mine"}, 400, "cannot be inserted"),
        (f"asyncoperations/{CRM}.CreateMultiple", {}, 400, "cannot be inserted"),
        ("$batch", {}, 501, "not supported"),
        ("accounts", {}, 404, "'accounts'"),
        (f"flowsessions({uuid4()})/{CRM}.Fly", {}, 404, "Fly"),
        (f"flowsessions(7)/{CRM}.MoveToTop", {}, 400, "is a GUID"),
        (f"flowsessions({uuid4()})/{CRM}.MoveToTop", {"by": 2}, 400, "by: is not expected"),
        ("SubmitRun?$top=1", ANY_RUN, 400, "None applies"),
        ("SubmitRun", ANY_RUN | {"priority": "asap"}, 400, "priority:"),
        ("SubmitRun", ANY_RUN | {"key": "\0"}, 400, "NUL"),
        ("SubmitRun", ANY_RUN | {"inputs": {"\ud800": 1}}, 400, "surrogate"),
        ("StartJob", {"name": "a", "postponeUntil": "2030-01-01T00:00:00"}, 400, "timezone"),
        ("StartJob", {"name": "a", "postponeUntil": "20270105"}, 400, "a time like"),
        ("BulkDelete", {"QuerySet": [JOBS], "StartDateTime": 20270105}, 400, "a time like"),
        ("BulkDelete", {"QuerySet": [JOBS], "SendEmailNotification": True}, 501, "not supported"),
        ("BulkDelete", {"QuerySet": [JOBS | {"TopCount": 5}]}, 400, "TopCount"),
        ("BulkDelete", {"QuerySet": [JOBS | {"LinkEntities": [{}]}]}, 400, "LinkEntities"),
        ("BulkDelete", {"QuerySet": [JOBS, {"EntityName": "flowsession"}]}, 400, "all on one"),
        (
            "BulkDelete",
            {"QuerySet": [JOBS | {"Criteria": {"Conditions": [condition("name", "Equal")]}}]},
            400,
            "takes 1 value",
        ),
    ],
    ids=lambda it: it.split("(")[0] if isinstance(it, str) else "",
)
def test_refusals(api, path, body, status, words):
    headers = {"Content-Type": "application/json"}
    assert words in refused(api.post(path, content=json.dumps(body), headers=headers), status)


def test_a_desktop_flow_is_started_polled_and_read(web, yard, group):
    ana = web.ana
    run_id = start(ana, group, runPriority="high", timeout=60, inputs='{"seconds": 1}')
    run, path = yard.runs.get(run_id), f"flowsessions({run_id})"
    assert (run.owner, run.target, run.run_as, run.priority, run.timeout) == (
        "ana",
        group,
        "robot",
        "high",
        60,
    )
    assert ana.read(f"{path}/inputs/$value") == {"seconds": 1}
    assert (ana.read(path)["statuscode"], ana.read(f"{path}/outputs/$value")) == (3, None)
    web.machine.turn()
    web.machine.finish(run, Result("succeeded", b'{"total": 7}'))
    assert (ana.read(path)["statuscode"], ana.read(f"{path}/outputs/$value")) == (4, {"total": 7})
    events = ana.read(f"{path}/{CRM}.RetrieveHistory()")["events"]
    assert [it["event"] for it in events] == ["queued", "assigned", "ended"]
    assert ana.get(f"{path}/log/$value").text == ""
    refused(ana.get(f"{path}/attachments/none.txt/$value"), 404)
    assert ana.read("workflows(name='simulate')/inputs/$value")["schema"]["type"] == "object"

    second = f"flowsessions({start(ana, group)})"
    assert ana.post(f"{second}/{CRM}.CancelDesktopFlowRun").status_code == 204
    assert ana.read(second)["statuscode"] == 7
    again = ana.act(second, "RetryRun")["flowsessionId"]
    assert ana.read(f"flowsessions({again})")["retryof"] in second


def test_a_queue_is_viewed_and_steered(api, yard, group):
    its_group, its_machine = (f"flowmachine{it}s(name='{group}')" for it in ("group", ""))
    api.act(its_machine, "SetMaintenance", on=True, reason="Patching")
    assert api.read(its_machine)["maintenancereason"] == "Patching"
    row = {"flow": "simulate", "target": group, "batch": group}
    a, b = api.act("SubmitRuns", runs=[row, row])["flowsessionIds"]
    c = api.act("SubmitRun", **row, key=group)["flowsessionId"]
    assert api.act("SubmitRun", **row, key=group)["flowsessionId"] == c

    def queue(**options):
        return [
            it["flowsessionid"]
            for it in api.read(f"{its_group}/{CRM}.RetrieveQueue", **options)["runs"]
        ]

    api.act(f"flowsessions({b})", "SetPriority", priority="high")
    api.act(f"flowsessions({c})", "MoveToTop")
    assert queue() == [c, b, a]
    api.act(f"flowsessions({c})", "UndoMoveToTop")
    assert queue(skip=1, top=1) == [a]
    why = api.read(f"flowsessions({a})/{CRM}.ExplainRun")
    assert (why["position"], why["machines"]) == (
        2,
        [{"machine": group, "obstacle": "maintenance"}],
    )

    api.act(its_group, "SetMaintenance", on=True)
    api.act(its_group, "ConfigureGroup", extended=True)
    api.act(its_group, "ConfigureGroup", queueTimeout=3600)
    api.act(its_group, "SetLimit", name="logins", atMost=1, flows=["simulate"])
    now = api.read(its_group)
    assert (now["statecode"], now["preferredqueuingtype"], now["queuetimeout"]) == (2, 1, 3600)
    assert now["limits"]["logins"]["at_most"] == 1
    api.act(its_machine, "SignIn", user="ana")
    assert yard.machines.get(group).signed_in == ("ana",)
    api.act(its_machine, "SignOut", user="ana")
    assert api.read(its_machine)["signedin"] == []

    api.act("CancelBatch", name=group)
    assert api.read(f"RetrieveBatch(name='{group}')")["canceled"] == 3
    assert len(api.act("RetryBatch", name=group, includeCanceled=True)["flowsessionIds"]) == 3


def test_a_shared_job_is_started_and_read(web, yard):
    refused(web.ana.post("StartJob", json={"name": "echo"}), 403)
    yard.access.share_flow("echo", "ana")
    job_id = web.ana.act("StartJob", name="echo", data={"word": "four"}, dependencyToken="t")[
        "JobId"
    ]
    path = f"asyncoperations({web.site.wait_job(job_id).id})"
    assert web.ana.read(f"{path}/output/$value") == {"word": 4}
    assert until(lambda: web.ana.get(f"{path}/log/$value").text) == "echoing\n"
    assert web.ana.read(f"{path}/{CRM}.ExplainJob")["reason"] == "not_waiting"


def test_the_parent_is_viewed_and_canceled(api, yard, group):
    for action in ("CancelParent", "CancelWithChildren"):
        parent, its_path = idle_job(yard)
        run = yard.inside(parent_id=parent.id).runs.submit("simulate", target=group)
        path = f"flowsessions({run.id})"
        assert api.read(f"{path}/parent")["asyncoperationid"] == str(parent.id)
        api.act(path if action == "CancelParent" else its_path, action)
        assert (yard.jobs.get(parent).status_code, yard.runs.get(run).state) == (32, "canceled")


@pytest.fixture
def receiver(yard):
    """A server on loopback that answers with its `statuses` in turn, and then with 200."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.received.append((self.path, self.headers, body))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/done?sig=secret"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yard.access.allow_callback_host("127.0.0.1")
        yield server
        server.shutdown()


def callback_of(yard, run_id):
    [job] = yard.jobs.list(f"regardingobjectid eq {run_id} and operationtype eq 75")
    return job


def test_a_callback_waits_for_the_run_and_is_retried(web, yard, group, receiver):
    receiver.statuses = [503]
    run_id = start(web.ana, group, callbackUrl=receiver.url)
    job = callback_of(yard, run_id)
    assert (job.status_code, job.is_waiting_for_event) == (10, True)
    yard.jobs.resume(job)
    assert web.site.job_in(10, job).is_waiting_for_event and not receiver.received

    until(web.machine.turn)
    web.machine.finish(run_id)
    ended = web.site.wait_job(job)
    assert (ended.status_code, ended.retry_count, len(receiver.received)) == (30, 1, 2)
    path, headers, body = receiver.received[-1]
    row = web.ana.read(f"flowsessions({run_id})")
    assert (path, headers["x-ms-run-id"]) == ("/done?sig=secret", run_id)
    assert headers["x-ms-workflow-id"] == row["_regardingobjectid_value"]
    names = ("flowsessionid", "statecode", "statuscode", "startedon", "completedon")
    assert json.loads(body) == {name: row[name] for name in names}


def test_a_callback_follows_no_redirect_and_is_sent_once_for_a_key(web, api, yard, group, receiver):
    receiver.statuses = [302]
    body = {"flow": "simulate", "target": group, "key": group, "callbackUrl": receiver.url}
    [run_id] = {api.act("SubmitRun", **body)["flowsessionId"] for _ in range(2)}
    yard.runs.cancel(run_id)
    ended = web.site.wait_job(callback_of(yard, run_id))
    assert ended.friendly_message == "NotDelivered: 127.0.0.1 answered 302."
    assert len(receiver.received) == 1


def test_a_callback_goes_only_to_a_host_that_is_still_allowed(web, api, yard, group, receiver):
    def refusal(url):
        body = {"flow": "simulate", "target": group, "callbackUrl": url}
        return refused(api.post("SubmitRun", json=body))

    here = receiver.url.removeprefix("http://")
    for url in (f"ftp://{here}", f"http://me@{here}", f"http://{here}\n", "http://127.0.0.1:99999"):
        assert "must be an http or https URL" in refusal(url)
    run_id = start(web.ana, group, callbackUrl=receiver.url)
    yard.access.disallow_callback_host("127.0.0.1")
    assert "has not allowed" in refusal(receiver.url)
    assert len(yard.runs.list(target=group)) == 1

    yard.runs.cancel(run_id)
    assert "has not allowed" in web.site.wait_job(callback_of(yard, run_id)).friendly_message
    assert receiver.received == []


def test_limits_and_a_quarantines_cause_are_for_those_who_see_the_whole_queue(web, yard, group):
    yard.groups.set_limit(group, "cap", 1, ["simulate"])
    yard.machines.set_maintenance(group, True, "Quarantined after 5 failures, lastly spy: caught")
    path = f"flowmachines(name='{group}')"
    row = web.ana.read(path, expand="flowmachinegroupid")
    assert (row["maintenancereason"], row["flowmachinegroupid"]["limits"]) == (
        "Quarantined after 5 failures.",
        {},
    )
    assert web.ana.rows("flowmachines", filter="contains(maintenancereason,'spy')") == []
    yard.access.share_group(group, "ana", "co-owner")
    row = web.ana.read(path, expand="flowmachinegroupid")
    assert "spy" in row["maintenancereason"] and "cap" in row["flowmachinegroupid"]["limits"]


def test_a_tag_in_the_body_is_a_condition_too(api, yard):
    (first, path), (second, other) = idle_job(yard), idle_job(yard)
    stale = {"@odata.etag": api.read(other)["@odata.etag"]}
    yard.jobs.update(second, postpone_until=LATER)

    def cancel(*tags):
        rows = [{"asyncoperationid": str(it.id), "statecode": 3} for it in (first, second)]
        targets = [row | tag for row, tag in zip(rows, tags, strict=True)]
        return api.post(f"asyncoperations/{CRM}.UpdateMultiple", json={"Targets": targets})

    refused(cancel({}, stale), 412)
    refused(cancel({}, {"@odata.etag": 7}))
    refused(api.patch(other, json={"statecode": 3} | stale), 412)
    with pytest.raises(Changed):
        yard.jobs.update_many(
            {second.id: {"state_code": 3}}, if_modified_on={second.id: second.modified_on}
        )
    assert [yard.jobs.get(it).status_code for it in (first, second)] == [0, 10]
    succeeded(cancel(*({"@odata.etag": api.read(it)["@odata.etag"]} for it in (path, other))))


def test_an_action_refuses_a_condition(api, yard, group):
    run = yard.runs.submit("simulate", target=group)
    path = f"flowsessions({run.id})"
    cancel, tag = f"{path}/{CRM}.CancelDesktopFlowRun", api.read(path)["@odata.etag"]
    for header in ("If-Match", "If-None-Match"):
        assert header in refused(api.post(cancel, headers={header: tag}))
    refused(api.post(cancel, json={"@odata.etag": tag}))
    refused(api.get(path, headers={"If-Match": tag}))
    assert yard.runs.get(run).state == "queued"
    succeeded(api.post(cancel, headers={"If-Match": "*", "If-None-Match": "null"}))


def test_a_queue_shows_the_visible_runs_of_a_hidden_group(web, yard):
    def queue(api, name):
        return api.get(f"flowmachinegroups(name='{name}')/{CRM}.RetrieveQueue")

    yard.groups.create("hidden")
    shared, _ = (yard.runs.submit(it, target="hidden", check=False) for it in ("simulate", "spy"))
    assert [it["flowsessionid"] for it in succeeded(queue(web.ana, "hidden"))["runs"]] == [
        str(shared.id)
    ]
    assert succeeded(queue(web.ana, "nowhere"))["runs"] == []
    refused(queue(web.admin, "nowhere"), 404)
