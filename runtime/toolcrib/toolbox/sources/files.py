"""Keeps a catalogue current with files on disk."""

import asyncio
import logging
import os
import time
from collections.abc import Sequence

from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError
from toolcrib.policy.snapshot import PolicySet
from toolcrib.resources import manifests
from toolcrib.resources.stdio import ADDRESSES
from toolcrib.state.format import ToolState, Unreadable
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.sources.folder import Folder, compile_files
from toolcrib.toolbox.sources.servers import FileServers

log = logging.getLogger("toolcrib")


class FileSource:
    """Polls files for changes, and swaps them into a catalogue. It also gives the Secrets that they hold."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        self._paths = paths
        self._folder, self._servers = Folder(), FileServers()
        self._stamps: object = None

    async def read(self, name: str) -> dict[str, str]:
        """A Secret comes from the same files."""
        return self._servers.addresses() if name == ADDRESSES else usable(name, self._folder.secrets.get(name))

    async def start(self, catalogue: Catalogue, background: Background) -> None:
        """Returns once each ToolServer has been read, or has failed to answer."""
        await self._reload(catalogue)
        await self._servers.first_answers()
        await self._publish(catalogue, self._folder)
        background.start(self._follow(catalogue))

    async def aclose(self) -> None:
        """Stops the stdio servers."""
        await self._servers.aclose()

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
                await self._publish(catalogue, self._folder)  # A change at an upstream must still be held back.
            pause = min(0.25 + 10 * (time.monotonic() - started), 5)

    async def _reload(self, catalogue: Catalogue) -> None:
        changed = await asyncio.to_thread(self._compile_if_changed)
        await self._publish(catalogue, changed or self._folder)

    async def _publish(self, catalogue: Catalogue, folder: Folder) -> None:
        """The discovered tools are worked out from the same files as the policies, and swapped in with them."""
        if folder is self._folder and not self._servers.has_news:
            return
        tools = await self._servers.tools(folder) | {name: state for name, (state, _) in folder.tools.items()}
        old = catalogue.snapshot
        states: dict[str, ToolState | Unreadable | None] = dict.fromkeys(old.tools.keys() - tools.keys())
        for name, state in tools.items():
            if name not in old.tools or old.tools[name].state != state:
                states[name] = state
        if folder is not self._folder:
            self._servers.follow(folder)
        self._folder = folder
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
