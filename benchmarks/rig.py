"""What the benchmarks share: a real local system, and how a result is stated."""

import asyncio
import contextlib
import functools
import itertools
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness import Space, System, condition, corpus_tools, policy, tool, until
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.resources.kinds import TOOL
from toolcrib.state.compile import compile_tool

SEARCH = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"type": "integer", "maximum": 100},
        "exact": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["query", "limit", "exact", "tags"],
}


def shown(value, unit):
    if unit != "s":
        return f"{value:,.0f} {unit}"
    scale, name = next((s for s in ((1, "s"), (1e-3, "ms")) if value >= s[0]), (1e-6, "µs"))
    return f"{value / scale:.3g} {name}"


@dataclass
class Row:
    """`target` bounds ours divided by theirs: from below for a rate, from above for anything else."""

    work: str
    ours: float
    beside: str = ""
    theirs: float | None = None
    target: float | None = None
    unit: str = "s"

    def __str__(self):
        cells = [self.work, shown(self.ours, self.unit), self.beside, "", "", ""]
        if self.theirs:
            ratio, rate = self.ours / self.theirs, self.unit.startswith("calls")
            cells[3:5] = shown(self.theirs, self.unit), f"{ratio:.2f}"
            if self.target:
                met = ratio >= self.target if rate else ratio <= self.target
                cells[5] = f"{'≥' if rate else '≤'} {self.target}: {'met' if met else '**missed**'}"
        return f"| {' | '.join(cells)} |"


async def interleaved(*contenders, rounds=15, repeat=1, clock=time.perf_counter, settle=0):
    """The median seconds that each takes. They take turns, so that a noisy moment hits them all."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, samples in zip(contenders, times, strict=True):
            started = clock()
            for _ in range(repeat):
                await contender()
            await asyncio.sleep(settle)  # Whatever was put off until the loop is free counts too.
            samples.append((clock() - started) / repeat)
    return [statistics.median(samples[1:]) for samples in times]


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self._system = None
        self._numbers = itertools.count()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls):
        with tempfile.TemporaryDirectory() as folder:
            rig = cls(Path(folder))
            try:
                yield rig
            finally:
                rig.reset()

    def reset(self):
        """The next `space` gets a new, empty system."""
        if self._system:
            self._system.close()
        self._system = None

    @contextlib.asynccontextmanager
    async def space(self):
        self._system = self._system or System(self.folder / f"system-{next(self._numbers)}")
        async with Cluster(self._system.kubeconfig, namespace=f"bench-{next(self._numbers)}") as cluster:
            space = Space(self._system, cluster)
            await space.open()
            yield space


@functools.cache
def _real():
    return [resource["spec"] for resource in corpus_tools() if compile_tool(resource).state]


def definition(number):
    """A real server's description and schema, from the corpus. Without the corpus, a small one."""
    spec = _real()[number % len(_real())] if _real() else {"description": "Search.", "parameters": SEARCH}
    return {key: spec[key] for key in ("description", "parameters")}


async def fill(space, start, stop, content=lambda _: {"parameters": SEARCH}):
    """Creates the tools tool-START to tool-STOP, and waits until all are Ready."""
    numbers = iter(range(start, stop))

    async def create():
        for number in numbers:
            await space.cluster.create(TOOL, tool(f"tool-{number}", group=f"g{number % 100}", **content(number)))

    async def ready():
        await asyncio.sleep(1)
        last = await space.cluster.get(TOOL, f"tool-{stop - 1}")
        return condition(last) and all(map(condition, await space.all(TOOL)))

    await asyncio.gather(*(create() for _ in range(8)))
    await until(ready, 900)


async def guard(space, count):
    """Policies for the groups that `fill` makes. Each bans a tenant, but every tenth has a rule on the arguments."""
    on_arguments = {"action": "Deny", "when": "args.limit > 50"}
    await space.put(
        *(
            policy(f"p{n}", on_arguments, tools={"groups": [f"g{n}"]})
            if n % 10 == 1
            else policy(f"p{n}", tools={"groups": [f"g{n}"]}, callers={"tenants": [f"banned-{n}"]})
            for n in range(count)
        )
    )


@contextlib.asynccontextmanager
async def direct_watch(space, kind, on_event, events=("MODIFIED",)):
    """The floor: a bare watch on the resource that is being patched."""
    _, start = await space.cluster.list(kind, space.name, metadata_only=True)

    async def follow(version):
        while True:
            async for event, item in space.cluster.watch(kind, space.name, version):
                version = int(item["metadata"]["resourceVersion"])
                if event in events:
                    on_event(item)

    task = asyncio.create_task(follow(start))
    try:
        yield
    finally:
        task.cancel()
