"""`up` and `down`."""

from pathlib import Path
from typing import Annotated

from typer import Option

Folder = Annotated[Path, Option("--dir", help="Where the system keeps its data and credentials.")]


def up(
    files: Annotated[list[Path] | None, Option("--filename", "-f", help="Files or folders to apply.")] = None,
    folder: Folder = Path(".toolcrib"),
    detach: Annotated[bool, Option("--detach", "-d", help="Return once it is ready.")] = False,
) -> None:
    """Run the whole system on loopback, with no Docker."""
    import asyncio

    from toolcrib.admin.local import supervisor

    if detach:
        supervisor.detach(folder, files or [])
    else:
        asyncio.run(supervisor.supervise(folder, files or []))


def down(folder: Folder = Path(".toolcrib")) -> None:
    """Stop what `up` started. Its data stays."""
    from toolcrib.admin.local import supervisor

    print("Stopped." if supervisor.stop(folder) else f"Nothing is running from {folder}.")
