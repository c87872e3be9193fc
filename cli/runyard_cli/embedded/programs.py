"""Finds Postgres and Redis on this machine, and otherwise fetches conda-forge's builds."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import platformdirs
lazy import rattler

from runyard.errors import Unavailable
from runyard.processes import posix

_OLDEST_POSTGRES, _OLDEST_REDIS = 15, 7


def postgres_folder(major: int | None) -> Path:
    """The folder of `postgres` and `initdb`. Existing data needs the version that wrote it."""
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)
    fetched = sorted(_cache().glob("postgresql*/fetched"), reverse=True)
    for program in [
        *_on_path("postgres"),
        *packaged,
        *(f.parent / "bin/postgres" for f in fetched),
    ]:
        found = _major(program)
        suits = found == major if major else found >= _OLDEST_POSTGRES
        if suits and program.with_name("initdb").exists():
            return program.parent
    if major:
        return fetch(f"postgresql-{major}", f"postgresql {major}.*")
    return fetch("postgresql", f"postgresql >={_OLDEST_POSTGRES}")


def redis_program() -> Path:
    for program in _on_path("redis-server"):
        if _major(program) >= _OLDEST_REDIS:
            return program
    return fetch("redis-server", f"redis-server >={_OLDEST_REDIS}") / "redis-server"


def _on_path(name: str) -> list[Path]:
    found = shutil.which(name)
    # Redis reads its role from the name it is called by, so only Postgres's links are followed.
    return [Path(found).resolve() if name == "postgres" else Path(found)] if found else []


def _major(program: Path) -> int:
    """0 for a program that cannot be run by the user who would have to."""
    try:
        said = subprocess.check_output([program, "--version"], cwd="/", **posix.unprivileged())
    except OSError, subprocess.CalledProcessError:
        return 0
    found = re.search(rb"(\d+)(\.\d|beta|rc)", said)
    return int(found[1]) if found else 0


def _cache() -> Path:
    # Root's own folders are closed to the user that Postgres then runs as.
    folder = platformdirs.site_cache_path if posix.unprivileged() else platformdirs.user_cache_path
    return folder("runyard")


def fetch(name: str, wanted: str) -> Path:
    """The folder of a conda-forge package's programs, which the cache keeps under `name`."""
    prefix, mask = _cache() / name, os.umask(0o022)
    try:
        if not (prefix / "fetched").exists():
            prefix.mkdir(parents=True, exist_ok=True)
            with (prefix / "lock").open("w") as lock:
                while not posix.try_lock(lock.fileno()):
                    time.sleep(0.2)
                print(f"Fetching {wanted} from conda-forge into {prefix}, once.", file=sys.stderr)
                asyncio.run(_install(wanted, prefix))
                (prefix / "fetched").touch()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(
            f"Cannot fetch {wanted}: {cause}. Check the network, or install it on this machine."
        ) from error
    finally:
        os.umask(mask)
    return prefix / "bin"


async def _install(wanted: str, prefix: Path) -> None:
    downloads = _cache() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [wanted],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=downloads, show_progress=True)
