"""Progress bars. They are drawn on standard error, and only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from runyard import Client
from runyard.runs.models import Batch
from runyard.stores import lookup
from runyard.worklists.models import Submission

type Update = Callable[[int, int, str], None]


@contextmanager
def progress_bar(label: str) -> Iterator[Update]:
    """Gives a function that takes how many are done, of how many, and a new label."""
    if not sys.stderr.isatty():
        yield lambda done, total, label: None
        return
    text = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), text)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total, label: bar.update(
            task, completed=done, total=total, description=label
        )


def watch_batch(yard: Client, name: str, timeout: float | None = None) -> Batch:
    """As `batches.wait`."""
    if not sys.stderr.isatty():
        return yard.batches.wait(name, timeout)
    with progress_bar("Waiting") as update:
        lookup.wait(f"Batch {name!r}", lambda: _draw(update, yard.batches.get(name)), timeout)
    return yard.batches.get(name)


def watch_list(yard: Client, submission: Submission) -> Batch:
    """As `lists.wait`."""
    with progress_bar("Waiting") as update:
        return yard.lists.wait(submission, on_status=lambda batch: _draw(update, batch))


def _draw(update: Update, batch: Batch) -> bool:
    ended = batch.total - batch.queued - batch.running
    update(ended, batch.total, f"{batch.running:,} running, {batch.failed:,} failed")
    return batch.done
