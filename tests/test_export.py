"""Exports hold every row that one may see, and nothing that a spreadsheet would calculate."""

import csv
import io
import json
from functools import partial

import pytest

from runyard import InvalidInput, export
from runyard_cli import main


def rows_of(pages, **dialect):
    text = "".join(pages)
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:], newline=""), **dialect))


def test_runs_come_in_pages_filtered_and_only_to_those_who_may_see_them(site, yard, monkeypatch):
    monkeypatch.setattr(export, "PAGE_ROWS", 2)
    yard.groups.create("g")
    runs = [site.submit(inputs={"n": n, "text": 'é,"\n'}, batch="b") for n in range(4)]
    site.submit()
    yard.runs.cancel(runs[1])

    rows = rows_of(export.runs_csv(yard, batch="b"))
    assert [(row["id"], json.loads(row["inputs"])) for row in rows] == [
        (str(run.id), run.inputs) for run in runs
    ]
    assert [row["id"] for row in rows_of(export.runs_csv(yard, state="Canceled"))] == [
        rows[1]["id"]
    ]
    yard.access.create_user("dana")
    assert rows_of(export.runs_csv(yard.acting_as("dana"))) == []
    with pytest.raises(InvalidInput, match="state"):
        export.runs_csv(yard, state="done")


def test_no_cell_is_a_formula_with_either_separator(site, yard):
    yard.groups.create("g")
    for text in ("=1+1", "+1", "-1+1", "@SUM(1)", " =1", "a;=1+1", 'a;"=1'):
        site.submit(inputs={"text": text}, key=text, run_as=text)
    site.submit()
    site.sql(r"UPDATE run SET error_message = E'a\n=1+1', output = '-5' WHERE key IS NULL")

    text = "".join(export.runs_csv(yard))
    for delimiter in ",;":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        starts = [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]
        assert starts in (["-5"], [])
    assert rows_of(text)[0]["key"] == "'=1+1"


def test_the_command_writes_a_file_or_prints(site, yard, monkeypatch, capsys, tmp_path):
    for name, value in site.settings.environment().items():
        monkeypatch.setenv(name, value)
    kept, canceled, deleted = (yard.jobs.enqueue("work", {"n": n}) for n in range(3))
    yard.jobs.cancel(canceled)
    yard.jobs.delete(deleted)

    assert main.run(["export", "jobs", "--name", "work", "--filter", "statecode eq 0"]) == 0
    [row] = rows_of(capsys.readouterr().out)
    assert (row["id"], row["status_code"], row["data"]) == (str(kept.id), "0", '{"n":0}')
    assert main.run(["export", "runs", "-o", str(tmp_path / "runs.csv")]) == 0
    assert (tmp_path / "runs.csv").read_text("utf-8-sig").startswith("id,flow,batch,key,state,")
    assert main.run(["export", "runs", "-o", str(tmp_path / "no/runs.csv")]) == 1
    assert "Cannot write" in capsys.readouterr().err


def test_a_number_is_not_taken_for_a_time(yard):
    for since in ("20270105", "-1.5", b"20270105", 20270105, 1.8e9):
        for search in (yard.runs.list, partial(export.runs_csv, yard)):
            with pytest.raises(InvalidInput, match="since: must be a time like"):
                search(since=since)
    assert yard.runs.list(since="2027-01-05T00:00:00Z") == []
