"""The Web API over 1,000,000 jobs, beside the same SQL sent straight to Postgres."""

from functools import partial

import psycopg

from benchmarks.website import Website, fetch, milliseconds
from runyard.query.paging import token_for

JOBS = 1_000_000
# One job in 10 has failed, one in 20 is suspended, one in 20 is ready, and one in 50 has a blob.
_COPIES = f"""
    INSERT INTO bench.asyncoperation (asyncoperationid, createdon, modifiedon, statecode,
        statuscode, operationtype, name, datablobid, blocked, depth, ownerid, createdby, modifiedby,
        owninguser, owningbusinessunit, owningextensionid, handler, messagename, data)
    SELECT id, at, at, status / 10, status, (ARRAY[1, 2, 5, 10, 13, 54, 57])[n % 7 + 1],
        'job ' || n % 13, CASE WHEN n % 50 = 3 THEN id END, false, depth, ownerid, createdby,
        modifiedby, owninguser, owningbusinessunit, owningextensionid, handler, messagename, data
    FROM generate_series(1, {JOBS - 1}) AS n, (SELECT * FROM bench.asyncoperation) AS model,
        LATERAL (SELECT lpad(to_hex(n), 32, '0')::uuid, now() + n * interval '1 ms',
            coalesce((ARRAY[0, 10, 31, 31])[n % 20 + 1], 30)) AS its(id, at, status);
    INSERT INTO bench.fileattachment (fileattachmentid, objectid, objectidtypecode,
        filesizeinbytes, regardingfieldname, filename, mimetype, content)
    SELECT datablobid, asyncoperationid, 4700, 70000, 'datablobid', 'data.json', '', ''
    FROM bench.asyncoperation WHERE datablobid IS NOT NULL
"""
_KINDS = "statecode,statuscode,operationtype"
_FILED = "datablobid ne null", "datablobid IS NOT NULL"
# The filter in OData and in SQL, and what to group by.
_COUNTS = {
    "by state": (None, "true", _KINDS),
    "suspended": ("statecode eq 1", "statecode = 1", _KINDS),
    "workflows": ("operationtype eq 10", "operationtype = 10", _KINDS),
    "waiting": ("statecode eq 0 and statuscode eq 0", "statecode = 0 AND statuscode = 0", _KINDS),
    "in files": (*_FILED, None),
    "not in files": ("datablobid eq null", "datablobid IS NULL", None),
    "names in files": (*_FILED, "operationtype,name,friendlymessage"),
}
_EXTENSIONS = f"owningextensionid,{_KINDS}"
_GROUPS = "".join(
    f"<attribute name='{it}' alias='{it}' groupby='true'/>" for it in _EXTENSIONS.split(",")
)
_SIZES = (
    {
        "fetchXml": f"""<fetch aggregate='true'><entity name='asyncoperation'>{_GROUPS}
        <link-entity name='fileattachment' from='fileattachmentid' to='datablobid'>
          <attribute name='filesizeinbytes' alias='bytes' aggregate='sum'/>
          <attribute name='filesizeinbytes' alias='files' aggregate='count'/>
          <filter><condition attribute='objectidtypecode' operator='eq' value='4700'/></filter>
          <order alias='bytes' descending='true'/>
        </link-entity></entity></fetch>"""
    },
    f"""SELECT {_EXTENSIONS}, sum(filesizeinbytes) AS bytes, count(*) FROM bench.asyncoperation
    JOIN bench.fileattachment ON fileattachmentid = datablobid
    WHERE objectidtypecode = 4700 AND NOT deleted GROUP BY {_EXTENSIONS} ORDER BY bytes DESC""",
)
_FORMATTED = {"Prefer": 'odata.include-annotations="OData.Community.Display.V1.FormattedValue"'}


def measure(urls):
    """Median milliseconds for a page, and each aggregate's time over that of its SQL."""
    with Website(urls) as site:
        api = _serving(site)
        figures = _pages(site, api)
        direct = site.enter_context(
            psycopg.connect(urls.database_url, autocommit=True, prepare_threshold=None)
        )
        # The Web API turns it off, and it would only slow these down.
        direct.execute("SET jit = off")
        for name, (options, sql) in _aggregates().items():
            ask = partial(_rows, api, options, _FORMATTED)
            assert len(ask()) == direct.execute(sql).rowcount
            ours, theirs = milliseconds(7, ask, partial(direct.execute, sql))
            figures |= {f"{name}, ms": ours, f"{name} ÷ SQL": ours / theirs}
    return figures


def _serving(site):
    site.yard.jobs.enqueue("nothing")
    site.sql(_COPIES)
    site.sql("VACUUM ANALYZE bench.asyncoperation, bench.fileattachment")
    site.sql("CHECKPOINT")
    site.yard.access.create_user("reader", roles=["reader"])
    site.serve()
    return site.api("reader")


def _pages(site, api):
    before_last = site.sql(
        "SELECT asyncoperationid FROM bench.asyncoperation WHERE statuscode = 31 "
        "ORDER BY 1 DESC OFFSET 100 LIMIT 1"
    )
    first = {"$filter": "statuscode eq 31"}
    last = first | {"$skiptoken": token_for(JOBS // 10 - 100, before_last)}
    pages = [partial(_rows, api, it, {"Prefer": "odata.maxpagesize=100"}) for it in (first, last)]
    assert [len(page()) for page in pages] == [100, 100]
    return dict(
        zip(
            ("first page of 100, ms", "last page of 100, ms"),
            milliseconds(101, *pages),
            strict=True,
        )
    )


def _aggregates():
    aggregates = {}
    for name, (odata, where, keys) in _COUNTS.items():
        step = f"groupby(({keys}),aggregate($count as n))" if keys else "aggregate($count as n)"
        counted = f"count(*) FROM bench.asyncoperation WHERE {where} AND NOT deleted"
        aggregates[name] = (
            {"$apply": f"filter({odata})/{step}" if odata else step},
            f"SELECT {keys}, {counted} GROUP BY {keys}" if keys else f"SELECT {counted}",
        )
    return aggregates | {"size by extension": _SIZES}


def _rows(api, options, headers):
    return fetch(api, "asyncoperations", params=options, headers=headers).json()["value"]
