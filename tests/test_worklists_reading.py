"""A list gives the same runs however it was saved, or a message with the row and the cause."""

from datetime import date
from io import BytesIO

import openpyxl
import pytest

from runyard import InvalidInput
from samples.site import SAMPLES, sample_site

CLEAN = (SAMPLES / "invoices.csv").read_text()
GERMAN = (
    "Rechnungen Januar;;;;;;;\r\n;;;;;;;\r\n"
    " Invoice ;VENDOR;Amount;Due;Copies;Urgent;Currency;Priority;\r\n"
    '="00017";Müller, Söhne & Co;1.234,56 €;31.01.2027;1;WAHR;eur;High;\r\n\r\n'
    "00018;O'Neill Ltd ;99,95;01.02.2027;1.200,0;FALSCH;usd;;\r\n"
    '00019;"The ""Blue"" Café";20,25-;04.03.2027;;FALSCH;Eur\r\n'
)
AMERICAN = (
    "priority\tinvoice\tvendor\tamount\tdue\tcopies\turgent\tcurrency\r"
    "HIGH\t00017\tMüller, Söhne & Co\t$1,234.56\t1/31/2027\t1.0\tYes\tEUR\r"
    "\t00018\tO'Neill Ltd\t$99.95\t2/1/2027 12:00 AM\t1,200\tNo\tUSD\r"
    '\t00019\tThe "Blue" Café\t($20.25)\tMarch 4, 2027\t\t0\tEUR\r'
    "\tTotal\t\t$1,314.26\r"
)


@pytest.fixture(scope="module")
def lists(stack, tmp_path_factory):
    with sample_site(stack, tmp_path_factory.mktemp("lists")) as site:
        yield site.yard.lists


@pytest.fixture
def read(lists):
    def read(content, flow="kinds", name="list.csv", **options):
        content = content.encode() if isinstance(content, str) else content
        return lists.submit(flow, content, filename=name, target="g", dry_run=True, **options)

    return read


def inputs(submission):
    return [row.inputs for row in submission.preview]


def work(submission):
    return [row.model_dump(exclude={"row"}) for row in submission.preview]


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book.worksheets[0])
    book.save(saved := BytesIO())
    return saved.getvalue()


def test_the_clean_sample_is_typed_by_the_flow(read):
    first, _, last = read(CLEAN, "post").preview
    assert (first.row, first.priority, last.priority) == (2, "high", "normal")
    assert first.inputs == {
        "invoice": "00017",
        "vendor": "Müller, Söhne & Co",
        "amount": "1234.56",
        "due": "2027-01-31",
        "copies": 1,
        "urgent": True,
        "currency": "EUR",
    }
    assert "copies" not in last.inputs


SAVED = {
    "german.csv": ("\ufeff" + GERMAN, {}),
    "declared.csv": ("sep=;\r\n" + GERMAN, {}),
    "windows.csv": (GERMAN.encode("cp1252"), {"encoding": "cp1252"}),
    "american.txt": (AMERICAN.encode("utf-16"), {"encoding": "utf-16"}),
    "repeated.CSV": (CLEAN.replace("00019", CLEAN.splitlines()[0] + "\n00019"), {}),
    "renamed.csv": (CLEAN.replace("invoice", "Nr."), {"columns": {"nr": "invoice"}}),
    "invoices.xlsx": ((SAMPLES / "invoices.xlsx").read_bytes(), {}),
    "invoices.jsonl": ((SAMPLES / "invoices.jsonl").read_bytes(), {}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_list_saved_another_way_gives_the_same_runs_and_keys(read, name):
    content, options = SAVED[name]
    assert work(read(content, "post", name, **options)) == work(read(CLEAN, "post"))


@pytest.mark.parametrize(
    ("name", "cells", "options", "expected"),
    [
        ("amount", "1.234|2.5", {}, ["1.234", "2.5"]),
        ("amount", "1.234|2,5", {}, ["1234", "2.5"]),
        ("amount", "1,234|0,125", {}, ["1.234", "0.125"]),
        ("amount", "1.234", {"decimal": ","}, ["1234"]),
        ("amount", "1 234,5|1'234.5|12,34,567.5", {}, ["1234.5", "1234.5", "1234567.5"]),
        ("amount", "12345678901234567890.01", {}, ["12345678901234567890.01"]),
        ("rate", "1E-05|+.5", {}, [0.00001, 0.5]),
        ("day", "01/02/2027|13/02/2027", {}, ["2027-02-01", "2027-02-13"]),
        ("day", "01/02/2027|02/13/2027", {}, ["2027-01-02", "2027-02-13"]),
        ("day", "1/2/27|2027-05-06", {"dates": "mdy"}, ["2027-01-02", "2027-05-06"]),
        ("day", "2027/1/2|02-Jan-2027|20270102|2.1.2027", {}, ["2027-01-02"] * 4),
        (
            "at",
            "2027-01-31 13:00|31/01/2027 1:00 PM|2027-01-31T12:00Z",
            {"timezone": "Europe/Berlin"},
            ["2027-01-31T13:00:00+01:00"] * 2 + ["2027-01-31T12:00:00+00:00"],
        ),
        ("clock", "9:30|12:05 am", {}, ["09:30:00", "00:05:00"]),
        ("span", "01:30:00", {}, ["PT1H30M"]),
        ("size", "small|LARGE|3.0", {}, ["Small", "Large", 3]),
        ("either", "007", {}, ["007"]),
        ("anything", "007", {}, ["007"]),
        ("lines", '[{"article": 7, "price": 1.5}]', {}, [[{"article": "7", "price": "1.5"}]]),
    ],
)
def test_values_are_read_as_they_were_meant(read, name, cells, options, expected):
    content = "\n".join(["sep=;", name, *cells.split("|")])
    assert [row[name] for row in inputs(read(content, **options))] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "Title\n\namount\n5\n1.234",
            r"row 5, amount: '1.234' is 1.234 with decimal='\.' and 1234",
        ),
        ("sep=;\namount\n1.234\n1.5\n1,5", "row 2, amount: .* decimal="),
        ("amount\n$5\n€5", r"row 3, amount: '€5' is not in \$"),
        (
            "amount\nNaN\n5%\n1.2.3\n1 2",
            "row 2.*row 3.*row 4.*row 5, amount: '1 2' is not a number",
        ),
        ("day\n01/02/2027", "2027-02-01 with dates='dmy' and 2027-01-02 with dates='mdy'"),
        ("day\n13/02/27", "two-digit year"),
        ("day\n2027-02-30\n46418", "row 2, day: .* not a date.*row 3, day: .* not a date"),
        ("day\n2027-02-03 10:00", "has a time of day"),
        ("at\n2027-02-03 10:00", "timezone="),
        (
            'text,count\n"two\nlines",1\nb,0',
            "row 3, count: '0' should be greater than or equal to 1",
        ),
        ("count\n1.5", "not a whole number"),
        ("count\n" + "9" * 30, "row 2, inputs.count: an integer past 64 bits"),
        ("count\n" + "x\n" * 8, "And 3 more"),
        ("code\nabc\nABCD", "should match pattern.*at most 3 characters"),
        ("flag\nmaybe", "not true or false"),
        ("size\nhuge", "not one of Small, Large, 3"),
        ("uuid\n12", "row 2, uuid: '12' should be a valid UUID"),
        (
            'sep=;\nlines\n[{"article": "a", "price": 0}]',
            "at price, which should be greater than 0",
        ),
        ("text\n1.23457E+11", "has lost digits"),
        ("text\n#N/A", "a spreadsheet's error"),
        ("text\na\0b", "row 2, inputs.text: NUL"),
        ("text,priority\na,urgent", "row 2, priority: 'urgent' is not one of normal, high"),
        ("text,mode\na,attended", "row 2, run_as: an attended run needs"),
        ("text,key\na,k\nb,k", "row 3, key: 'k' is also the key of row 2"),
        (
            "text,amuont\na,1",
            "row 1: .* no input 'amuont'. Add columns={'amuont': 'amount'}",
        ),
        ("text,Text\na,b", "columns A and B are both text"),
        ("text,,count\na,b,1", "column B has no name"),
        ("a,1\nb,2", "there is no header"),
        ("text,amount,count\na,1,\nb,1,5,", "row 3 has 4 cells, and the header 3"),
        ('text,count\na,1\n"b,2\nc,3', "row 3 is not valid CSV"),
        ("text,amount\na,1\nb,2\nTotal,4", "row 4 looks like a total"),
        ("text,amount\na,1\nb,2\n,3", "row 4 looks like a total"),
        ("text,amount\na,1\nSubtotal,1\nb,2", "row 3 looks like a total"),
        ("text,amount,day\na,1,2027-01-31\nb,2,2027-01-31\nTotal,3,2027-01-31", "row 4 looks like"),
        ("amount,text\n1,a\n2,b\n3,Total\n4,c", "row 4 looks like a total"),
        ("text,amount\na,1\nb,1\nTotal Energies SE,2", "row 4 looks like a total"),
        ("text,amount\na,1\nAmount,Text\n2,b", "row 3 is a second header"),
        ("text,amount\na,1\ntext,amount,day\nb,2,2027-01-31", "row 3 is a second header"),
        ("day\n01.02.2027\n1/31/2027", "add one of them"),
        ("text\ncafé".encode("cp1252"), "line 2 is not utf-8 text.*encoding="),
        ("text,amount\na,1\n\nPrinted by Ana,", "row 4 looks like a footnote"),
        ("text\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_bad_list_is_refused_with_the_row_and_the_cause(read, content, message):
    with pytest.raises(InvalidInput, match=f"(?s)^Nothing was submitted from list.csv.*{message}"):
        read(content)


def test_empty_cells_and_missing_columns(read):
    content = "invoice,amount,copies\na,,\nb,2,3"
    assert inputs(read(content, "post", inputs={"amount": "1.5", "urgent": "yes"})) == [
        {"invoice": "a", "amount": "1.5", "urgent": True},
        {"invoice": "b", "amount": "2", "urgent": True, "copies": 3},
    ]
    with pytest.raises(InvalidInput, match="row 2, amount is empty"):
        read(content, "post")
    with pytest.raises(InvalidInput, match="there is no column for amount"):
        read("invoice\na", "post")
    with pytest.raises(InvalidInput, match="Did you mean 'amount'"):
        read(content, "post", inputs={"amont": 1})


def test_an_input_keeps_its_name_and_the_run_takes_a_prefix(read):
    [row] = read(
        "Key,Priority,Remark,Run key,run.priority,Run As\na,3,,k,high,ana", "clash"
    ).preview
    assert row.inputs == {"key": "a", "priority": 3, "remark": None}
    assert (row.key, row.priority, row.run_as) == ("k", "high", "ana")


def test_without_types_every_cell_is_text(read):
    assert inputs(read("Word\n007", "echo")) == [{"word": "007"}]
    assert inputs(read("Title\nA b;c\n01;Key", "new", check=False)) == [{"A b": "01", "c": "Key"}]


def test_what_is_left_out_is_told_or_asked_for(read):
    content = "January\ntext,amount,note\na,1,x\nb,2,\n,,checked\nTotal,3,"
    found = read(content, ignore="Note")
    assert [row.row for row in found.preview] == [3, 4]
    assert "header is row 2" in found.notes[0] and "Row 6 holds totals" in found.notes[1]
    assert read(content, ignore="Note", totals=False).new == 3


def test_a_workbook_gives_what_its_cells_show(read):
    def pad(sheet):
        sheet["A2"].number_format = "00000"

    rows = [["text", "amount", "anything"], [17, 0.1 + 0.2, 5], [1234, 1.234, date(2027, 1, 2)]]
    assert inputs(read(workbook(pad, List=rows), name="a.xlsx")) == [
        {"text": "00017", "amount": "0.3", "anything": "5"},
        {"text": "1234", "amount": "1.234", "anything": "2027-01-02"},
    ]


@pytest.mark.parametrize(
    ("value", "change", "message"),
    [
        ("#DIV/0!", None, "row 4, text: it holds the error #DIV/0!"),
        ("=1+1", None, "row 4, text: its formula has no result"),
        (1234567890123456789, None, "row 4, text: .* only 15 digits"),
        (None, lambda sheet: sheet.merge_cells("C3:C4"), "row 4, text: it is merged"),
        ("b", lambda sheet: sheet.cell(1_000_000, 16_000, "far"), "spans 1,000,000 rows"),
    ],
)
def test_a_cell_that_cannot_be_trusted_is_refused(read, value, change, message):
    rows = [[], [None, "count", "text"], [None, 1, "a"], [None, 2, value]]
    with pytest.raises(InvalidInput, match=message):
        read(workbook(change, List=rows), name="a.xlsx")


def test_one_sheet_is_read_and_never_a_guessed_one(read):
    sheets = {"Notes": [["Read me"]], "Jan": [["text"], ["a"]]}
    assert read(workbook(**sheets), name="a.xlsx").notes == ("Only the sheet 'Jan' was read.",)
    both = workbook(**sheets, Feb=[["text"], ["b"]])
    assert inputs(read(both, name="a.xlsx", sheet="feb")) == [{"text": "b"}]
    with pytest.raises(InvalidInput, match=r"sheets 'Jan', 'Feb'\. Choose one with sheet="):
        read(both, name="a.xlsx")


def test_json_keeps_its_types(read):
    content = (
        '{"anything": [1, 2.5], "either": 7, "amount": "1.234"}\n\n{"Amount": null, "text": 5}'
    )
    assert inputs(read(content, name="a.jsonl")) == [
        {"anything": [1, 2.5], "either": 7, "amount": "1.234"},
        {"amount": None, "text": "5"},
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": ', "row 3 is not JSON"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "row 1 has the same name twice"),
        ("a.jsonl", "[1]", "row 1 is not a JSON object"),
        ("a.jsonl", '{"rate": NaN}', "row 1, rate: NaN cannot be stored"),
        ("a.jsonl", '{"anything": "\\ud800"}', "row 1, inputs.anything: NUL and lone surrogates"),
        ("a.xlsx", "text\na", "cannot be read as a workbook"),
        ("a.pdf", "text\na", "Save it as .csv"),
    ],
)
def test_a_damaged_file_is_refused(read, name, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, name=name)


@pytest.mark.parametrize(
    ("code", "text"), [("00000;@", "00017"), ("00000_ ", "00017"), ('"INV-"0000', "INV-0017")]
)
def test_a_format_that_pads_a_number_is_kept(read, code, text):
    def pad(sheet):
        sheet["A2"].number_format = code

    assert inputs(read(workbook(pad, a=[["text"], [17]]), name="a.xlsx")) == [{"text": text}]
