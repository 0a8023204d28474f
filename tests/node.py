"""Node and pinned npm packages, installed on first use into Toolcrib's cache."""

import asyncio
import fcntl
import os
import shutil
from pathlib import Path

from tests.harness import run
from toolcrib.admin.local import programs
from toolcrib.core import jsontext

MAJOR = 20


async def program(major=MAJOR) -> Path:
    """The path of `node`: the machine's if it is new enough and has npm, or else conda-forge's."""
    found = shutil.which("node")
    if (
        found
        and shutil.which("npm")
        and int((await run(found, "-p", "parseInt(process.versions.node)")).stdout) >= major
    ):
        return Path(found)
    return await programs.installed((f"nodejs >={major}",)) / "node"


async def installed(*pinned_packages, major=MAJOR) -> Path:
    """The folder that holds `node_modules`, for packages such as `name@1.2.3`. Run them with `await program()`."""
    node = await program(major)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "toolcrib")
    folder = cache / f"npm-{jsontext.digest(sorted(pinned_packages), 8)}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            (folder / "package.json").write_text('{"private": true, "type": "module"}')
            environment = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
            options = "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--save-exact"
            await run("npm", "install", *options, *pinned_packages, cwd=folder, env=environment)
            (folder / "complete").touch()
    return folder
