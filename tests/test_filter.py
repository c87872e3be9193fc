"""`$filter`, from text to the rows that Postgres returns."""

import operator
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from uuid import UUID

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from runyard.errors import InvalidInput
from runyard.query.compile import compile_filter, selected_by
from runyard.query.entity import Entity
from runyard.query.parse import parse_filter
from runyard.query.printing import filter_text
from runyard.query.tree import And, Condition, Not, Or, Property

A, B = UUID("abcdef00-0000-4000-8000-00000000000a"), UUID("12345678-0000-4000-8000-00000000000b")
MIDNIGHT = datetime(2030, 1, 31, tzinfo=UTC)
TICK = timedelta(microseconds=1)

table = sa.Table(
    "job",
    sa.MetaData(schema="filters"),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text),
    sa.Column("statuscode", sa.SmallInteger),
    sa.Column("retries", sa.Integer),
    sa.Column("score", sa.Double),
    sa.Column("paused", sa.Boolean),
    sa.Column("createdon", sa.DateTime(timezone=True)),
    sa.Column("_ownerid_value", sa.Uuid),
    sa.Column("data", sa.JSON),
)
COMPUTED = {
    "worn": table.c.retries > 5,
    "active": ~table.c.paused,
    "always": sa.true(),
    "statecode": sa.case({30: 3, 20: 2}, value=table.c.statuscode, else_=0).label("statecode"),
}
JOB = Entity("job", dict(table.c.items()) | COMPUTED)
ROWS = [
    dict(zip(table.c.keys(), row, strict=False))
    for row in [
        (1, "Alpha", 30, 30, 1.5, True, MIDNIGHT - TICK, A),
        (2, "O'Brien", 10, 0, 10.0, False, MIDNIGHT, B),
        (3, "a.c\\d [50%]", 20, None, -2.0, True, MIDNIGHT + timedelta(days=1) - TICK, A),
        (4, "ÉTÉ\nΛΣ", 0, 3, None, False, MIDNIGHT + timedelta(days=1), None),
        (5, None, None, None, None, None, None, None),
    ]
]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.fixture(scope="module")
def database(stack):
    url = sa.make_url(stack.urls.database_url).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE SCHEMA filters")
        connection.exec_driver_sql("SET TimeZone = 'Pacific/Auckland'")
        # A stopped clock, which comes before Postgres's own in this session.
        connection.exec_driver_sql(
            "CREATE FUNCTION filters.now() RETURNS timestamptz "
            "RETURN timestamptz '2030-04-10 13:20:30Z'"
        )
        connection.exec_driver_sql("SET search_path = filters, pg_catalog")
        table.create(connection)
        connection.execute(table.insert(), ROWS)
        yield connection
        connection.exec_driver_sql("DROP SCHEMA filters CASCADE")


def ids(database, clause):
    return "".join(map(str, sorted(database.scalars(sa.select(table.c.id).where(clause)))))


def compiled(text):
    return compile_filter(parse_filter(text), JOB)


def call(function, name, value=None):
    key = "PropertyValues" if str(value).startswith("[") else "PropertyValue"
    return f"{function}(PropertyName='{name}'{'' if value is None else f',{key}={value}'})"


def test_the_tree():
    assert parse_filter(
        "30 LT a Or b and NOT (c eq d) and in(PropertyName='e',PropertyValues=[1])"
    ) == Or(
        (
            Condition("a", "gt", (30,)),
            And(
                (
                    Condition("b", "eq", (True,)),
                    Not(Condition("c", "eq", (Property("d"),))),
                    Condition("e", "In", (1,)),
                )
            ),
        )
    )
    assert parse_filter("notes eq 2030-01-31") == Condition("notes", "eq", (date(2030, 1, 31),))


MATCHES = {
    "statuscode eq 30": "1",
    "statuscode ne 30": "2345",
    "not (statuscode eq 30)": "2345",
    "not (statuscode ne 30)": "1",
    "statuscode gt 10": "13",
    "10 le statuscode": "123",
    "statuscode lt 10": "4",
    "Status_Code LE 10": "24",
    "statuscode lt 9223372036854775807": "1234",
    "statuscode eq null": "5",
    "NULL ne statuscode": "1234",
    "statuscode eq retries": "15",
    "statuscode ne retries": "234",
    "statuscode ge retries": "12",
    "statuscode eq score": "25",
    "name eq name": "12345",
    "score gt -2": "12",
    "score eq 15e-1": "1",
    "paused": "13",
    "not paused": "245",
    "not not paused": "13",
    "paused eq False": "24",
    "worn": "1",
    "active eq null": "5",
    "active ne true": "135",
    "active eq worn": "5",
    "always and statecode ne 0": "13",
    "always eq null or not always": "",
    "worn ne true": "2345",
    "worn eq paused": "1245",
    "id eq 2 or id eq 1 and paused": "12",
    "(id eq 2 or id eq 1) and paused": "1",
    "not paused and id lt 3": "2",
    "name eq 'ALPHA'": "1",
    "name eq 'Al%'": "",
    "name ne 'alpha'": "2345",
    "name eq 'o''brien'": "2",
    "name lt 'B'": "13",
    "contains(name,'LP')": "1",
    "not contains(name,'lp')": "2345",
    "StartsWith(name,'été')": "4",
    "startswith(name,'lp')": "",
    "endswith(name,'Σ')": "4",
    "endswith(name,'a')": "1",
    "contains(name,'a%a')": "1",
    "like(name,'a%a')": "1",
    "like(name,'lph')": "",
    "startswith(name,'_l')": "1",
    "contains(name,'c\\d')": "3",
    "endswith(name,'\\')": "",
    "contains(name,'[.]c\\d')": "3",
    "contains(name,'[a].')": "3",
    "contains(name,'[\\]')": "3",
    "contains(name,'[[]50[%]]')": "3",
    "startswith(name,'[N-P]')": "2",
    "startswith(name,'[^a]')": "24",
    "startswith(name,'[a-]l')": "1",
    "startswith(name,'[É]t__λ')": "4",
    "endswith(name,'[é]')": "",
    f"_ownerid_value eq {A}": "13",
    f"OwnerId eq '{str(A).upper()}'": "13",
    f"{B} ne ownerid": "1345",
    "createdon eq 2030-01-31": "2",
    "createdon lt '2030-01-31'": "1",
    "createdon gt 2030-01-31T00:00:00.0000000Z": "34",
    "createdon eq 2030-01-31t02:00+02:00": "2",
    "createdon eq 2030-01-31T23:00:00+23:00": "2",
    call("Microsoft.Dynamics.CRM.In", "statuscode", '["10","30","99999999999"]'): "12",
    call("NotIn", "statuscode", "[10, '30']"): "345",
    call("In", "name", '["ALPHA","o\'brien"]'): "12",
    call("In", "ownerid", f'["{B}"]'): "2",
    call("In", "paused", '["true"]'): "13",
    call("In", "score", '["1.5","10"]'): "12",
    call("In", "createdon", '["2030-01-31"]'): "2",
    call("Between", "statuscode", '["10","20"]'): "23",
    call("NotBetween", "statuscode", '["10","20"]'): "145",
    call("Between", "name", '["B","P"]'): "2",
    call("On", "createdon", "'2030-01-31'"): "23",
    call("OnOrAfter", "createdon", "2030-01-31"): "234",
    call("OnOrBefore", "createdon", "2030-01-31"): "123",
    call("OnOrBefore", "createdon", "9999-12-31"): "1234",
    call("OlderThanXYears", "createdon", 1000): "",
    call("LastXHours", "createdon", 8_760_000): "1234",
}


@pytest.mark.parametrize("text", MATCHES)
def test_matches(database, text):
    assert ids(database, compiled(text)) == MATCHES[text]


@pytest.mark.parametrize("text", [*MATCHES, "a/any() or (b or not c/d/all(x:x/e lt 1e30))"])
def test_a_printed_tree_reads_back_the_same(text):
    tree = parse_filter(text)
    assert parse_filter(filter_text(tree)) == tree


# Now is Wednesday 2030-04-10 13:20:30, three days after the session's zone left summer time.
@pytest.mark.parametrize(
    ("function", "x", "start", "end"),
    [
        ("Yesterday", None, "2030-04-09", "2030-04-10"),
        ("Today", None, "2030-04-10", "2030-04-11"),
        ("Tomorrow", None, "2030-04-11", "2030-04-12"),
        ("Last7Days", None, "2030-04-03", "2030-04-10 13:20:30.000001"),
        ("Next7Days", None, "2030-04-10 13:20:30", "2030-04-18"),
        ("LastWeek", None, "2030-03-31", "2030-04-07"),
        ("ThisWeek", None, "2030-04-07", "2030-04-14"),
        ("NextWeek", None, "2030-04-14", "2030-04-21"),
        ("LastMonth", None, "2030-03-01", "2030-04-01"),
        ("ThisMonth", None, "2030-04-01", "2030-05-01"),
        ("NextMonth", None, "2030-05-01", "2030-06-01"),
        ("LastYear", None, "2029-01-01", "2030-01-01"),
        ("ThisYear", None, "2030-01-01", "2031-01-01"),
        ("NextYear", None, "2031-01-01", "2032-01-01"),
        ("LastXHours", 2, "2030-04-10 11:00", "2030-04-10 13:20:30.000001"),
        ("LastXDays", "'5'", "2030-04-05", "2030-04-10 13:20:30.000001"),
        ("LastXWeeks", 2, "2030-03-27", "2030-04-10 13:20:30.000001"),
        ("LastXMonths", 2, "2030-02-10", "2030-04-10 13:20:30.000001"),
        ("LastXYears", 2, "2028-04-10", "2030-04-10 13:20:30.000001"),
        ("NextXHours", 2, "2030-04-10 13:20:30", "2030-04-10 16:00"),
        ("NextXDays", 2, "2030-04-10 13:20:30", "2030-04-13"),
        ("NextXWeeks", 2, "2030-04-10 13:20:30", "2030-04-25"),
        ("NextXMonths", 2, "2030-04-10 13:20:30", "2030-06-11"),
        ("NextXYears", 2, "2030-04-10 13:20:30", "2032-04-11"),
        ("OlderThanXMinutes", 5, None, "2030-04-10 13:15"),
        ("OlderThanXHours", 2, None, "2030-04-10 11:00"),
        ("OlderThanXDays", 7, None, "2030-04-03"),
        ("OlderThanXWeeks", 2, None, "2030-03-27"),
        ("OlderThanXMonths", 2, None, "2030-02-10"),
        ("OlderThanXYears", 2, None, "2028-04-10"),
    ],
)
def test_the_edges_of_spans(database, function, x, start, end):
    def holds(edge, shift=timedelta()):
        moment = sa.literal(datetime.fromisoformat(edge).replace(tzinfo=UTC) + shift)
        clause = compile_filter(parse_filter(call(function, "at", x)), Entity("t", {"at": moment}))
        return database.scalar(sa.select(clause))

    assert holds(end, -TICK) and not holds(end)
    assert (holds(start) and not holds(start, -TICK)) if start else holds("1900-01-01")


REFUSALS = {
    " ": "is empty",
    "statuscode = 30": "at character 12: unexpected '='; compare with eq",
    "paused && paused": "combine conditions with and",
    "statuscode eq": "ends too soon",
    "(paused": "a parenthesis is open",
    "paused)": "unexpected ')'",
    "id eq 1or": "'1or' is not a number",
    "id eq 1 paused": "expected `and` or `or`",
    "not id eq 1": "needs parentheses",
    "name eq 'a": "never closed",
    'name eq "a"': "single quotes",
    "name eq 'a\0'": "at character 11: NUL",
    "name eq '\ud800'": "lone surrogates",
    "true": "must name a property",
    "1 eq 1": "must name a property",
    "owner/name eq 'a'": "no job navigation property 'owner'",
    "name/ eq 'a'": "a path is names",
    "runs/any(r:r/id eq 1)": "no job navigation property 'runs'",
    "any(r:r/id eq 1)": "write collection/any(",
    call("EqualUserId", "ownerid"): "cannot be used here",
    "id eq @p1": "aliases work only in a URL",
    "id add 1 eq 2": "arithmetic is not supported",
    "id in (1,2)": "write In(",
    "tolower(name) eq 'a'": "not supported",
    "contains('a',name)": "write contains(property,'text')",
    "statscode eq 1": "no job property 'statscode'. Did you mean 'statuscode'",
    "name eq zzz": "no job property 'zzz'",
    "statuscode": "expected an integer",
    "statuscode eq 'x'": "statuscode eq: expected an integer, not 'x'",
    "statuscode eq '30'": "expected an integer",
    "statuscode eq 1.5": "expected an integer",
    "statuscode eq name": "'name' is text",
    "statuscode gt null": "not null",
    "statuscode eq 9223372036854775808": "out of range",
    "statuscode eq " + "9" * 5000: "out of range",
    "score eq 1e999": "out of range",
    "name eq 5": "expected text",
    "paused eq 1": "expected true or false",
    "paused gt false": "does not apply",
    "data eq 'a'": "cannot be filtered",
    "ownerid eq 'me'": "not a GUID",
    "createdon gt 5": "expected a time",
    "createdon gt 2030-01-31T00:00:00": "has no zone",
    "createdon gt '2030-01-31T00:00:00'": "has no zone",
    "createdon gt 2030-02-30": "not a valid time",
    "createdon gt 0001-01-01T00:00+01:00": "not a valid time",
    "contains(id,'1')": "does not apply",
    "contains(name,'[a')": "write [[]",
    "contains(name,'[^]')": "open or empty",
    "contains(name,'[z-a]')": "runs backwards",
    f"contains(name,'{'[a]' * 400}')": "limited to 1,000",
    call("OlderThanDays", "createdon", 1): "Did you mean 'OlderThanXDays'",
    call("Other.Today", "createdon"): "no function 'Other.Today'",
    call("Today", "name"): "does not apply",
    call("Today", "createdon", 1): "write Today(PropertyName='name')",
    call("LastXDays", "createdon"): "PropertyValue=",
    call("LastXDays", "createdon", "1,PropertyValue=2"): "PropertyValue=",
    call("OlderThanXDays", "createdon", -1): "from 0 to 365,000",
    call("OlderThanXYears", "createdon", 9999): "from 0 to 1,000",
    call("NotIn", "id", "[]"): "is empty",
    call("In", "id", '["1_0"]'): "not a number",
    call("In", "id", "[null]"): "not null",
    call("In", "name", '["\\u0000"]'): "NUL",
    call("Between", "id", "[1]"): "takes 2 values",
    call("NotBetween", "id", "[2,1]"): "lower bound",
    f"name eq '{'é' * 17_000}'": "32 KiB",
    " or ".join(["paused"] * 501): "500 conditions",
    " or ".join(["a/b/c/d/e"] * 251): "1,000 links",
    "(" * 51 + "paused" + ")" * 51: "50 levels",
    "(" * 16_000 + "paused" + ")" * 16_000: "50 levels",
    "not " * 8000 + "paused": "50 levels",
    "paused or paused and (" * 26 + "paused" + ")" * 26: "50 levels",
    "f(" * 10_000 + ")" * 10_000: "no function 'f'",
}


@pytest.mark.parametrize("text", REFUSALS, ids=lambda text: ascii(text[:50]))
def test_refusals(text):
    with pytest.raises(InvalidInput, match=r"^filter: ") as refused:
        compiled(text)
    assert REFUSALS[text] in str(refused.value)
    assert len(str(refused.value).encode()) < 300


@pytest.mark.parametrize(
    "tree",
    [
        And(()),
        Condition("id", "like", (1,)),
        Condition("id", "eq", ()),
        Condition("score", "lt", (float("nan"),)),
        Condition("createdon", "lt", (datetime(2030, 1, 1),)),
    ],
)
def test_a_tree_from_elsewhere_is_checked_too(tree):
    with pytest.raises(InvalidInput, match=r"^filter: "):
        compile_filter(tree, JOB)


def test_a_name_that_fits_two_properties_is_refused():
    entity = Entity("job", {"ownerid": table.c.name, "_ownerid_value": table.c.id})
    assert entity.resolve("ownerid") == "ownerid"
    with pytest.raises(InvalidInput, match="could be"):
        entity.resolve("OwnerId")


def test_equality_is_plain_and_bound():
    assert str(compiled("id eq 12345")) == "filters.job.id = :param_1"


def by_status(condition):
    return condition.property == "statuscode"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("StatusCode eq 30 or id eq 2", "1"),
        ("statuscode ge 10 and paused", "13"),
        ("not (statuscode eq 30)", ""),
        ("(statuscode eq 30 and id eq 2) or paused", ""),
    ],
)
def test_selected_by(database, text, expected):
    assert ids(database, selected_by(parse_filter(text), JOB, by_status)) == expected


def test_filters_at_the_limits_run(database):
    widest = " or ".join(["id eq 1"] * 449 + ["statuscode eq 10"])
    deepest = "id eq 9 or id gt 0 and (" * 24 + f"id gt 0 and ({widest})" + ")" * 24
    assert ids(database, compiled(deepest)) == "12"
    assert ids(database, selected_by(parse_filter(deepest), JOB, by_status)) == "2"
    assert ids(database, compiled("not (" * 50 + "contains(name,'lp')" + ")" * 50)) == "1"
    assert ids(database, compiled(f"contains(name,'{'%_' * 16_000}')")) == ""
    assert ids(database, compiled(f"contains(name,'[a]{'%' * 997}')")) == "13"
    assert ids(database, compiled(f"contains(name,'[a]{'%_' * 498}')")) == ""


def evaluate(tree, row):
    """Whether the row matches, and whether it does so through a condition on its status."""
    match tree:
        case Not(part):
            return not evaluate(part, row)[0], False
        case And(parts) | Or(parts):
            matches, through = zip(*(evaluate(part, row) for part in parts), strict=True)
            matched = all(matches) if isinstance(tree, And) else any(matches)
            return matched, matched and any(through)
    (value,) = tree.values
    sides = row[tree.property], row[value.name] if isinstance(value, Property) else value
    sides = [side.lower() if isinstance(side, str) else side for side in sides]
    comparable = tree.operator in ("eq", "ne") or None not in sides
    test = getattr(operator, tree.operator, None) or getattr(str, tree.operator)
    matched = comparable and test(*sides)
    return matched, matched and by_status(tree)


def conditions(names, operators, values):
    return st.builds(
        Condition,
        st.sampled_from(names.split()),
        st.sampled_from(operators.split()),
        st.tuples(st.sampled_from(values)),
    )


trees = st.recursive(
    conditions("statuscode retries", "eq ne gt ge lt le", [0, 10, 30, Property("retries")])
    | conditions("statuscode name paused", "eq ne", [None])
    | conditions("name", "eq ne lt contains startswith endswith", ["ALPHA", "a", "É", ".", "\\"]),
    lambda inner: (
        st.builds(Not, inner)
        | st.builds(And, st.lists(inner, min_size=2, max_size=3).map(tuple))
        | st.builds(Or, st.lists(inner, min_size=2, max_size=3).map(tuple))
    ),
    max_leaves=12,
)


@seeded
@given(trees)
def test_random_trees_agree_with_python(database, tree):
    for index, clause in enumerate([compile_filter(tree, JOB), selected_by(tree, JOB, by_status)]):
        expected = "".join(str(row["id"]) for row in ROWS if evaluate(tree, row)[index])
        assert ids(database, clause) == expected


@st.composite
def damaged_filters(draw):
    text = draw(st.sampled_from(list(MATCHES)))
    at = draw(st.integers(0, len(text)))
    noise = draw(st.text("()[]^-%_\\'\",=09eT:. ", max_size=3))
    return text[:at] + noise + text[at + draw(st.integers(0, 2)) :]


@settings(seeded, max_examples=300)
@given(st.text() | damaged_filters())
def test_any_text_runs_or_is_refused(database, text):
    with suppress(InvalidInput):
        ids(database, compiled(text))


def test_importing_builds_no_parser():
    script = (
        "from runyard.query import compile, parse, syntax\n"
        "assert not syntax._parser.cache_info().currsize"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
