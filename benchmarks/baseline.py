"""From sending a change to a ClusterToolPolicy to its effect in many namespaces, beside direct ConfigMap writes."""

import asyncio
import contextlib
import statistics
import time

from benchmarks.rig import Row, direct_watch
from tests.harness import condition, tool, until
from tests.teams import cluster_policy
from toolcrib.resources.kinds import CLUSTER_POLICY, CONFIG_MAP, TOOL

NAMESPACES, WRITERS, ROUNDS = 100, 8, 5


class Arrivals:
    """Notes when something has arrived in the last of the namespaces."""

    def __init__(self):
        self._seen, self._everyone = set(), asyncio.Event()

    def note(self, namespace):
        self._seen.add(namespace)
        if len(self._seen) == NAMESPACES:
            self._everyone.set()

    async def time(self, work):
        self._seen.clear()
        self._everyone.clear()
        started = time.perf_counter()
        await work
        await self._everyone.wait()
        return time.perf_counter() - started


async def measure(rig):
    ours, theirs, generation = Arrivals(), Arrivals(), 0

    def on_swap(space, box):
        if any(policy.record["generation"] == generation for policy in box.catalogue.snapshot.policies.all):
            ours.note(space.name)

    def on_event(item):
        if item["metadata"]["name"] == "plain":
            theirs.note(item["metadata"]["namespace"])

    async with contextlib.AsyncExitStack() as stack:
        spaces = [await stack.enter_async_context(rig.space()) for _ in range(NAMESPACES)]
        cluster, boxes, plain = spaces[0].cluster, [], {}
        await cluster.create(CLUSTER_POLICY, cluster_policy("baseline", labels={"kubernetes.io/metadata.name": "none"}))
        for space in spaces:
            await space.cluster.create(TOOL, tool("t"))
            plain[space.name] = await space.cluster.create(CONFIG_MAP, CONFIG_MAP.new({"name": "plain"}))
            boxes.append(box := await stack.enter_async_context(space.connect(redis_url="")))
            box.catalogue.observers.append(lambda space=space, box=box: on_swap(space, box))
            await stack.enter_async_context(direct_watch(space, CONFIG_MAP, on_event))

        async def change(message):
            """Each change also selects every namespace, by a selector."""
            selector = {"matchLabels": None, "matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]}
            spec = {"namespaceSelector": selector, "rules": [{"action": "Deny", "message": message}]}
            await cluster.patch(CLUSTER_POLICY, "baseline", {"spec": spec})

        async def write(message):
            names = iter(plain)

            async def writer():
                for name in names:
                    plain[name] = await cluster.replace(CONFIG_MAP, plain[name] | {"data": {"a": message}}, name)

            await asyncio.gather(*(writer() for _ in range(WRITERS)))

        async def propagated():
            await asyncio.sleep(0.1)
            policy = await cluster.get(CLUSTER_POLICY, "baseline")
            found = condition(policy, "Propagated")
            return found and (found["status"], found["observedGeneration"]) == ("True", generation)

        times = []
        for generation in range(2, ROUNDS + 3):
            direct = await theirs.time(write(message := f"Change {generation}"))
            times.append((await ours.time(change(message)), direct))
            assert {(await box.call("t")).reason for box in boxes} == {"policy"}
            await until(propagated, 120)
    reached, written = map(statistics.median, zip(*times[1:], strict=True))
    work = f"a change to a ClusterToolPolicy reaching {NAMESPACES} namespaces"
    yield Row(work, reached, f"{NAMESPACES} direct ConfigMap writes", written, 3)
