"""What a worker does for its attempts, wherever they execute: it keeps their secrets and files."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from runyard.errors import Unavailable
from runyard.processes import posix
from runyard.slots import masking
from runyard.slots.attempt import LOST, Attempt
from runyard.slots.lease import has_ended, process_mark
from runyard.slots.masking import Mask
from runyard.slots.threads import warn
from runyard.slots.vault import Vault
from runyard.stores.connect import Stores
from runyard.values import MAX_DATA_BYTES, MAX_NAME, escaped
lazy from runyard.stores import attachments

_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")


class Host:
    """An attempt calls the first four methods, through `ask`."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._vault = Vault(stores.settings.secrets_folder)
        self._vault.withhold()
        self._prefix = f"runyard.{stores.installation[:8]}."

    def secret(self, attempt: Attempt, name: str) -> str:
        return masking.remember(attempt.name, self._vault.read(name))

    def progress(self, attempt: Attempt, progress: dict[str, Any]) -> None:
        attempt.progress = progress

    def folder(self, attempt: Attempt) -> Path:
        if not attempt.folder:
            mark = process_mark().replace(":", "_")
            prefix = f"{self._prefix}{mark}.{attempt.id}.{attempt.number}."
            attempt.folder = Path(tempfile.mkdtemp(prefix=prefix))
        return attempt.folder

    def attach(self, attempt: Attempt, name: str, content: bytes) -> None:
        try:
            self._save(attempt, name, content)
        except Unavailable:  # The flow goes on, and the file is stored when it ends.
            file = self.folder(attempt) / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

    def collect(self, attempt: Attempt) -> None:
        """Attach what is in the attempt's folder, before its end is recorded."""
        assert attempt.folder
        for name, content in _files(attempt, attempt.folder):
            while True:
                try:
                    self._save(attempt, name, content)
                    break
                except Unavailable as error:
                    warn(error)
                    if attempt.stop_reason == LOST:
                        return
                    time.sleep(0.25)
        shutil.rmtree(attempt.folder, ignore_errors=True)

    def collect_orphans(self) -> None:
        """Attach what is in the folders of workers that have died on this machine."""
        for folder in Path(tempfile.gettempdir()).glob(f"{self._prefix}*"):
            with suppress(ValueError, OSError):
                mark, owner, number, _ = folder.name.removeprefix(self._prefix).split(".")
                if posix.is_mine(folder) and has_ended(mark.replace("_", ":")):
                    orphan = Attempt(str(UUID(owner)), int(number), "", "", "")
                    orphan.folder, masking.by_flow[""] = (
                        folder,
                        Mask(self._vault.everything(), for_data=True),
                    )
                    self.collect(orphan)

    def _save(self, attempt: Attempt, name: str, content: bytes) -> None:
        file = masked_file(attempt, name, content)
        attachments.save(self._stores.postgres, UUID(attempt.id), attempt.number, *file)


def masked_file(attempt: Attempt, name: str, content: bytes) -> tuple[str, bytes]:
    mask = masking.by_flow[attempt.name]
    name, masked = escaped(mask.text(name), MAX_NAME), mask.file(content)
    if masked != content:
        attempt.write(f"[A secret was masked in {name}]\n".encode())
    return name, masked


def _files(attempt: Attempt, folder: Path) -> Iterator[tuple[str, bytes]]:
    """Links are left out, since they may lead to any file that the agent can read."""
    for file in sorted(folder.rglob("*")):
        name = _CONTROLS.sub("_", file.relative_to(folder).as_posix())
        try:
            if file.is_symlink() or not file.is_file():
                continue
            if file.stat().st_size > MAX_DATA_BYTES:
                raise OSError(0, f"It is over the limit of {MAX_DATA_BYTES >> 20} MiB")
            content = file.read_bytes()
        except OSError as error:
            attempt.write(escaped(f"\n[{name} was not attached: {error.strerror}]\n").encode())
        else:
            yield name, content
