"""The object store that keeps the audit trail."""

import asyncio
import contextlib
import os
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, TypeVar

from toolcrib.admin.audit import seals
from toolcrib.admin.audit.seals import Damaged, Name, Seal
from toolcrib.clients.audit_streams import Stream
from toolcrib.core.errors import ToolcribError

ARCHIVE = "TOOLCRIB_AUDIT_ARCHIVE"
CHECKPOINT = "checkpoint"
T = TypeVar("T")


class Archive:
    """Lists, reads and writes an archive's files. Every method raises ToolcribError if the store cannot be used.

    obstore takes its credentials, region and endpoint from each cloud's usual environment variables.
    """

    def __init__(self, address: str, *, create: bool = False) -> None:
        from obstore.store import LocalStore, from_url

        if not re.match(r"(s3|gs|az)://[^/@]+(/|$)|file:///", address):  # The text could hold a password.
            raise ToolcribError(f"{ARCHIVE} must be s3://BUCKET/PREFIX, gs://..., az://... or file:///FOLDER")
        self.address = address.rstrip("/")
        patience = {"retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}}
        options: dict[str, Any] = {"mkdir": create} if address.startswith("file:") else patience
        with self._using():
            self._store = from_url(address, **options)
        self._folder = self._store.prefix if isinstance(self._store, LocalStore) else None

    @classmethod
    def configured(cls, *, create: bool = False) -> Self | None:
        return cls(address, create=create) if (address := os.environ.get(ARCHIVE)) else None

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            raise ToolcribError(f"cannot use the archive {self.address}: {cause}") from None

    async def _folders(self, parent: str, key: str) -> list[str]:
        """The values of the folders that are named `key=VALUE`, in order."""
        with self._using():
            listed = await self._store.list_with_delimiter_async(parent)
        start = f"{parent}/{key}="
        return sorted(path.removeprefix(start) for path in listed["common_prefixes"] if path.startswith(start))

    async def namespaces(self) -> list[str]:
        return await self._folders("records", "namespace")

    async def days(self, namespace: str) -> list[str]:
        return await self._folders(f"records/namespace={namespace}", "day")

    async def names_on(self, stream: Stream, day: str) -> list[Name]:
        with self._using():
            listed = await self._store.list_with_delimiter_async(f"records/namespace={stream.namespace}/day={day}")
        paths = filter(None, (seals.PATH.fullmatch(each["path"]) for each in listed["objects"]))
        return sorted(Name(stream, day, int(path[4])) for path in paths if path[3] == stream.kind)

    async def names(self, stream: Stream, first_day: str = "", after: int = 0) -> AsyncGenerator[Name, None]:
        """The stream's segments from a day on, whose numbers are above `after`, in order."""
        for day in await self.days(stream.namespace):
            for name in await self.names_on(stream, day) if day >= first_day else ():
                if name.number > after:
                    yield name

    async def strays(self, namespace: str | None) -> AsyncGenerator[str, None]:
        """Files among the records that are not named as segments. Toolcrib passes over them, but DuckDB may not."""
        with self._using():
            async for batch in self._store.list_async(f"records/namespace={namespace}" if namespace else "records"):
                for each in batch:
                    if not seals.PATH.fullmatch(each["path"]):
                        yield each["path"]

    async def read(self, name: Name) -> bytes:
        with self._using():
            return bytes(await (await self._store.get_async(str(name))).bytes_async())

    async def seal(self, name: Name) -> Seal:
        """Unchecked, and without reading the records."""
        with self._using():
            start = await self._store.get_range_async(str(name), start=0, length=seals.HEADER_BYTES)
        with naming(name):
            return seals.seal_of(bytes(start))

    async def add(self, name: Name, segment: bytes) -> bool:
        """False if there is a segment of that name already. It is left as it is."""
        from obstore.exceptions import AlreadyExistsError

        with self._using():
            try:
                await self._store.put_async(str(name), segment, mode="create", use_multipart=False)
            except AlreadyExistsError:
                return False
            await self._flush(str(name))
        return True

    async def checkpoint(self) -> bytes | None:
        with self._using(), contextlib.suppress(FileNotFoundError):
            return bytes(await (await self._store.get_async(CHECKPOINT)).bytes_async())
        return None

    async def keep_checkpoint(self, checkpoint: bytes) -> None:
        with self._using():
            await self._store.put_async(CHECKPOINT, checkpoint)
            await self._flush(CHECKPOINT)

    async def _flush(self, path: str) -> None:
        """obstore leaves a file in the page cache, where a power cut would lose records that Redis has let go."""
        if self._folder:
            await asyncio.to_thread(_sync, [self._folder / each for each in (Path(path), *Path(path).parents)])


def _sync(paths: list[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def naming(name: Name) -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        raise ToolcribError(f"{name} {damage}. `toolcrib audit verify` checks the whole archive") from None


async def ahead(
    names: AsyncIterable[Name], fetch: Callable[[Name], Coroutine[Any, Any, T]], most: int
) -> AsyncGenerator[tuple[Name, T], None]:
    """Each name with what `fetch` gives for it, in order.

    Up to `most` are fetched at once, since a bucket is slow to answer. That number is reached gradually, so that a
    search which ends in its first segment has fetched few others.
    """
    started: deque[tuple[Name, asyncio.Task[T]]] = deque()
    width = 1
    try:
        async for name in names:
            started.append((name, asyncio.create_task(fetch(name))))
            if len(started) >= width:
                yield started[0][0], await started[0][1]
                started.popleft()
                width = min(width + 1, most)
        while started:
            yield started[0][0], await started[0][1]
            started.popleft()
    finally:
        for _, task in started:
            task.cancel()
        await asyncio.gather(*(task for _, task in started), return_exceptions=True)
