"""System jobs and schedules in a browser, as an admin and as a restricted user."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from runyard.slots.attempt import Result
from support.browser import everyone

pytestmark = pytest.mark.walkthrough

pytest_plugins = ["support.browser"]

# The browser is in Tokyo.
TYPED, MEANT = "2099-01-01T09:00", datetime(2099, 1, 1, tzinfo=UTC)


def row(job):
    return f"#job-{job.id}"


@everyone
def test_each_action_on_one_job(console, site, yard, user):
    mine = yard.acting_as(user).jobs
    working, ready, last = (mine.enqueue("work", dependency_token="t") for _ in range(3))
    site.job_puppet()
    console.sign_in(user, "/jobs")
    assert console.offered(row(ready)) == ["Postpone", "Cancel job", "Delete"]
    console.press("Pause", console.menu(row(working)), says="Paused 1 job.")
    console.shows("Pausing", row(working))
    menu = console.menu(row(ready))
    console.fill(until=TYPED)
    console.press("Postpone", menu, says="Postponed")
    assert mine.get(ready).postpone_until == MEANT
    console.press("Resume", console.menu(row(ready)), says="Resumed")
    console.press("Cancel job", console.menu(row(ready)), "Cancel work?", says="Canceled")
    assert console.offered(row(ready)) == ["Delete"]

    console(f"{row(last)} a.strong").click()
    console.arrives(f"**/jobs/{last.id}")
    console.shows("An earlier job holds its token", "#why")
    expect(console("#chain .badge")).to_have_text(["Pausing", "Waiting For Resources"])
    console.press("Delete", confirm="cannot be undone")
    console.arrives("**/jobs")
    assert [it.id for it in mine.list()] == [ready.id, working.id]


@everyone
def test_each_action_on_a_selection(console, site, yard, user):
    mine = yard.acting_as(user).jobs
    jobs = [mine.enqueue("work") for _ in range(3)]
    other = yard.jobs.enqueue("other")
    site.job_puppet()
    console.sign_in(user, "/jobs")
    assert console(row(other)).count() == (user == "root")
    console.fill(name="wor", filter="depth ge 0")
    console.press("Filter")
    console.arrives("**/jobs?*")

    def on_all(label, says, confirm=None, **fields):
        console("#select-all").check()
        console.shows("3 selected", "#selection")
        console.fill("#selection", **fields)
        console.press(label, "#selection", confirm, says)
        expect(console("#selection")).to_be_hidden()
        return [it.status_code for it in reversed(mine.list(name="work"))]

    assert on_all("Pause", "Paused 1 job. Left 2 unchanged") == [21, 0, 0]
    assert on_all("Postpone", "Postponed 3 jobs.", until=TYPED) == [21, 10, 10]
    assert on_all("Resume", "Resumed 2 jobs.") == [21, 0, 0]
    assert on_all("Cancel jobs", f"Canceled {len(jobs)} jobs.", "selected") == [22, 32, 32]
    assert on_all("Delete", "Deleted 3 jobs.", "cannot be undone") == []
    assert yard.jobs.get(other).status_code == 0


@everyone
def test_a_bulk_delete_counts_first_and_a_parent_takes_its_children(console, site, yard, user):
    mine = yard.acting_as(user)
    done = [mine.jobs.enqueue("work"), yard.jobs.enqueue("work")]
    worker = site.job_puppet(slots=2)
    for job in done:
        worker.finish(job, Result("succeeded"))
    count = "2 jobs" if user == "root" else "1 job"
    console.sign_in(user, "/diagnostics")
    expect(console("tbody td").last).to_have_text(count[0])
    console.open("/bulk-delete")
    console.fill(filter="statuscode eq")
    console.press("Count")
    expect(console("#verdict .bad")).to_be_visible()
    console.fill(filter="statuscode eq 30")
    expect(console("#verdict")).to_be_empty()
    console.press("Count")
    console.press(f"Delete {count}")
    started = yard.jobs.get(console.arrives("**/jobs/*"))
    assert started.data == {"filter": "statuscode eq 30", "table": "jobs"}

    parent = mine.jobs.enqueue("work")
    site.sql(f"UPDATE asyncoperation SET operationtype = 10 WHERE asyncoperationid = '{parent.id}'")
    child = mine.inside(parent_id=parent.id).jobs.enqueue("work")
    mine.inside(parent_id=child.id).runs.submit("simulate", target="g")
    console.open(f"/jobs/{parent.id}")
    console.press("Cancel with its children", confirm="under it", says="Canceled")
    expect(console("#tree .badge")).to_have_text(["Canceled"] * 3)


def test_schedules_are_for_admins_to_change_and_readers_to_see(console, yard):
    console.sign_in("root", "/schedules")
    console("summary").click()
    console.fill(name="close", recurrence="FREQ=YEARLY", starts="simulate", start=TYPED)
    console.fill(timezone="UTC", inputs='{"seconds": 1}')
    console.press("Set schedule", says="Set close.")
    assert yard.schedules.get("close").next_times[0] == MEANT
    console.press("Skip next", console.menu("#schedules"), says="skips")
    assert yard.schedules.get("close").next_times[0].year == 2100
    console.press("Pause", console.menu("#schedules"), says="Paused")
    console.press("Resume", console.menu("#schedules"), says="Resumed")
    console.press("Run now", console.menu("#schedules"), says="Started")
    assert yard.jobs.list("statuscode eq 0")

    assert console.sign_in("ana", "/schedules").status == 403
    yard.access.update_user("ana", roles=["reader"])
    console.open("/schedules")
    console.shows("close")
    expect(console("main button")).to_have_count(0)
    console.sign_in("root", "/schedules")
    console.press("Delete", console.menu("#schedules"), "Delete the schedule", says="Deleted")
    assert yard.schedules.list() == []


def test_the_browser_enforces_the_content_security_policy(console):
    console.sign_in("ana")
    console.page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )
    assert console.page.evaluate("window.ran") is None
    assert "script-src 'self'" in console.faults.pop()
