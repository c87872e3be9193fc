"""Users, teams, tokens, the audit trail, and what stays hidden. See also `test_permissions`."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine

from runyard import App, InvalidInput, InvalidState, NotFound, PermissionDenied
from support.site import ids


@pytest.fixture
def access(yard):
    yard.groups.create("g")
    for name in ("Ana", "bob"):
        yard.access.create_user(name)
        yard.access.share_group("g", name)
        yard.access.share_flow("work", name)
    return yard.access


def test_a_token_is_stored_hashed_and_ends_when_it_should(site, access):
    token, other = access.create_token("ANA", name="laptop"), access.create_token("ana")
    brief = access.create_token("bob", expires=datetime.now(UTC) + timedelta(hours=1))
    session = access.open_session(token)
    assert access.authenticate(token).access.me().name == "Ana"
    assert access.authenticate(session, session=True).access.me().name == "Ana"
    assert not any(it[4:] in site.everything_stored() for it in (token, session))

    access.revoke_token(access.tokens("ana")[0].id)
    site.sql("UPDATE token SET expires_on = now() WHERE expires_on IS NOT NULL")
    assert access.authenticate(other)
    access.update_user("ana", disabled=True)
    for secret in (token, session, brief, other, "", "\0\ud800"):
        for kind in (False, True):
            with pytest.raises(PermissionDenied):
                access.authenticate(secret, session=kind)


def test_a_sign_in_link_works_once_and_only_for_the_console(access):
    link = access.create_sign_in_link("bob")
    with pytest.raises(PermissionDenied):
        access.authenticate(link)
    session = access.open_session(link)
    for refused in (access.open_session, access.authenticate):
        for secret in (link, session):
            with pytest.raises(PermissionDenied):
                refused(secret)


def test_a_change_of_access_shows_at_once_and_a_user_cannot_widen_it(site, yard, access):
    ana, run = yard.acting_as("ana"), site.submit("work")
    assert ana.runs.get(run)
    access.unshare_flow("work", "ana")
    with pytest.raises(NotFound):
        ana.runs.get(run)
    for attempt in (
        lambda: ana.acting_as("system"),
        lambda: ana.access.update_user("ana", roles="environment-admin"),
        lambda: ana.access.share_flow("work", "ana"),
        lambda: ana.access.create_token("system"),
        lambda: ana.access.audit(),
        lambda: ana.access.callback_hosts(),
        lambda: ana.schedules.set("s", "FREQ=DAILY", job="work"),
        lambda: ana.groups.create("mine"),
    ):
        with pytest.raises(PermissionDenied):
            attempt()


def test_slips_are_refused(access):
    access.create_team("finance")
    for error, attempt in (
        (InvalidState, lambda: access.create_user("ana")),
        (InvalidState, lambda: access.create_team("BOB")),
        (InvalidState, lambda: access.update_user("System", disabled=True)),
        (InvalidInput, lambda: access.create_user("cy", roles="boss")),
        (InvalidInput, lambda: access.allow_callback_host("https://example.com/hook")),
        (NotFound, lambda: access.create_user("cy", business_unit="nowhere")),
        (NotFound, lambda: access.unshare_flow("wrok", "ana")),
        (NotFound, lambda: access.share_group("h", "ana")),
        (NotFound, lambda: access.remove_from_team("finance", "ana")),
    ):
        with pytest.raises(error):
            attempt()
    assert [user.name for user in access.users()] == ["Ana", "bob", "system"]


def test_hidden_rows_are_absent_from_counts_explanations_and_hints(site, yard, access):
    site.puppet("secret-machine", flows=["work", "payroll"])
    yard.machines.set_maintenance("secret-machine", True)
    yard.groups.create("secret-group")
    access.create_connection("c", "g", "robot")
    hidden = site.submit("payroll", batch="b"), site.submit("payroll", batch="secret-batch")
    ana = yard.acting_as("ana")
    own = ana.runs.submit("work", target="g", batch="b")
    yard.jobs.enqueue("work")

    assert [(it.run.id, it.position, it.status) for it in ana.runs.queue("g")] == [
        (own.id, 1, "queued")
    ]
    assert (ana.batches.get("b").total, ana.runs.list(), ana.jobs.diagnose("by-state")) == (
        1,
        [own],
        [],
    )
    assert [it.name for it in (*ana.flows.list(), *ana.groups.list())] == ["work", "g"]
    assert ana.access.connections() == []
    access.unshare_group("g", "ana")
    why = ana.runs.explain(own)
    assert (why.position, why.machines, why.reason) == (1, {}, "maintenance")
    for lookup, near in (
        (ana.groups.get, "secret-grou"),
        (ana.machines.get, "secret-machin"),
        (ana.batches.get, "secret-batc"),
        (ana.flows.get, "payrol"),
        (ana.runs.find, hidden[0].id.hex[-8:]),
    ):
        with pytest.raises(NotFound) as refusal:
            lookup(near)
        assert "Did you mean" not in str(refusal.value)
    ana.batches.cancel("b")
    assert yard.runs.get(hidden[0]).state == "queued"


def test_keys_and_tokens_are_each_owners_own(site, yard, access):
    ana, bob = yard.acting_as("ana"), yard.acting_as("bob")
    runs = [
        it.runs.submit("work", {"n": n}, target="g", key="k") for n, it in enumerate((ana, bob))
    ]
    jobs = [it.jobs.enqueue("work", key="k", dependency_token="t") for it in (ana, bob)]
    assert [run.owner for run in runs] == ["Ana", "bob"]
    assert site.job_puppet(2).started == ids(*jobs)


def test_a_team_shares_its_jobs_and_what_is_shared_with_it(yard, access):
    access.create_team("finance")
    access.add_to_team("finance", "ana")
    access.share_flow("close", "finance")
    job = yard.acting_as("ana", team="Finance").jobs.enqueue("close", dependency_token="t")
    [team] = access.teams()
    assert (job.owner_id, job.owning_team, job.owning_user) == (team.id, team.id, None)
    bob = yard.acting_as("bob")
    assert bob.jobs.list() == []
    with pytest.raises(PermissionDenied):
        yard.acting_as("bob", team="finance")
    access.add_to_team("finance", "bob")
    assert bob.jobs.cancel(job).modified_by == bob.access.me().id
    with pytest.raises(InvalidState, match="still owns jobs"):
        access.delete_team("finance")


def test_code_acts_as_the_owner_and_so_does_a_bulk_delete(site, yard, access):
    site.job_worker(pool="processes")
    for name in ("whose", "unlucky"):
        access.share_flow(name, "ana")
    ana = yard.acting_as("ana")
    own, others = (site.wait_job(it.jobs.enqueue("whose")) for it in (ana, yard))
    assert (own.output, ana.jobs.attachment(own, "who.txt")) == ("Ana", b"Ana")
    parent = site.wait_job(ana.jobs.enqueue("unlucky", {"how": ""}))
    assert "Ana may not start 'simulate'" in parent.friendly_message

    access.set_privilege("ana", "read", "all")
    assert site.wait_job(ana.jobs.bulk_delete("statecode ge 0")).output == {"deleted": 2}
    assert ana.jobs.get(others)
    with pytest.raises(PermissionDenied):
        ana.jobs.bulk_delete("attempt gt 0", table="runs")


def test_actions_are_audited_and_refusals_leave_no_entry(site, yard, access):
    site.puppet(flows=["other"])
    ana, run = yard.acting_as("ana"), site.submit("work", check=False)
    with pytest.raises(PermissionDenied):
        ana.runs.cancel(run)
    access.share_group("g", "ana", "co-owner")
    ana.runs.move_to_top(run)
    ana.machines.set_maintenance("m1", True)
    ana.jobs.delete(job := ana.jobs.enqueue("work"))

    assert [(it.actor, it.action, it.kind, it.subject) for it in access.audit(limit=4)] == [
        ("Ana", "delete", "job", str(job.id)),
        ("Ana", "set maintenance", "machine", "m1"),
        ("Ana", "moved", "run", str(run.id)),
        ("system", "share", "group", "g"),
    ]
    assert len(access.audit(subject=run.id)) == 1


def test_a_users_steps_and_series_work_on_the_callers_own_connection(site, yard, access):
    app = App()
    app.step("Create", mode="sync", name="work")(lambda ctx, _: ctx.client.jobs.enqueue("work"))
    ana = site.client(app=app).acting_as("ana")
    engine = create_engine(site.settings.database_url.replace("://", "+psycopg://"))
    site.callback(engine.dispose)
    with engine.begin() as connection:
        ana.events.publish("Create", "invoice", transaction=connection)
        ana.jobs.enqueue("work", recurrence="FREQ=DAILY", transaction=connection)
    assert [job.recurrence_pattern for job in ana.jobs.list()] == ["FREQ=DAILY", None]


def test_only_its_owner_adds_children_to_a_job(yard, access):
    access.create_user("rita", "reader")
    ana, job = yard.acting_as("ana"), yard.jobs.enqueue("work")
    with pytest.raises(NotFound):
        ana.inside(job.id)
    with pytest.raises(PermissionDenied):
        yard.acting_as("rita").inside(job.id)
    own = ana.jobs.enqueue("work")
    assert ana.inside(own.id).jobs.enqueue("work").parent_id == own.id


def test_a_restricted_client_cannot_become_someone_else(site, yard, access):
    ana, run, job = (
        yard.acting_as("ana"),
        site.submit("work", check=False),
        yard.jobs.enqueue("work"),
    )
    for become, row in ((ana.for_run, run), (ana.for_job, job)):
        with pytest.raises(PermissionDenied):
            become(row.id)
    with pytest.raises(TypeError):
        ana.inside(job.id, user="system")

    access.create_user("root", "system-administrator")
    root = access.authenticate(access.create_token("root"))
    assert not root.for_job(ana.jobs.enqueue("work").id).policy.grants.admin


def test_only_present_members_start_jobs_for_a_team(yard, access):
    for name in ("finance", "gone"):
        access.create_team(name)
    access.add_to_team("finance", "ana")
    ana, admin = yard.acting_as("ana", team="finance"), yard.acting_as("system", team="gone")
    handler = yard.for_job(ana.jobs.enqueue("work").id)
    access.remove_from_team("finance", "ana")
    for client in (ana, handler):
        for start in (client.jobs.enqueue, lambda _, it=client: it.jobs.bulk_delete("depth eq 0")):
            with pytest.raises(PermissionDenied, match="team 'finance'"):
                start("work")
    access.delete_team("gone")
    with pytest.raises(NotFound, match="deleted"):
        admin.jobs.enqueue("work")


def test_a_bulk_delete_is_audited_when_asked_for_and_with_each_batch(site, yard, access):
    ana = yard.acting_as("ana")
    jobs = ana.jobs.enqueue_many([{"name": "work"}] * 501)
    site.sql(
        "UPDATE asyncoperation SET statecode = 3, statuscode = 30, completedon = now() "
        f"WHERE asyncoperationid < '{jobs[499].id}'"
    )
    purge = ana.jobs.bulk_delete("statecode ge 0")
    [asked] = access.audit(subject=purge.id)
    assert (asked.actor, asked.action, asked.detail) == (
        "Ana",
        "bulk delete",
        "jobs: statecode ge 0",
    )

    # The second batch fails, and only the first leaves an entry.
    stuck = f"asyncoperationid <> '{jobs[-1].id}' OR statecode = 0"
    site.sql(f"ALTER TABLE asyncoperation ADD CHECK ({stuck})")
    site.job_worker()
    assert site.wait_job(purge).status_code == 31
    batch, _ = access.audit(subject=purge.id)
    assert (batch.actor, batch.action) == ("Ana", "delete batch")
    assert batch.detail == f"500 from {jobs[0].id} to {jobs[499].id}, of jobs: statecode ge 0"
    assert ids(*ana.jobs.list(name="work")) == ids(jobs[-1])


def test_an_occurrence_starts_only_if_its_owner_still_may(site, yard, access):
    access.create_user("root", "system-administrator")
    access.create_team("finance")
    for name in ("ana", "bob", "root"):
        access.add_to_team("finance", name)
    access.create_user("cy")
    for name in ("ana", "bob", "cy"):
        access.share_job("echo", name)
    daily = {"recurrence": "FREQ=DAILY"}
    refusals = {
        "Ana may not start 'echo'": yard.acting_as("ana").jobs.enqueue("echo", **daily).id,
        "team 'finance'": yard.acting_as("bob", "finance").jobs.enqueue("echo", **daily).id,
        "'cy' is disabled": yard.acting_as("cy").jobs.enqueue("echo", **daily).id,
        "have a schedule": yard.acting_as("root").schedules.set("s", job="echo", **daily).job_id,
    }
    access.unshare_job("echo", "ana")
    access.remove_from_team("finance", "bob")
    access.update_user("cy", disabled=True)
    access.update_user("root", roles=[])
    site.job_worker()
    for words, job in refusals.items():
        ended = site.wait_job(job)
        assert (ended.status_code, ended.error_code, ended.output) == (31, 2, None)
        assert words in ended.friendly_message

    access.share_job("echo", "ana")
    [following] = yard.acting_as("ana").jobs.list("statecode eq 1 and owningteam eq null")
    assert site.wait_job(yard.jobs.resume(following)).status_code == 30
    yard.schedules.set("s", job="echo", **daily)
    for _ in range(2):
        assert site.wait_job(yard.schedules.run_now("s")).status_code == 30


def test_changing_a_rule_takes_what_starting_the_series_does(yard, access):
    ana, daily = yard.acting_as("ana"), {"recurrence": "FREQ=DAILY"}
    for privilege in ("read", "write"):
        access.set_privilege("ana", privilege, "all")
    for job in (ana.jobs.enqueue("work", **daily), ana.jobs.bulk_delete("depth eq 0", **daily)):
        assert ana.jobs.set_recurrence(job, "FREQ=HOURLY").recurrence_pattern == "FREQ=HOURLY"
    for job in (
        yard.jobs.enqueue("payroll", **daily),
        yard.jobs.bulk_delete("attempt gt 0", table="runs", **daily),
        yard.schedules.set("s", job="work", **daily).job_id,
    ):
        with pytest.raises(PermissionDenied):
            ana.jobs.set_recurrence(job, "FREQ=HOURLY")


def test_the_trail_finds_users_and_teams_in_any_letter_case(yard, access):
    access.revoke_token(access.create_token("ANA"))
    access.create_team("Finance")
    access.delete_team("FINANCE")
    ana = yard.acting_as("ana")
    ana.jobs.cancel(ana.jobs.enqueue("work"))
    actions = [it.action for it in access.audit(subject="aNa")]
    assert actions == ["revoke token", "create token", "create"]
    assert [it.action for it in access.audit(subject="Finance")] == ["delete", "create"]
    assert [it.actor for it in access.audit(actor="ANA")] == ["Ana"]
    assert access.audit(subject="G") == []


def test_a_users_jobs_move_with_them_and_their_teams_stay(yard, access):
    access.create_business_unit("north")
    access.create_team("finance")
    access.add_to_team("finance", "ana")
    access.set_privilege("bob", "read", "business-unit")
    own, teams = (yard.acting_as("ana", it).jobs.enqueue("work") for it in (None, "finance"))
    moved = access.update_user("ana", business_unit="north")
    assert yard.jobs.get(own).owning_business_unit == moved.business_unit_id
    assert ids(*yard.acting_as("bob").jobs.list()) == ids(teams)


def test_connections_go_with_their_group(yard, access):
    yard.groups.create("h")
    for name in "gh":
        access.create_connection(f"to {name}", name, "robot")
        access.share_connection(f"to {name}", "ana")
    yard.groups.delete("g")
    assert [it.name for it in access.connections()] == ["to h"]
    assert access.audit(subject="to g")[0].action == "delete"
    with pytest.raises(NotFound):
        access.create_connection("to g", "g", "robot")
    yard.groups.create("g")
    access.create_connection("to g", "g", "robot")
    assert [it.name for it in yard.acting_as("ana").groups.list()] == ["h"]


def test_groups_and_machines_tell_nothing_of_hidden_flows_and_runs(site, yard, access):
    machine, ana, bob = (
        site.puppet(slots=2, flows=["work", "payroll"]),
        *map(yard.acting_as, ("ana", "bob")),
    )
    site.puppet("m2", "vault", flows=["spy"])
    access.share_group("g", "bob", "co-owner")
    site.submit("payroll"), site.submit("work")
    machine.turn()
    bob.groups.set_limit("g", "cap", 1, ["payroll"])
    reason = "Quarantined after 5 failures in a row, lastly payroll: no, never"
    yard.machines.set_maintenance("m1", True, reason)

    seen = [it.machines.get("m1") for it in (ana, bob, yard)]
    assert [(it.running, it.flows, it.maintenance_reason) for it in seen] == [
        (1, ("work",), "Quarantined after 5 failures in a row."),
        (2, ("work",), reason),
        (2, ("payroll", "work"), reason),
    ]
    assert [list(it.groups.get("g").limits) for it in (ana, bob)] == [[], ["cap"]]
    for name in ("payrol", "spy"):
        with pytest.raises(NotFound) as refusal:
            bob.groups.set_limit("g", "cap", 1, [name])
        assert "Did you mean" not in str(refusal.value)
