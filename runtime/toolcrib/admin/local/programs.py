"""The real control plane's programs, from conda-forge."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError

CONTROL_PLANE = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd", "redis-server")


async def installed(packages: tuple[str, ...] = CONTROL_PLANE) -> Path:
    """The folder that holds the packages' programs. Installs them on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "toolcrib")
    prefix = cache / jsontext.digest(packages, 8)
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            await _install(packages, prefix)
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path) -> None:
    import rattler

    names = ", ".join(package.split()[0] for package in packages)
    print(f"First use: installing {names} from conda-forge into {prefix}", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        megabytes = sum(record.size or 0 for record in records) // 10**6
        print(f"Downloading {len(records)} packages ({megabytes} MB)", file=sys.stderr, flush=True)
        await rattler.install(records, prefix, show_progress=True)
    except Exception as error:
        raise ToolcribError(f"cannot install {names} from conda-forge: {error}") from None
