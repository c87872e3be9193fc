"""Queues, runs and machines in a browser, as an admin and as a restricted user."""

from datetime import date
from enum import Enum

import pytest
from playwright.sync_api import expect

from runyard.fleet import membership
from runyard.flows.function import FunctionFlow
from runyard.slots.attempt import Result, failure
from runyard.stores import attachments
from runyard.worklists.advice import ARGUMENTS
from runyard_cli.commands.submit import FLAGS
from runyard_web.console.pages.submit import FIELDS
from support.browser import everyone

pytestmark = pytest.mark.walkthrough

pytest_plugins = ["support.browser"]

HOSTILE = "<img src=x onerror=alert(1)>\"'/?&`<b>`"


class Speed(Enum):
    SLOW = 1
    FAST = 2


def pay(ctx, invoice: str, due: date, speed: Speed, lines: list[int], copy: bool = False): ...


def row(run):
    return f"#run-{run.id}"


def order(console):
    return [it.get_attribute("id")[4:] for it in console("#queue tbody tr").all()]


@pytest.fixture
def machine(site, console):
    puppet = site.puppet(flows=("simulate", "other"))
    schemas = {"simulate": FunctionFlow(pay, "pay", None, 0, ()).inputs_schema(), "other": {}}
    membership.declare_schemas(site.stores, membership.Registration([], "g", schemas=schemas))
    return puppet


def test_signing_in_by_link_and_by_token_and_out(console, yard):
    link = f"/sign-in?link={yard.access.create_sign_in_link('root')}"
    console.open(link)
    console.shows("No machines yet.")
    [cookie] = [it for it in console.page.context.cookies() if it["name"] == "runyard_session"]
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    console.press("Account", "header.top")
    console.press("Dark theme", "#account")
    console.press("Sign out", "#account")
    console.arrives("**/sign-in")
    expect(console("html")).to_have_attribute("data-theme", "dark")
    console.open(link)
    console.shows("works only once")

    console.open("/jobs?name=x")
    console.fill(token=(token := yard.access.create_token("ana")))
    console.page.keyboard.press("Enter")
    console.shows("No job matches")
    yard.access.revoke_token(token)
    console.shows("Sign in")  # The page finds out by itself.


@everyone
def test_steering_a_queue(console, site, yard, machine, user):
    mine = yard.acting_as(user)
    parent = mine.jobs.enqueue("work")
    running, a, b = (mine.runs.submit("simulate", target="g") for _ in range(3))
    child = mine.inside(parent_id=parent.id).runs.submit("simulate", target="g")
    machine.turn()
    console.sign_in(user, "/groups/g")
    expect(console("#queue .badge")).to_have_text(["Running", "Next to run", "Queued", "Queued"])

    console.press("Change priority to High", console.menu(row(b)), says="high priority")
    assert order(console) == [str(it.id) for it in (running, b, a, child)]
    if user == "ana":
        assert console.offered(row(a)) == ["Change priority to High", "Cancel run"]
        yard.access.share_group("g", "ana", "co-owner")
        console.refresh()
    console.press("Move to top", console.menu(row(a)), says="to the top")
    assert order(console)[1] == str(a.id)
    console.press("Undo move to top", console.menu(row(a)), says="its own place")
    assert order(console)[1] == str(b.id)

    assert console.offered(row(running)) == ["Cancel run"]
    console.press("Cancel run", console.menu(row(running)), "Cancel this run", says="to stop")
    console.shows("Stopping", row(running))
    console.press("Cancel run", console.menu(row(a)), "Cancel this run", says="Canceled")
    console.press("Cancel parent flow run", console.menu(row(child)), "under it", says="Canceled")
    assert order(console) == [str(running.id), str(b.id)]
    console.open(f"/runs/{child.id}")
    console.page.get_by_text("View parent flow run").click()
    console.arrives(f"**/jobs/{parent.id}")
    console.shows("Canceled", "h1")


@everyone
def test_settings_limits_and_maintenance(console, yard, machine, user):
    console.sign_in(user, "/settings/g")
    if user == "ana":
        expect(console("main button")).to_have_count(0)
        yard.access.share_group("g", "ana", "co-owner")
        console.refresh()
    console.fill(extended="True", queue_timeout="90", quarantine_after="")
    console.page.keyboard.press("Enter")
    console.shows("Saved", "#notices")
    console.fill(name="SAP", at_most="2", flows="simulat")
    console.press("Set limit", says="Did you mean 'simulate'?")
    console.fill(flows="simulate")
    console.press("Set limit", says="Set the limit")
    console.press("Start maintenance", confirm="Nothing will start", says="is in maintenance")
    group = yard.groups.get("g")
    assert (group.extended, group.queue_timeout, group.quarantine_after) == (True, 90, None)
    assert (group.limits["SAP"].at_most, group.maintenance) == (2, True)
    expect(console("[name=extended]")).to_have_value("True")
    expect(console("[name=quarantine_after]")).to_have_value("")
    console.press("Lift", confirm="Lift the limit", says="Lifted")
    console.press("End maintenance", says="out of maintenance")

    console.open("/machines/m1")
    console.press("Maintenance…")
    console.fill(reason="Patching")
    console.press("Start maintenance", says="is in maintenance")
    console.shows("Patching", "#reason")
    console.press("End maintenance", says="out of maintenance")
    assert yard.machines.get("m1").ready
    assert console("#sign-in").count() == (user == "root")


def test_the_overview_leads_to_what_needs_attention(console, site, yard, machine):
    console.sign_in("root", "/machines/m1")
    console.fill(user="Bob")
    console.press("Sign in", says="Signed Bob in")
    waiting = site.submit()
    site.sql("UPDATE installation SET watched_on = now() - interval '1 hour'")
    console.open("/")
    console.shows("No scheduler is running", "#attention")
    console.shows("bob", ".slot.idle")
    console.page.get_by_text("The queue of g is blocked").click()
    console(f"{row(waiting)} a.strong").click()
    console.shows("m1It has no free slot", "#why")

    membership.retire(site.stores, machine.lease.worker_id, "Lost.")
    console.open("/")
    console.page.get_by_text("m1 is offline").click()
    console.arrives("**/machines/m1")
    console.press("Sign bob out", says="Signed bob out")
    console.press("Remove", confirm="Forget m1?")
    console.arrives("**/machines")
    assert yard.machines.list() == []


@everyone
def test_submitting_a_run_and_running_it_again(console, site, yard, machine, user):
    yard.access.create_connection("sap", "g", "robot")
    yard.access.create_connection("vault", "g", "boss")
    yard.access.share_connection("sap", "ana")
    console.sign_in(user, "/submit")
    assert console("[name=where] option").count() == (3 if user == "root" else 2)
    assert console("[name=flow] option").count() == (2 if user == "root" else 1)
    console.fill(flow="simulate", invoice="007", where="connection:sap", priority="high")
    expect(console("#run-as")).to_have_count(0)
    console.fill(due="2027-01-31", speed="2", lines="[1,")
    console.press("Submit", says="lines: is not JSON")
    console.fill(lines="[1, 2]")
    console.press("Submit")
    first = yard.runs.get(console.arrives("**/runs/*"))
    inputs = {"invoice": "007", "due": "2027-01-31", "speed": 2, "lines": [1, 2]}
    assert (first.inputs, first.run_as, first.priority) == (inputs, "robot", "high")

    def again(run, result, confirm):
        machine.turn()
        machine.finish(run, result)
        console.refresh()
        with console.page.expect_navigation():
            console.press("Run again", confirm=confirm)
        return yard.runs.get(console.arrives("**/runs/*"))

    second = again(first, failure("Broken."), "the same inputs")
    third = again(second, failure("Late.", code="RunTimeout"), "The outcome is unknown")
    fourth = again(third, Result("succeeded"), "This run succeeded")
    assert [it.retry_of for it in (second, third, fourth)] == [first.id, second.id, None]
    assert (fourth.inputs, fourth.run_as, fourth.owner) == (inputs, "robot", user)

    console.open("/runs")
    console.page.keyboard.press("/")
    console.page.keyboard.type("broken\n")
    expect(console("tbody tr")).to_have_count(1)
    assert console.offered(row(first)) == []


@everyone
def test_a_work_list_from_its_dry_run_to_the_retry_of_its_failures(console, yard, machine, user):
    def check(rows):
        content = f"invoice,due,speed,lines\n{rows}".encode()
        console("#file").set_input_files({"name": "may.csv", "mimeType": "", "buffer": content})
        console.press("Check the list")

    console.sign_in(user, "/upload?flow=simulate")
    check("001,soon,1,[]\n")
    console.shows("row 2, due", "#verdict")
    check("".join(f"00{n},2027-05-01,1,[]\n" for n in range(3)))
    console.shows("002", "#verdict")
    assert yard.runs.list() == []
    console.press("Submit 3 runs")
    name = console.arrives("**/batches/may-*")

    [first] = machine.turn()
    [second] = machine.finish(first, failure("Broken."))
    machine.finish(second, failure("Late.", code="RunTimeout"))
    console.refresh()
    console.shows("2 of 3 runs ended")
    console.press("Retry failures…")
    console.press("Retry", says="Retried 1 run. Those left")
    console.press("Retry failures…")
    console("[name=include_unknown]").check()
    console.press("Retry", says="Retried 1 run.")
    console.press("Cancel batch", confirm="unfinished runs", says="Canceled")
    batch = yard.batches.get(name)
    assert (batch.retried, batch.canceled) == (2, 2)
    console.open("/batches")
    console.shows(name)


def test_updates_leave_a_menu_a_selection_and_typing_alone(console, site, yard):
    a, b = site.submit(), site.submit()
    console.sign_in("root", "/groups/g")
    console(f"{row(b)} .dots").press("Enter")
    console.page.keyboard.press("ArrowDown")
    yard.runs.move_to_top(b)
    console.shows("Next to run", row(b))  # By the page's own timer.
    expect(console(":popover-open :focus")).to_have_text("Change priority to High")
    yard.runs.cancel(b)
    console.refresh()
    console.page.keyboard.press("Enter")
    console.shows("Only a queued run", "#notices")
    console.page.keyboard.press("Escape")
    console.refresh()
    assert order(console) == [str(a.id)]

    job = yard.jobs.enqueue("work")
    console.open("/jobs")
    console(f"#tick-{job.id}").check()
    console.fill(token="kept", statuscode="31")
    console("[name=name]").press_sequentially("ac")
    console.page.keyboard.press("ArrowLeft")
    yard.jobs.enqueue_many([{"name": "newer"}] * 60)
    console.refresh()
    console.page.keyboard.type("b")
    for name, value in {"name": "abc", "token": "kept", "statuscode": "31"}.items():
        expect(console(f"[name={name}]")).to_have_value(value)
    console.press("Cancel jobs", "#selection", "selected jobs", says="Canceled 1 job.")
    assert yard.jobs.get(job).status_code == 32


def test_a_live_log_and_files_with_hostile_text_everywhere(console, site, yard):
    machine = site.puppet(HOSTILE, HOSTILE, flows=[HOSTILE], labels=[HOSTILE])
    names = dict.fromkeys(("target", "run_as", "batch", "key"), HOSTILE)
    run = yard.runs.submit(HOSTILE, {HOSTILE: HOSTILE}, **names)
    job = yard.jobs.enqueue(HOSTILE, {HOSTILE: HOSTILE}, dependency_token=HOSTILE)
    yard.schedules.set(HOSTILE, "FREQ=YEARLY", job=HOSTILE)
    machine.turn()
    console.sign_in("root", f"/runs/{run.id}")
    site.sql(f"INSERT INTO log VALUES ('{run.id}', 1, 0, '<img src=x>')")
    site.sql("""UPDATE run SET progress = '{"message": "<img>", "done": 1, "total": 4}'""")
    attachments.save(site.stores.postgres, run.id, 1, "a/é.html", b"<script>alert(1)</script>")
    console.refresh()
    console.shows("<img src=x>", "#log")
    console.shows("1 of 4", "#progress")
    with console.page.expect_download() as download:
        console("#attachments a").click()
    assert download.value.path().read_bytes() == b"<script>alert(1)</script>"

    console(".log pre").select_text()
    site.sql(f"INSERT INTO log VALUES ('{run.id}', 1, 11, ' more')")
    machine.finish(run, failure(HOSTILE))
    console.refresh()
    assert console.page.evaluate("getSelection().toString()") == "<img src=x>"

    links = [it.get_attribute("href") for it in console("dd a").all()]
    lists = ["/", "/runs", "/jobs", "/schedules", "/submit", "/batches", "/machines", "/groups"]
    for path in [*lists, f"/runs/{run.id}", f"/runs/{run.id}/again", f"/jobs/{job.id}", *links]:
        html = console.page.request.get(console.url + path).text()
        assert "&lt;img src=x" in html and "<img src=x" not in html, path
    console.open(links[0])
    console.press("Start maintenance", confirm=HOSTILE, says="is in maintenance")
    assert yard.groups.get(HOSTILE).maintenance
    expect(console(":is(main, dialog, #notices) img")).to_have_count(0)


def test_a_refused_list_names_the_options_that_settle_it(console, yard, machine):
    assert FIELDS.keys() == FLAGS.keys() == ARGUMENTS.keys()
    console.sign_in("ana", "/upload")
    content = b"Invoise,due,speed\n1,01/02/2027,1"
    console("#file").set_input_files({"name": "may.csv", "mimeType": "", "buffer": content})
    console.press("Check the list")
    console.shows("“Inputs for every row”", "#verdict")
    console.shows("“Columns to rename: Invoise = invoice”", "#verdict")
    console("#more summary").click()
    console.fill(columns="Invoise = invoice", inputs='{"lines": [7]}')
    console.press("Check the list")
    console.shows("2027-02-01 with the option “Dates: dmy”", "#verdict")
    console.fill(dates="dmy")
    console.press("Check the list")
    console.shows("1 run to submit", "#verdict")


@everyone
def test_running_again_with_other_inputs_keeps_the_rest(console, yard, machine, user):
    given = {"invoice": "two\nlines", "due": "31.1.", "speed": 2, "lines": [2**53 + 1]}
    first = yard.acting_as(user).runs.submit("simulate", given, target="g", key="k")
    machine.turn()
    machine.finish(first, failure("Late.", code="RunTimeout"))
    console.sign_in(user, f"/runs/{first.id}")
    console.page.get_by_text("Run with other inputs").click()
    expect(console('[name="input.due"]')).to_have_value("31.1.")
    console.shows("The outcome is unknown")
    console("[name=include_unknown]").check()
    console.press("Run again")  # Nothing was changed, so nothing is checked.
    run = yard.runs.get(console.arrives("**/runs/*"))
    assert (run.inputs, run.key) == (given, "k")

    for result, due in [(failure("No."), "2027-01-31"), (Result("succeeded"), "2027-02-01")]:
        machine.turn()
        machine.finish(run, result)
        console.open(f"/runs/{run.id}/again")
        console.fill(due=due, copy="Yes")
        console.press("Run again")
        run = yard.runs.get(console.arrives("**/runs/*"))
        assert run.inputs == given | {"due": due, "copy": True}
    yard.runs.cancel(run)
    console.open(f"/runs/{run.id}/again")
    console.fill(copy="")
    console.press("Run again", says="copy: had a value")
