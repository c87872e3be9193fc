"""Reading through the Web API, on one populated site that no test changes."""

from collections import Counter
from urllib.parse import quote, unquote
from uuid import uuid4
from xml.etree import ElementTree

import pytest
from sqlalchemy import func

from runyard.errors import InvalidInput
from runyard.jobs.entities import ENTITIES, JOBS, viewer_of
from runyard.query.reader import reading
from runyard.query.selection import Query, outputs_of
from runyard.slots.attempt import Result
from support.site import Site
from support.web import ANNOTATED, CRM, FORMATTED, Web, refused

# Owner, name, operation type, status, and the size of its data.
JOB_ROWS = [
    ("ana", "import", 5, 30, 70_000),
    ("ana", "import", 5, 30, 80_000),
    ("ana", "import", 5, 31, 0),
    ("ana", "Mail", 2, 0, 0),
    ("ana", "month_end", 10, 10, 0),
    ("bob", "import", 5, 30, 90_000),
    ("bob", "mail", 2, 0, 400_000),
    ("bob", "month_end", 10, 10, 0),
    ("bob", "month_end", 10, 20, 0),
    ("bob", "secret", 54, 10, 0),
    ("bob", "secret", 54, 32, 0),
]
KINDS = ("statecode", "statuscode", "operationtype")


@pytest.fixture(scope="module")
def web(stack, tmp_path_factory):
    with Site(stack.urls, tmp_path_factory.mktemp("queries")) as site:
        web, access = Web(site), site.yard.access
        access.create_business_unit("south")
        web.ana, web.bob = web.new_user("ana"), web.new_user("bob", business_unit="south")
        access.create_team("night", "south")
        access.add_to_team("night", "bob")
        add_jobs(site)
        add_runs(site)
        yield web


def add_jobs(site):
    site.job_puppet(**{name: {} for _, name, *_ in JOB_ROWS})
    for number, (owner, name, kind, status, size) in enumerate(JOB_ROWS):
        site.yard.access.share_flow(name, owner)
        client = site.yard.acting_as(owner, "night" if status == 32 else None)
        job = client.jobs.enqueue(name, {"pad": "x" * size})
        ended = f"'2030-0{number % 2 + 1}-06 14:05:00.5Z'" if status >= 30 else "NULL"
        site.sql(
            f"UPDATE asyncoperation SET operationtype = {kind}, statecode = {status // 10}, "
            f"statuscode = {status}, completedon = {ended}, executiontimespan = {number / 10}, "
            f"friendlymessage = nullif('Note {number % 3}', 'Note 0') "
            f"WHERE asyncoperationid = '{job.id}'"
        )
    gone = site.yard.jobs.enqueue("gone", {"pad": "x" * 70_000})
    site.sql(
        "UPDATE asyncoperation SET deleted = true, statecode = 2, statuscode = 22 "
        f"WHERE asyncoperationid = '{gone.id}'"
    )


def add_runs(site):
    """Ana may see the flow `pay`, the group `g`, and nothing of `spy` or `vault`."""
    machine = site.puppet("m1", "g", flows=("pay", "spy"), labels=["sap"])
    site.puppet("m2", "vault", flows=("pay", "spy"))
    site.yard.machines.set_maintenance("m2", True)
    site.yard.access.share_flow("pay", "ana")
    site.yard.access.share_group("g", "ana")
    paid = site.yard.acting_as("ana").runs.submit("pay", target="g", run_as="ana")
    spied = site.submit("spy")
    machine.turn()
    machine.finish(paid)
    machine.finish(spied, Result("failed", code="FlowError", message="Caught."))
    site.submit("pay", target="vault", priority="high")
    site.submit("spy", target="vault")


def tuples(rows, *names):
    return [tuple(row.get(name) for name in names) for row in rows]


def column(rows, name="name"):
    return [row.get(name) for row in rows]


def fetch(table, inside="", options=""):
    return f"<fetch {options}><entity name='{table}'>{inside}</entity></fetch>"


def test_every_documented_column_and_expansion(web):
    columns = """asyncoperationid name operationtype statecode sequence depth data errorcode
        createdon modifiedon startedon completedon postponeuntil executiontimespan retrycount
        message friendlymessage messagename primaryentitytype dependencytoken iswaitingforevent
        recurrencepattern recurrencestarttime utcconversiontimezonecode workflowstagename
        _ownerid_value _regardingobjectid_value""".split()  # noqa: SIM905
    people = [f"{it}($select=fullname)" for it in ("createdby", "modifiedby", "owninguser")]
    things = [f"owning{it}($select=name)" for it in ("businessunit", "extensionid", "team")]
    links = [it.partition("(")[0] for it in people + things]
    rows = web.admin.rows(
        "asyncoperations",
        top="1000\n",
        select="\n" + ",\n".join(columns),
        expand=",\n".join(people + things),
    )

    assert column(rows) == [name for _, name, *_ in JOB_ROWS]
    assert all(row.keys() == {"@odata.etag", *columns, *links} for row in rows)
    first, last = rows[0], rows[-1]
    assert first["completedon"] == "2030-01-06T14:05:00Z"
    assert (first["data"], last["data"]) == (None, '{"pad":""}')
    assert first["createdby"]["fullname"] == "ana"
    assert first["owninguser"]["ownerid"] == first["_ownerid_value"]
    assert (first["owningteam"], last["owningteam"]["name"]) == (None, "night")
    assert last["owningbusinessunit"]["name"] == "south"
    assert last["owningextensionid"]["name"] == "secret"


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        ("", lambda kind, status: True),
        ("filter((statecode eq 1))/", lambda kind, status: status == 10),
        ("filter((operationtype eq 10))/", lambda kind, status: kind == 10),
        ("filter((statecode eq 0 and statuscode eq 0))/", lambda kind, status: status == 0),
    ],
)
@pytest.mark.parametrize("user", ["admin", "ana"])
def test_jobs_counted_by_kind(web, user, step, wanted):
    apply = f"{step}groupby(({','.join(KINDS)}),aggregate($count as count))"
    rows = getattr(web, user).rows("asyncoperations", ANNOTATED, apply=apply)
    expected = Counter(
        (status // 10, status, kind)
        for owner, _, kind, status, _ in JOB_ROWS
        if wanted(kind, status) and user in ("admin", owner)
    )
    assert tuples(rows, *KINDS, "count") == [(*key, n) for key, n in sorted(expected.items())]
    assert all(f"{name}{FORMATTED}" in row for row in rows for name in (*KINDS, "count"))


def test_jobs_in_file_storage(web):
    def applied(api, test, step):
        return api.rows("asyncoperations", apply=f"filter((datablobid {test} null))/{step}")

    assert applied(web.admin, "ne", "aggregate($count as Filed)") == [{"Filed": 4}]
    assert applied(web.admin, "eq", "aggregate($count as InRow)") == [{"InRow": 7}]
    assert applied(web.ana, "ne", "aggregate($count as Filed)") == [{"Filed": 2}]
    step = "groupby((operationtype,name,friendlymessage),aggregate($count as jobs))"
    assert applied(web.admin, "ne", step) == [
        {"operationtype": 2, "name": "mail", "jobs": 1},
        {"operationtype": 5, "name": "import", "jobs": 1},
        {"operationtype": 5, "name": "import", "friendlymessage": "Note 1", "jobs": 1},
        {"operationtype": 5, "name": "import", "friendlymessage": "Note 2", "jobs": 1},
    ]


def test_file_sizes_by_extension(web):
    keys = {"extension": "owningextensionid"} | {name: name for name in KINDS}
    inside = "".join(f"<attribute name='{v}' alias='{k}' groupby='true'/>" for k, v in keys.items())
    inside += """
        <link-entity name='fileattachment' alias='file' link-type='inner'
                     from='fileattachmentid' to='datablobid'>
          <attribute name='filesizeinbytes' aggregate='sum' alias='Bytes'/>
          <attribute name='filesizeinbytes' aggregate='count' alias='Files'/>
          <filter><condition attribute='objectidtypecode' operator='eq' value='4700'/></filter>
          <order alias='Bytes' descending='true'/>
        </link-entity>"""
    query = fetch("asyncoperation", inside, "aggregate='true'")

    def sizes(api):
        rows = api.rows("asyncoperations", ANNOTATED, fetchXml=query)
        return tuples(rows, f"extension{FORMATTED}", f"statuscode{FORMATTED}", "Bytes", "Files")

    assert sizes(web.admin) == [
        ("mail", "Waiting For Resources", 400_010, 1),
        ("import", "Succeeded", 240_030, 3),
    ]
    assert sizes(web.ana) == [("import", "Succeeded", 150_020, 2)]


def test_more_aggregates(web):
    def applied(apply, **options):
        return web.admin.rows("asyncoperations", apply=apply, **options)

    by_owner = "groupby((createdby/fullname),aggregate($count as n,operationtype with sum as s))"
    assert applied(by_owner, orderby="n desc") == [
        {"systemuser_fullname": "bob", "n": 6, "s": 135},
        {"systemuser_fullname": "ana", "n": 5, "s": 27},
    ]
    assert len(applied(f"{by_owner}/filter(n gt 5)")) == 1
    assert len(applied(by_owner, filter="createdby/fullname eq 'ANA'")) == 1
    assert applied(
        "aggregate(depth with average as a,completedon with max as z,name with countdistinct as d)"
    ) == [{"a": 1.0, "z": "2030-02-06T14:05:00Z", "d": 5}]
    assert applied("filter(depth eq 0)/aggregate($count as n,depth with min as m)") == [{"n": 0}]

    periods = "".join(
        f"<attribute name='completedon' alias='{it}' groupby='true' dategrouping='{it}'/>"
        for it in ("year", "month", "week")
    )
    counted = "<attribute name='friendlymessage' alias='n' aggregate='countcolumn'/>"
    query = fetch("asyncoperation", periods + counted, "aggregate='true'")
    rows = web.admin.rows("asyncoperations", fetchXml=query)
    assert tuples(rows, "year", "month", "week", "n") == [
        (None, None, None, 3),
        (2030, 1, 2, 2),
        (2030, 2, 6, 2),
    ]


def test_formatted_values(web):
    first, *_, last = web.admin.rows("asyncoperations", ANNOTATED)
    shown = {name.removesuffix(FORMATTED): it for name, it in first.items() if FORMATTED in name}
    assert shown.items() >= {
        ("statuscode", "Succeeded"),
        ("operationtype", "Import"),
        ("completedon", "1/6/2030 2:05 PM"),
        ("iswaitingforevent", "No"),
        ("_ownerid_value", "ana"),
    }
    assert tuples([first, last], f"_ownerid_value@{CRM}.lookuplogicalname") == [
        ("systemuser",),
        ("team",),
    ]
    assert last[f"_ownerid_value{FORMATTED}"] == "night"

    excluding = {"Prefer": 'odata.include-annotations="*,-OData.*"'}
    response = web.admin.ask("asyncoperations", excluding)
    assert FORMATTED not in response.text and "lookuplogicalname" in response.text
    assert response.headers["Preference-Applied"] == excluding["Prefer"]


@pytest.mark.parametrize(
    "order",
    [
        "completedon",
        "completedon desc",
        "friendlymessage desc,completedon asc",
        "name desc,executiontimespan",
        "iswaitingforevent,statuscode desc,friendlymessage",
    ],
)
def test_pages_follow_the_order_with_nulls_first(web, order):
    expected = web.admin.rows("asyncoperations")
    keys = [(it.split()[0], it.endswith("desc")) for it in order.split(",")]
    for name, descending in reversed([*keys, ("asyncoperationid", keys[-1][1])]):
        expected.sort(
            key=lambda row: (row[name] is not None, str(row[name]).lower()), reverse=descending
        )
    pages_of_two = {"Prefer": "odata.maxpagesize=2"}
    assert web.admin.rows("asyncoperations", pages_of_two, orderby=order) == expected


def test_top_count_and_pages_go_together(web):
    small = {"Prefer": "odata.maxpagesize=2"}
    page = web.admin.read("asyncoperations", small, top=5, count="true", filter="statecode ne 2")
    assert (page["@odata.count"], len(page["value"])) == (10, 2)
    assert page["@odata.nextLink"].startswith(f"{web.root}asyncoperations?")
    for top in (0, 4, 5):
        assert len(web.admin.rows("asyncoperations", small, top=top)) == top
    groups = {"apply": "groupby((name,friendlymessage),aggregate($count as n))", "orderby": "n"}
    whole = web.admin.rows("asyncoperations", **groups)
    assert web.admin.rows("asyncoperations", small, **groups) == whole
    by_lookup = web.admin.rows("flowsessions", small, orderby="_machinegroupid_value desc")
    assert column(by_lookup, "target") == ["vault", "vault", "g", "g"]


def test_fetchxml_pages_by_cookie_or_by_number(web):
    def page(options):
        inside = "<attribute name='name'/><order attribute='statuscode' descending='true'/>"
        return web.admin.read("asyncoperations", fetchXml=fetch("asyncoperation", inside, options))

    first = page("count='6' returntotalrecordcount='true'")
    assert first["@odata.count"] == 11 and first[f"@{CRM}.morerecords"]
    # By label, Waiting For Resources comes last of all.
    assert column(first["value"])[:2] == ["mail", "Mail"]
    cookie = ElementTree.fromstring(first[f"@{CRM}.fetchxmlpagingcookie"]).get("pagingcookie")
    second = page(f"count='6' page='2' paging-cookie='{unquote(unquote(cookie))}'")
    assert second == page("count='6' page='2'") and f"@{CRM}.morerecords" not in second
    assert first["value"] + second["value"] == page("")["value"]


def test_fetchxml_keeps_to_the_preferred_page_size(web):
    def ask(options):
        query = fetch("asyncoperation", options=options)
        return web.admin.ask("asyncoperations", {"Prefer": "odata.maxpagesize=4"}, fetchXml=query)

    first = ask("")
    assert first.headers["Preference-Applied"] == "odata.maxpagesize=4"
    assert first.json()[f"@{CRM}.morerecords"]
    assert [len(ask(it).json()["value"]) for it in ("", "page='3'", "count='2'")] == [4, 3, 2]
    for options in ("count='5'", "top='5'"):
        assert "maxpagesize" in refused(ask(options))


IN_GROUP = "flowmachinegroupid/flowmachinegroup_flowsession_MachineGroupId"
FILTERS = {
    "asyncoperations": {
        "createdby/businessunitid/name eq 'SOUTH' and statecode eq 2": "month_end",
        "owningteam/name ne null or owningteam/name eq name": "secret",
        "owningteam/name eq null and statuscode gt 30": "import",
        "name eq @a and depth eq @b and errorcode eq @c&@a='mail'&@b=1": "Mail mail",
        f"{CRM}.In(PropertyName=@p,PropertyValues=@v)&@p='statuscode'&@v=[\"31\"]": "import",
    },
    "flowsessions": {
        "statuscode eq 8 and MachineId/flowmachinegroupid/name eq 'g'": "spy",
        "_machineid_value eq null and statecode eq 0": "pay spy",
    },
    "flowmachines": {
        "statecode eq 2 and statuscode eq 4 and online": "m2",
        "flowmachine_flowsession_MachineId/any()": "m1",
        f"{IN_GROUP}/all(r:r/attempt eq 0)": "m2",
    },
    "workflows": {
        "workflow_flowsession/any(r:r/priority eq 'high' and r/flow eq name)": "pay",
        "category eq 6 and workflow_flowsession/all(r:r/statuscode ne 4)": "spy",
    },
    "flowmachinegroups(name='g')/flowmachinegroup_flowmachine": {"sessioncapacity eq 1": "m1"},
}


@pytest.mark.parametrize(("path", "text"), [(path, it) for path in FILTERS for it in FILTERS[path]])
def test_filters(web, path, text):
    assert column(web.admin.rows(f"{path}?$filter={text}")) == FILTERS[path][text].split()


@pytest.mark.parametrize(
    ("function", "count"),
    [("EqualUserId", 5), ("NotEqualUserId", 1), ("EqualUserTeams", 1), ("EqualUserOrUserTeams", 6)],
)
def test_the_callers_own_ids(web, function, count):
    wanted = f"{CRM}.{function}(PropertyName='ownerid')"
    assert web.bob.read("asyncoperations/$count", filter=wanted) == count


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("'statuscode' operator='ge' value='31'>", 2),
        ("'statuscode' operator='in'><value>0</value><value>20</value>", 3),
        ("'statuscode' operator='not-between'><value>1</value><value>31</value>", 3),
        ("'name' operator='like' value='m%l'>", 2),
        ("'name' operator='like' value='ai'>", 0),
        ("'name' operator='not-begin-with' value='M'>", 6),
        ("'completedon' operator='not-null'>", 5),
        ("'completedon' operator='on' value='2030-01-06'>", 3),
        ("'createdon' operator='last-x-hours' value='1'>", 11),
        ("'iswaitingforevent' operator='eq' value='0'>", 11),
        ("'statuscode' operator='eq' valueof='operationtype'>", 2),
    ],
)
def test_fetchxml_conditions(web, condition, count):
    inside = f"<filter type='or'><filter/><condition attribute={condition}</condition></filter>"
    assert len(web.admin.rows("asyncoperations", fetchXml=fetch("asyncoperation", inside))) == count


def test_outer_and_nested_links(web):
    link = """<attribute name='name'/><order attribute='name'/>
        <link-entity name='flowsession' from='machineid' to='flowmachineid'
                     alias='r' link-type='outer'>
          <attribute name='statecode'/><attribute name='ownerid'/>
          <link-entity name='workflow' from='workflowid' to='regardingobjectid' link-type='outer'>
            <attribute name='name' alias='flow'/><order attribute='name' descending='true'/>
          </link-entity>
        </link-entity>"""
    rows = web.admin.rows("flowmachines", ANNOTATED, fetchXml=fetch("flowmachine", link))
    assert tuples(rows, "name", "flow", "r.statecode", f"r.ownerid{FORMATTED}") == [
        ("m1", "spy", 0, "system"),
        ("m1", "pay", 0, "ana"),
        ("m2", None, None, None),
    ]
    unused = (
        "<filter><condition entityname='r' attribute='flowsessionid' operator='null'/></filter>"
    )
    rows = web.admin.rows("flowmachines", fetchXml=fetch("flowmachine", link + unused))
    assert column(rows) == ["m2"]
    distinct = fetch("flowsession", "<attribute name='name'/>", "distinct='true'")
    assert web.admin.rows("flowsessions", fetchXml=distinct) == [{"name": "pay"}, {"name": "spy"}]


@pytest.mark.parametrize("entity", ENTITIES.values(), ids=lambda it: it.name)
def test_distinct_with_all_attributes(web, entity):
    def page(options=""):
        query = fetch(entity.name, "<all-attributes/>", options)
        return web.admin.read(entity.set_name, fetchXml=query)

    rows = [{name: it for name, it in row.items() if "@" not in name} for row in page()["value"]]
    assert page("distinct='true'")["value"] == rows
    if len(rows) < 2:
        return
    first = page("distinct='true' count='1'")
    cookie = ElementTree.fromstring(first[f"@{CRM}.fetchxmlpagingcookie"]).get("pagingcookie")
    second = page(f"distinct='true' count='1' page='2' paging-cookie='{cookie}'")
    assert second["value"] == rows[1:2]


def test_distinct_rows_sort_by_an_attribute_that_they_leave_out(web):
    def names(order, options=""):
        inside = f"<attribute name='name'/><order {order}/>"
        query = fetch("asyncoperation", inside, f"distinct='true' {options}")
        return column(web.admin.rows("asyncoperations", fetchXml=query))

    assert names("attribute='id'") == ["import", "Mail", "month_end", "mail", "secret"]
    latest = "attribute='executiontimespan' descending='true'"
    assert names(latest) == ["secret", "month_end", "mail", "import", "Mail"]
    assert names("attribute='statuscode'", "count='2'") == ["secret", "import"]


def test_grouping_by_two_links_to_one_table_and_by_the_kind_of_owner(web):
    rows = web.admin.rows(
        "asyncoperations", apply="groupby((createdby/fullname,owninguser/fullname))"
    )
    assert tuples(rows, "createdby_fullname", "owninguser_fullname") == [
        ("ana", "ana"),
        ("bob", None),
        ("bob", "bob"),
    ]
    assert column(web.admin.rows("principals", filter="owneridtype eq 'team'")) == ["night"]
    kinds = web.admin.rows("asyncoperations", apply="groupby((ownerid/owneridtype))")
    assert column(kinds, "principal_owneridtype") == ["systemuser", "team"]


def test_collections_expand_for_each_row(web):
    inner = "$select=target;$orderby=createdon desc;$top=1;$expand=MachineGroupId/$ref"
    rows = web.admin.rows("workflows", orderby="name", expand=f"workflow_flowsession({inner})")
    assert [column(row["workflow_flowsession"], "target") for row in rows] == [["vault"]] * 2
    address = rows[0]["workflow_flowsession"][0]["MachineGroupId"]["@odata.id"]
    assert web.admin.read(address)["name"] == "vault"


def test_one_row_its_links_and_its_properties(web):
    run, _, queued, _ = (
        f"flowsessions({it['flowsessionid']})" for it in web.admin.rows("flowsessions")
    )
    response = web.admin.ask(run, {"If-None-Match": "null"}, select="statuscode,runmode")
    row, etag = response.json(), response.headers["ETag"]
    assert row["@odata.context"].endswith("#flowsessions(statuscode,runmode,flowsessionid)/$entity")
    assert (row["statuscode"], row["runmode"], row["@odata.etag"]) == (4, 2, etag)
    assert web.admin.ask(run, {"If-None-Match": etag}).status_code == 304
    assert web.admin.ask(run, {"If-None-Match": etag}, expand="MachineId").status_code == 200
    assert web.admin.read(f"{run}/MachineId", select="labels")["labels"] == ["sap"]
    assert web.admin.read(f"{queued}/MachineId") is web.admin.read(f"{queued}/startedon") is None
    assert (
        web.admin.read(f"{run}/name")["value"] == web.admin.get(f"{run}/name/$value").text == "pay"
    )
    refused(web.admin.get(f"flowsessions({uuid4()})"), 404)
    refused(web.admin.get("flowmachines(name='M1')"), 404)


def test_hidden_rows_stay_out_of_lists_counts_and_aggregates(web):
    counts = {
        "asyncoperation": 5,
        "flowsession": 2,
        "fileattachment": 2,
        "team": 0,
        "businessunit": 1,
    }
    counts |= {"workflow": 1, "flowmachine": 1, "flowmachinegroup": 1, "principal": 3}
    for name, count in counts.items():
        page = web.ana.read(f"{name}s", count="true")
        assert (
            len(page["value"]) == page["@odata.count"] == web.ana.read(f"{name}s/$count") == count
        )
        assert web.ana.rows(f"{name}s", apply="aggregate($count as n)") == [{"n": count}]
        assert web.admin.read(f"{name}s/$count") > count
    for path in ("", "/name", "/workflow_flowsession/$count", "/inputs/$value"):
        refused(web.ana.get(f"workflows(name='spy'){path}"), 404)


def test_hidden_rows_stay_out_of_expansions_and_paths(web):
    ana, runs = web.ana, "flowmachine_flowsession_MachineId"
    assert column(ana.rows("flowmachines", expand=runs)[0][runs]) == ["pay"]
    assert column(ana.rows(f"flowmachines(name='m1')/{runs}")) == ["pay"]
    assert ana.rows("flowmachines", filter=f"{runs}/any(r:r/flow eq 'spy')") == []
    assert ana.rows("flowmachines", filter=f"not {runs}/all(r:r/flow eq 'pay')") == []

    _, in_vault = ana.rows("flowsessions", ANNOTATED, expand="MachineGroupId")
    assert in_vault["MachineGroupId"] is in_vault["_machinegroupid_value"] is None
    assert f"_machinegroupid_value{FORMATTED}" not in in_vault
    for test in (
        "MachineGroupId/name eq 'vault'",
        "MachineGroupId/name eq target and attempt eq 0",
    ):
        assert (
            ana.rows("flowsessions", filter=test)
            == []
            != web.admin.rows("flowsessions", filter=test)
        )
    groups = ana.rows("flowsessions", apply="groupby((MachineGroupId/name))")
    assert groups == [{}, {"flowmachinegroup_name": "g"}]


@pytest.mark.parametrize("kind", ["inner", "outer"])
def test_hidden_rows_stay_out_of_links(web, kind):
    # Every job has the depth 1, and every run that has started the attempt 1.
    inside = f"""<link-entity name='asyncoperation' from='depth' to='attempt' link-type='{kind}'>
        <attribute name='name' aggregate='countcolumn' alias='n'/></link-entity>"""
    query = fetch("flowsession", inside, "aggregate='true'")
    assert web.ana.rows("flowsessions", fetchXml=query) == [{"n": 5}]
    assert web.admin.rows("flowsessions", fetchXml=query) == [{"n": 22}]
    files = f"<link-entity name='fileattachment' from='mimetype' to='mimetype' link-type='{kind}'/>"
    assert len(web.ana.rows("fileattachments", fetchXml=fetch("fileattachment", files))) == 2 * 2


@pytest.mark.parametrize("entity", ENTITIES.values(), ids=ENTITIES)
def test_every_property_and_link_can_be_read_and_is_described(web, entity):
    expand = {"expand": ",".join(entity.links)} if entity.links else {}
    row = web.admin.rows(entity.set_name, **expand)[0]
    assert web.bob.ask(entity.set_name, ANNOTATED, **expand).is_success
    schema = ElementTree.fromstring(web.admin.get("$metadata").text)
    described = schema.find(f".//{{*}}EntityType[@Name='{entity.name}']")
    assert {it.get("Name") for it in described[1:]} == row.keys() - {"@odata.etag"}


def test_the_service_describes_itself(web):
    assert {"name": "flowsessions", "kind": "EntitySet", "url": "flowsessions"} in web.ana.rows("")
    me = web.ana.read("WhoAmI")
    assert me == web.ana.read("WhoAmI()")
    assert (
        web.ana.read(f"systemusers({me['UserId']})")["_businessunitid_value"]
        == me["BusinessUnitId"]
    )
    assert web.ana.read("../v9.0/WhoAmI")["@odata.context"].endswith(
        f"v9.0/$metadata#{CRM}.WhoAmIResponse"
    )

    schema = ElementTree.fromstring(web.ana.get("$metadata").text)
    parameters = schema.find(".//{*}Action[@Name='RunDesktopFlow']")
    assert [it.get("Name") for it in parameters][:3] == ["entity", "runMode", "connectionName"]
    declared = {f"mscrm.{it.get('Name')}" for it in schema.iter() if it.tag.endswith("Type")}
    used = {it.get("Type", "").removeprefix("Collection(").rstrip(")") for it in schema.iter()}
    assert {it for it in used if it.startswith("mscrm")} <= declared
    writable = "EntityDefinitions(LogicalName='asyncoperation')/Attributes?$filter=IsValidForUpdate"
    assert set(column(web.ana.rows(writable), "LogicalName")) == {
        "statecode",
        "statuscode",
        "postponeuntil",
    }


def in_jobs(inside, options=""):
    return f"fetchXml={quote(fetch('asyncoperation', inside, options))}"


REFUSALS = {
    "$skip=1": "'$skip' is not supported",
    "$search=a": "'$search' is not supported",
    "filter=depth eq 1": "'filter' is not supported",
    "$top=1&$top=2": "given twice",
    "$top=-1": "$top: expected a whole number",
    "$count=maybe": "true or false",
    "$select=nmae": "$select: There is no asyncoperation property 'nmae'. Did you mean 'name'",
    "$select=name,": "an item is missing",
    "$select=" + '"\\' * 4000: "no asyncoperation property",
    "$select=%ff": "not UTF-8",
    "$orderby=name sideways": "asc or desc",
    "$orderby=length(name)": "asc or desc",
    "$orderby=asyncoperation_FileAttachments/filename": "is a collection",
    "$orderby=" + ",".join(["name"] * 11): "at most 10",
    "$skiptoken=WzEsMl0": "paging token",
    "$skiptoken=%00é": "paging token",
    "$expand=name": "no asyncoperation navigation property",
    "$expand=createdby($top=1)": "'$top' is not supported",
    "$expand=createdby($select=fullname": "do not pair up",
    "$expand=createdby,createdby": "twice",
    "$expand=" + "parent($expand=" * 16 + "parent" + ")" * 16: "at most 15",
    "$filter=depth eq 9&$expand=asyncoperation_FileAttachments($filter=x eq 1)": "property 'x'",
    "$filter=" + "parent/" * 11 + "depth eq 1": "more than 10 links",
    "$filter=createdby/any()": "ends at its one collection",
    "$filter=depth eq @p&@p=1 or true": "must be one value",
    "$filter=" + "name eq @p or " * 100 + f"depth eq 1&@p='{'a' * 1000}'": "over the limit",
    "$apply="
    + "/".join(["filter(" + " or ".join(["depth eq 1"] * 300) + ")"] * 2): "500 conditions",
    "$apply=topcount(2,depth)": "is not supported",
    "$apply=aggregate(name with sum as n)": "has no sum",
    "$apply=aggregate($count as n,depth with max as n)": "same name",
    "$apply=groupby((name))/groupby((name))": "again",
    "$apply=groupby((name))&$select=name": "does not apply",
    "$apply=groupby((name))&$orderby=depth": "no result property 'depth'",
    "$top=1&" + in_jobs(""): "'$top' is not supported",
    "fetchXml=<fetch>": "well-formed",
    "fetchXml=" + quote("<!DOCTYPE f [<!ENTITY a 'b'>]><fetch>&a;</fetch>"): "plain",
    "fetchXml=" + quote(fetch("workflow")): "to workflows",
    in_jobs("", "aggregatelimit='5'"): "'aggregatelimit' is not supported",
    in_jobs("", "top='1' page='2'"): "does not go with",
    in_jobs("", "aggregate='true'"): "at least one attribute",
    in_jobs("<attribute name='name' groupby='true'/>"): "needs aggregate='true'",
    in_jobs("<attribute name='name' alias='a'/><attribute name='depth' alias='a'/>"): "same name",
    in_jobs("<link-entity name='team' to='ownerid' link-type='any'/>"): "only inner, outer",
    in_jobs("<link-entity name='team' to='name'/>"): "differ in type",
    in_jobs("<link-entity name='token' to='ownerid'/>"): "no table 'token'",
    in_jobs("<condition attribute='name' operator='null'/>"): "not supported in <entity>",
    in_jobs("<filter><condition attribute='name' operator='under'/></filter>"): "'under'",
    in_jobs(
        "<filter><condition attribute='depth' operator='eq' value='x'/></filter>"
    ): "not a number",
    in_jobs("<filter>" * 900 + "</filter>" * 900): "50 levels",
}


@pytest.mark.parametrize("options", REFUSALS, ids=lambda text: ascii(text[:60]))
def test_refusals(web, options):
    assert REFUSALS[options] in refused(web.admin.get(f"asyncoperations?{options}"))


def test_queries_at_the_limits_run(web):
    deepest = "not (" * 48 + "parent/" * 9 + "createdby/fullname eq name" + ")" * 48
    assert web.ana.rows("asyncoperations", filter=deepest) == []
    widest = " or ".join(["createdby/fullname eq 'bob'"] * 499 + ["statuscode eq 31"])
    assert len(web.ana.rows("asyncoperations", filter=widest)) == 1


def test_expansions_cannot_multiply_without_end(web):
    there_and_back = "createdby($expand=lk_asyncoperation_createdby($expand=" * 7
    expand = there_and_back + "createdby" + "))" * 7
    assert "more than 100,000 rows" in refused(web.admin.ask("asyncoperations", expand=expand))


def test_a_slow_query_is_stopped(web):
    slow = viewer_of(web.yard.policy)._replace(visible=lambda _: func.pg_sleep(60).is_not(None))
    with (
        pytest.raises(InvalidInput, match=r"took more than 0\.05 s"),
        reading(web.yard.stores.postgres, slow, seconds=0.05) as reader,
    ):
        reader.page(Query(JOBS, outputs_of(JOBS)))
