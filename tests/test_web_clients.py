"""Microsoft's SDK and `dataverse-api`, unchanged, against a real server over TLS."""

from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import pytest
import requests
from azure.core.credentials import AccessToken, TokenCredential
from dataverse_api import DataverseClient as CommunityClient
from PowerPlatform.Dataverse.client import DataverseClient
from PowerPlatform.Dataverse.core.errors import HttpError
from PowerPlatform.Dataverse.models.filters import col

from support.site import Site
from support.web import FORMATTED, Web

TABLE, KEY = "asyncoperation", "asyncoperationid"
LATER = datetime(2099, 1, 1, tzinfo=UTC)


class Token(SimpleNamespace, TokenCredential):
    def get_token(self, *scopes, **options):
        return AccessToken(self.secret, 2**40)


@pytest.fixture(scope="module")
def web(stack, tmp_path_factory):
    with Site(stack.urls, tmp_path_factory.mktemp("clients")) as site:
        site.scheduler("--pool=threads")
        web = Web(site, tls=True)
        patch = site.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("REQUESTS_CA_BUNDLE", str(web.authority))
        patch.setenv("no_proxy", "127.0.0.1")
        yield web


@pytest.fixture
def name():
    return f"job {uuid4().hex}"


@pytest.fixture
def ids(web, name):
    return [str(job.id) for job in web.yard.jobs.enqueue_many([{"name": name}] * 5)]


def statuses(web, name):
    return [job.status_code for job in reversed(web.yard.jobs.list(name=name))]


def test_microsofts_sdk_reads(web, name, ids):
    with DataverseClient(web.origin, Token(secret=web.admin.token)) as client:
        options = {"filter": f"name eq '{name}'", "select": ["Name"], "orderby": ["sequence desc"]}
        pages = client.records.list_pages(TABLE, page_size=2, **options)
        assert [[row[KEY] for row in page] for page in pages] == [ids[:2:-1], ids[2:0:-1], ids[:1]]
        assert len(client.records.list(TABLE, page_size=2, top=3, **options)) == 3

        wanted = col(KEY).in_(ids[:2]) & ~col("name").contains("x") & (col("createdon") < LATER)
        assert [row[KEY] for row in client.query.builder(TABLE).where(wanted).execute()] == ids[:2]
        query = f"""<fetch count='2'><entity name='{TABLE}'><attribute name='name'/><filter>
            <condition attribute='name' operator='eq' value='{name}'/></filter></entity></fetch>"""
        assert [row[KEY] for row in client.query.fetchxml(query).execute()] == ids

        row = client.records.retrieve(TABLE, ids[0], expand=["createdby"], include_annotations="*")
        assert (row[f"statecode{FORMATTED}"], row["createdby"]["fullname"]) == ("Ready", "system")
        assert client.records.retrieve(TABLE, str(uuid4())) is None
        for table in ("flowsession", "flowmachine", "flowmachinegroup", "workflow"):
            assert len(client.records.list(table)) == 0


def test_microsofts_sdk_writes(web, name, ids):
    with DataverseClient(web.origin, Token(secret=web.admin.token)) as client:
        client.records.update(TABLE, ids[0], {"postponeuntil": LATER.isoformat()})
        client.records.update(TABLE, ids[1], {"statuscode": "Canceled"})
        client.records.update(TABLE, ids[2:4], {"statecode": 3, "statuscode": 32})
        assert statuses(web, name) == [10, 32, 32, 32, 0]
        with pytest.raises(HttpError, match="can be updated"):
            client.records.update(TABLE, ids[0], {"name": "mine"})

        client.records.delete(TABLE, ids[1])
        assert web.site.wait_job(client.records.delete(TABLE, ids[3:])).output == {"deleted": 2}
        assert statuses(web, name) == [10, 32]


def test_dataverse_api_reads_and_writes(web, name, ids):
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {web.admin.token}"
        jobs = CommunityClient(session, web.origin).entity(TABLE)
        assert jobs.supports_update_multiple and not jobs.supports_create_multiple

        rows = jobs.read(
            select=["name"], filter=f"name eq '{name}'", page_size=2, order_by="sequence desc"
        )
        assert [row[KEY] for row in rows] == ids[::-1]
        [row] = jobs.read(
            filter=f"{KEY} eq {ids[0]}", expand="owninguser", return_formatted_values=True
        )
        assert (row[f"statecode{FORMATTED}"], row["owninguser"]["fullname"]) == ("Ready", "system")

        jobs.upsert(
            [{KEY: ids[0], "postponeuntil": LATER.isoformat()}, {KEY: ids[1], "statecode": 3}]
        )
        assert web.yard.jobs.get(ids[0]).postpone_until == LATER
        jobs.delete_columns(["postponeuntil"], ids=ids[:1])
        assert web.yard.jobs.get(ids[0]).postpone_until is None
        jobs.delete(filter=f"name eq '{name}' and statecode eq 0")
        assert statuses(web, name) == [10, 32]


def test_the_server_says_why_it_cannot_start_and_stops_cleanly(web):
    taken = web.site.start("web", f"--port={web.port}")
    unreadable = web.site.start("web", f"--port={web.port}", f"--tls-cert={web.site.folder / 'no'}")
    assert taken.said("Cannot listen").wait() == unreadable.said("the certificate").wait() == 1
    web.service.signal()
    assert web.service.wait() == 0
