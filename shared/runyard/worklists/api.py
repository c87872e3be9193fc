"""`Client.lists`."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path, PurePath
from typing import Any, Literal
from zoneinfo import ZoneInfo

from sqlalchemy import func, select

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import InvalidInput, NotFound
from runyard.fleet.changes import require_group
from runyard.flows.catalog import Flows
from runyard.garbage import uncollected
from runyard.queues.entries import among
from runyard.runs.models import Batch, Mode, Priority, Run, State
from runyard.runs.requests import checked_request
from runyard.runs.submit import submit
from runyard.stores import lookup
from runyard.stores.connect import Stores
from runyard.stores.tables import group, run
from runyard.values import escaped, validated
from runyard.worklists import keys
from runyard.worklists.columns import Columns
from runyard.worklists.files import read_table
from runyard.worklists.models import ListRow, Reading, Submission
from runyard.worklists.rows import Item, OnRows, items_of, typed_defaults
from runyard.worklists.schema import Schema
from runyard.worklists.totals import without_totals

_PREVIEW_ROWS = 20
_ANY_INPUTS: Schema = {"additionalProperties": True}


class WorkLists:
    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._caller = caller
        self._policy = Policy(stores, caller)

    def submit(
        self,
        flow: str,
        source: str | os.PathLike[str] | bytes,
        *,
        target: str,
        filename: str | None = None,
        batch: str | None = None,
        again: bool = False,
        dry_run: bool = False,
        inputs: Mapping[str, Any] | None = None,
        run_as: str | None = None,
        mode: Mode | str = "unattended",
        priority: Priority | str = "normal",
        requires: Iterable[str] = (),
        timeout: float | None = None,
        check: bool = True,
        encoding: str = "utf-8-sig",
        sheet: str | None = None,
        decimal: Literal[".", ","] | str | None = None,
        dates: Literal["dmy", "mdy", "ymd"] | str | None = None,
        timezone: ZoneInfo | str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore: Iterable[str] = (),
        totals: bool = True,
        on_rows: OnRows | None = None,
    ) -> Submission:
        """Queue a run for each row that was not submitted before, all or none.

        `source` is a path, or a file's bytes with its `filename`. `on_rows(done, total)` is called
        as the rows are checked.
        """
        options = {
            "encoding": encoding,
            "sheet": sheet,
            "decimal": decimal,
            "dates": dates,
            "timezone": timezone,
            "columns": columns or {},
            "ignore": [ignore] if isinstance(ignore, str) else ignore,
            "totals": totals,
        }
        reading = validated(Reading.model_validate, options)
        shared = {"flow": flow, "target": target, "priority": priority, "check": check}
        shared |= {"run_as": run_as, "mode": mode, "timeout": timeout, "batch": batch}
        # A bad argument is not a row's fault. Rows may yet supply the user that a mode needs.
        sample = checked_request(shared | {"requires": requires, "run_as": run_as or "anyone"})
        postgres = self._stores.postgres
        require_group(postgres, target, "target", self._policy.visible(group))
        schema = self._schema(flow, target, check)
        shared = {name: value for name, value in shared.items() if value is not None}
        shared["inputs"] = typed_defaults(inputs, schema, reading)
        if sample["requires"]:
            shared["requires"] = sample["requires"]

        content, name = _content(source, filename)
        with _naming(name), uncollected():
            items, notes = _read(content, name, schema, reading, shared, on_rows)
            keys.give_keys(items)
            earlier = keys.earlier_runs(postgres, self._caller.user, flow, items)
            if not again:
                keys.refuse_changed(postgres, items, earlier)
            batch = batch or self._batch_name(name, items, again)
            return self._submit(items, earlier, batch, again, dry_run, notes)

    def status(self, submission: Submission) -> Batch:
        """The counts for the list's own rows, in whichever batches their runs are."""
        by_key = keys.keyed(self._caller.user, submission.flow, list(submission.keys))
        by_id = among(submission.repeats)
        query = select(
            func.count().label("total"),
            *(
                func.count().filter(run.c.state == state.value).label(state.value)
                for state in State
            ),
            func.coalesce(func.min(run.c.enqueued_on), func.now()).label("enqueued_on"),
        )
        [counts] = self._stores.postgres.rows(
            query.where(by_key | by_id, self._policy.visible(run))
        )
        return Batch(name=submission.batch, retried=0, **counts._asdict())

    def wait(
        self,
        submission: Submission,
        timeout: float | None = None,
        on_status: Callable[[Batch], object] | None = None,
    ) -> Batch:
        """The `status` once every row's run has ended, or `TimeoutError`."""
        status, next_look = self.status(submission), 0.0

        def has_ended() -> bool:
            nonlocal status, next_look
            if not status.done and (began := time.monotonic()) >= next_look:
                status = self.status(submission)
                # Counting a long list must leave Postgres to the runs.
                next_look = began + 5 * (time.monotonic() - began)
            if on_status:
                on_status(status)
            return status.done

        lookup.wait(f"The list of batch {submission.batch!r}", has_ended, timeout)
        return status

    def _schema(self, flow: str, target: str, check: bool) -> Schema:
        try:
            return Flows(self._stores, self._caller).get(flow, target).inputs_schema or _ANY_INPUTS
        except NotFound:
            if check:
                raise
            return _ANY_INPUTS

    def _batch_name(self, filename: str, items: list[Item], again: bool) -> str:
        """A dry run foretells it, and next month's file of the same name gets another."""
        stem = re.sub(r"\W+", "-", PurePath(filename).stem).strip("-")[:100] or "list"
        parts = [self._caller.user, items[0].request["flow"], *(it.request["key"] for it in items)]
        digest = blake2b("\n".join(parts).encode(), digest_size=4).hexdigest()
        return f"{stem}-{secrets.token_hex(4) if again else digest}"

    def _submit(
        self,
        items: list[Item],
        earlier: dict[str, Any],
        batch: str,
        again: bool,
        dry_run: bool,
        notes: list[str],
    ) -> Submission:
        wanted, known = [], []
        for item in items:
            item.request["batch"] = batch
            if (held := earlier.get(item.request["key"])) and not again:
                known.append((item.request, held))
                continue
            if held:  # The key stays with the first run.
                item.request["key"] = None
            wanted.append(item)
        elsewhere = sum(
            (it["target"], it["account"]) != (held.target, held.account) for it, held in known
        )
        if elsewhere:
            notes.append(f"Of those already submitted, {elsewhere:,} had another target or user.")
        batches = [held.batch for _, held in known]
        if dry_run:
            self._policy.require_submit(item.request for item in wanted)
            runs = []
        else:
            runs = self._store(wanted)
        # Someone may have submitted the same rows since they were looked up.
        pairs = list(zip(wanted, runs, strict=False))
        batches += [made.batch for item, made in pairs if str(made.id) != item.request["id"]]
        new = len(items) - len(batches)
        earlier_batches = tuple(dict.fromkeys(filter(None, batches)))
        return Submission(
            flow=items[0].request["flow"],
            batch=batch if new or not earlier_batches else earlier_batches[0],
            new=new,
            already_submitted=len(batches),
            earlier_batches=earlier_batches,
            notes=tuple(notes),
            dry_run=dry_run,
            preview=tuple(_previewed(it, earlier) for it in items[: _PREVIEW_ROWS * dry_run]),
            keys=tuple(key for item in items if (key := item.request["key"])),
            repeats=tuple(made.id for _, made in pairs if not made.key),
        )

    def _store(self, items: list[Item]) -> list[Run]:
        try:
            return submit(self._stores, self._caller, [it.request for it in items], None, bulk=True)
        except InvalidInput as error:
            told = re.sub(
                r"^runs\[(\d+)\]:", lambda at: f"row {items[int(at[1])].row},", str(error)
            )
            raise InvalidInput(told) from None


def _content(source: str | os.PathLike[str] | bytes, filename: str | None) -> tuple[bytes, str]:
    if isinstance(source, bytes):
        if not filename:
            raise InvalidInput("filename: bytes need one, such as list.csv, to tell their format")
        return source, filename
    try:
        return Path(source).read_bytes(), filename or Path(source).name
    except (OSError, TypeError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(escaped(f"Cannot read {source}: {cause}.", 500)) from None


def _read(
    content: bytes,
    name: str,
    schema: Schema,
    reading: Reading,
    defaults: dict[str, Any],
    on_rows: OnRows | None,
) -> tuple[list[Item], list[str]]:
    columns = Columns(schema, defaults["inputs"], reading)
    table = read_table(content, name, columns, reading)
    places = columns.places(table)
    table = without_totals(table) if reading.totals else table
    return items_of(table, places, schema, reading, defaults, on_rows), table.notes


@contextmanager
def _naming(filename: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        told = f"Nothing was submitted from {filename}: {str(error).removesuffix('.')}."
        raise InvalidInput(escaped(told, 5000)) from None


def _previewed(item: Item, earlier: dict[str, Any]) -> ListRow:
    fields = {name: item.request.get(name) for name in ("run_as", "mode", "priority", "key")}
    new = fields["key"] not in earlier
    return ListRow.model_validate({"row": item.row, "new": new, "inputs": item.inputs, **fields})
