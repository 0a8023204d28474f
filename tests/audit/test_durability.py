"""Real calls, a real archiver that is killed at random, and a store that goes away. `make soak-audit` runs it large."""

import asyncio
import contextlib
import os
import random
import signal

import pytest
from obstore.store import from_url

from tests.audit.rig import S3, Site
from tests.harness import names, tool, toolcrib, until
from toolcrib.clients.audit_streams import Stream

CALLS = int(os.environ.get("TOOLCRIB_AUDIT_CALLS", 4000))
LIVES = max(4, CALLS // 4000)


@contextlib.contextmanager
def unmounted(folder):
    folder.rename(aside := folder.with_name("aside"))
    folder.touch()
    try:
        yield
    finally:
        folder.unlink()
        aside.rename(folder)


@pytest.mark.parametrize("store", ["folder", "s3"])
async def test_every_call_is_archived_once_and_verifies(space, tmp_path, monkeypatch, store):
    chance, numbers = random.Random(store), iter(range(CALLS))
    await space.put(tool("t"))
    async with contextlib.AsyncExitStack() as stack:
        s3 = await stack.enter_async_context(S3.open(tmp_path / "s3")) if store == "s3" else None
        site = await stack.enter_async_context(Site.open(tmp_path, monkeypatch, **(s3.environment if s3 else {})))

        async def call(box, count):
            for _, n in zip(range(count), numbers, strict=False):
                assert (await box.call("t", {"n": n})).status == "ok"
                await asyncio.sleep(0 if n % 20 else chance.random() / 100)

        async def segments():
            return len([name async for name in site.archive.names(Stream(space.name, "calls"))])

        async def work(box):
            """Ends at a random moment, once the archivers have shown that they are at work."""
            before, count = await segments(), chance.randrange(CALLS // LIVES // 3, CALLS // LIVES * 2 // 3)
            await call(box, count // 2)

            async def has_written():
                return await segments() > before

            await until(has_written, 60)
            await call(box, count // 2)

        async with space.connect(redis_url=site.redis.url) as box:
            await until(lambda: names(box))
            for life in range(LIVES):
                with contextlib.ExitStack() as outage:
                    # Every other life has two archivers, as when a node is cut off and its pod is replaced.
                    async with contextlib.AsyncExitStack() as archivers:
                        starting = (site.program("--delay=5ms") for _ in range(1 + life % 2))
                        await asyncio.gather(*map(archivers.enter_async_context, starting))
                        await work(box)
                        if life % 4 == 2:
                            outage.enter_context(s3.away() if s3 else unmounted(site.files))
                            await call(box, CALLS // LIVES // 2)
            await call(box, CALLS)
        async with site.program() as archiver:
            archiver.send_signal(signal.SIGTERM)
            assert await archiver.wait() == 0

        assert [record["arguments"]["n"] for record in await site.archived(space.name)] == list(range(CALLS))
        said = (await toolcrib("audit", "verify")).stdout
        assert said.startswith(f"OK. {CALLS:,} records in ")
        print(said)

        files = from_url(site.archive.address)
        first, second, *_, last = sorted(each["path"] for each in await files.list_async("records").collect_async())
        content = {path: bytes(files.get(path).bytes()) for path in (first, second, last)}
        for changes, said in (
            ({second: content[second][:-1] + b"?"}, f"{second} was changed"),
            ({second: None}, f"{second} was removed"),
            ({first: content[second], second: content[first]}, f"{first} was moved or reordered"),
            ({last: None}, f"{last} was cut from the end"),
        ):
            for path, data in changes.items():
                files.put(path, data) if data else files.delete(path)
            assert said in (await site.problems())[0]
            for path in changes:
                files.put(path, content[path])
        assert await site.problems() == []
