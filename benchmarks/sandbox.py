"""Inline tools, beside the two unconfined ways to run code in another process."""

import asyncio
import itertools
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import add

from benchmarks.rig import Row, interleaved
from tests.harness import inline, publish
from toolcrib import Toolbox


async def measure(rig):
    numbers, loop = itertools.count(), asyncio.get_running_loop()
    async with Toolbox.from_files() as box:
        publish(box, inline("add", "def execute(a: int, b: int): return a + b"))

        async def warm():
            assert (await box.call("add", '{"a": 1, "b": 2}')).value == 3

        async def pooled():
            assert await loop.run_in_executor(pool, add, 1, 2) == 3

        async def fresh():
            publish(box, inline("new", f"def execute(): return {(number := next(numbers))}"))
            assert (await box.call("new")).value == number

        async def interpreter():
            subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)

        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            ours, theirs = await interleaved(warm, pooled, repeat=1000)
        yield Row("a warm sandboxed call", ours, "`ProcessPoolExecutor`, awaited", theirs, 0.5)
        ours, theirs = await interleaved(fresh, interpreter, repeat=10)
        yield Row("compiling a new revision, and its first call", ours, "`python -I -c pass`", theirs, 0.5)
