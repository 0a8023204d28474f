"""Keeps a catalogue current with files on disk."""

import asyncio
import logging
import os
import time
from collections.abc import Sequence

from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.snapshot import PolicySet
from toolcrib.resources import manifests
from toolcrib.state.compile import server_of
from toolcrib.state.format import ToolState, Unreadable
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.sources.folder import Folder, compile_files

log = logging.getLogger("toolcrib")


class FileSource:
    """Polls files for changes, and swaps them into a catalogue. It also gives the Secrets that they hold."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        self._paths = paths
        self._secrets: dict[str, Json] = {}
        self._stamps: object = None

    async def read(self, name: str) -> dict[str, str]:
        """A Secret comes from the same files."""
        return usable(name, self._secrets.get(name))

    async def start(self, catalogue: Catalogue, background: Background) -> None:
        await self._reload(catalogue)
        background.start(self._follow(catalogue))

    async def _follow(self, catalogue: Catalogue) -> None:
        pause, reported = 0.25, ""
        while True:
            await asyncio.sleep(pause)
            started = time.monotonic()
            try:
                await self._reload(catalogue)
                reported = ""
            except (ToolcribError, OSError) as error:
                if reported != (reported := str(error)):
                    log.error("keeping the tools and policies last loaded:\n%s", error)
            pause = min(0.25 + 10 * (time.monotonic() - started), 5)

    async def _reload(self, catalogue: Catalogue) -> None:
        if folder := await asyncio.to_thread(self._compile_if_changed):
            old = catalogue.snapshot
            states: dict[str, ToolState | Unreadable | None] = dict.fromkeys(old.tools.keys() - folder.tools.keys())
            for name, (state, _) in folder.tools.items():
                if name not in old.tools or old.tools[name].state != state:
                    states[name] = state
            self._secrets = folder.secrets
            if folder.servers.keys() - {server_of(manifest.resource) for _, manifest in folder.tools.values()}:
                log.warning("only the operator discovers a ToolServer's tools: here, each needs a Tool in the files")
            catalogue.swap(old.changed(states, PolicySet(policy for policy, _ in folder.policies.values())))

    def _stat(self) -> list[tuple[os.PathLike[str], int, int]]:
        return [(file, (stat := file.stat()).st_mtime_ns, stat.st_size) for file in manifests.find(self._paths)]

    def _compile_if_changed(self) -> Folder | None:
        stamps = self._stat()
        if stamps == self._stamps:
            return None
        if self._stamps is not None:
            time.sleep(0.05)  # An editor empties a file before it writes it, and that must not lift a policy.
        folders, problems = compile_files(manifests.find(self._paths), merge=True)
        if self._stamps is not None and self._stat() != stamps:
            return None
        self._stamps = stamps
        if problems:
            raise ToolcribError("\n".join(map(str, problems)))
        return folders[0] if folders else Folder()
