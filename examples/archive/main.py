"""Three agents in two groups checksum and archive a folder, and one of them is killed midway.

With `runyard up` running:  python examples/archive/main.py SOURCE DESTINATION
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tarfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from runyard import Client, Run, RunyardError

FLOWS = Path(__file__).with_name("flows.py")
AGENTS = {
    "hasher": ["--group=hashers"],
    "archiver-1": ["--group=archivers", "--label=tar"],
    "archiver-2": ["--group=archivers", "--label=tar"],
}


def main(source: Path, destination: Path) -> None:
    names = files_in(source, leaving_out=destination)
    archives = [destination / f"{name}.tar.gz" for name in names]
    for archive in archives:
        archive.parent.mkdir(parents=True, exist_ok=True)

    with Client() as yard, ExitStack() as cleanup:
        agents = start_agents(yard, cleanup)
        sums = yard.runs.submit_many(
            {"flow": "checksum", "target": "hashers", "inputs": {"path": source / name}}
            for name in names
        )
        packs = yard.runs.submit_many(
            {
                "flow": "archive",
                "target": "archivers",
                "inputs": {"root": source, "name": name, "archive": archive},
            }
            for name, archive in zip(names, archives, strict=True)
        )
        yard.runs.wait(packs[len(packs) // 2])
        print("Halfway. Killing archiver-2.")
        agents["archiver-2"].kill()
        sums, packs = ([yard.runs.wait(run) for run in runs] for runs in (sums, packs))

    report(sums + packs)
    for archive, run in zip(archives, sums, strict=True):
        if checksum_inside(archive) != run.output:
            sys.exit(f"{archive} does not match its checksum.")
    lines = (f"{run.output}  {name}\n" for name, run in zip(names, sums, strict=True))
    (destination / "SHA256SUMS").write_text("".join(lines))
    print(f"All {len(names)} archives match their checksums.")


def files_in(source: Path, leaving_out: Path) -> list[Path]:
    names = []
    for folder, subfolders, files in os.walk(source):
        subfolders[:] = [
            it for it in subfolders if it[0] not in "._" and Path(folder, it) != leaving_out
        ]
        paths = (Path(folder, file) for file in files)
        names += [it.relative_to(source) for it in paths if it.is_file() and not it.is_symlink()]
    return sorted(names) or sys.exit(f"There are no files in {source}.")


def start_agents(yard: Client, cleanup: ExitStack) -> dict[str, subprocess.Popen[bytes]]:
    """On a real fleet, each of these commands runs on a machine of its own."""
    yard.machines.list()  # Fails here, once, if the stores are not up.
    agents = {}
    for name, options in AGENTS.items():
        command = [sys.executable, "-m", "runyard_cli", "agent", f"--app={FLOWS}", f"--name={name}"]
        # A short lease, so that the killed one is noticed soon.
        environment = os.environ | {"RUNYARD_LEASE_SECONDS": "4"}
        agents[name] = subprocess.Popen([*command, "--slots=2", *options], env=environment)
        cleanup.enter_context(agents[name])
        cleanup.callback(agents[name].terminate)
    while not AGENTS.keys() <= {machine.name for machine in yard.machines.list() if machine.ready}:
        if any(agent.poll() is not None for agent in agents.values()):
            sys.exit("An agent did not start.")
        time.sleep(0.1)
    return agents


def report(runs: list[Run]) -> None:
    for machine, count in sorted(Counter(str(run.machine) for run in runs).items()):
        print(f"{machine}: {count} runs")
    print(f"Started again after the kill: {sum(run.attempt > 1 for run in runs)}")
    for run in runs:
        if run.state != "succeeded":
            sys.exit(f"Run {run.id} {run.state}: {run.error_message}")


def checksum_inside(archive: Path) -> str:
    with tarfile.open(archive) as tar:
        return hashlib.file_digest(tar.extractfile(tar.next()), "sha256").hexdigest()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("source", "destination"):
        parser.add_argument(argument, type=lambda text: Path(text).resolve())
    try:
        main(**vars(parser.parse_args()))
    except RunyardError as error:
        sys.exit(f"Error: {error}")
