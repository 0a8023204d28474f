import asyncio
import collections
import random
import sys

from tests.harness import answers, tool, until
from toolcrib import Caller
from toolcrib.resources.kinds import APPROVAL

REPLICA = """
import asyncio, os, random, sys
from toolcrib import Caller, Toolbox

namespace, kubeconfig, file, seed, *names = sys.argv[1:]
journal, chance = os.open(file, os.O_WRONLY | os.O_APPEND), random.Random(seed)

async def echo(n):
    os.write(journal, f"start {n}\\n".encode())
    await asyncio.sleep(chance.uniform(0, 0.05))
    os.write(journal, f"end {n}\\n".encode())

async def main():
    async with Toolbox.connect(namespace, "bot", kubeconfig) as box:
        box.register(echo)
        calls = iter(chance.sample(list(enumerate(names)), len(names)))
        async def resume():
            for n, name in calls:
                await box.resume(name, Caller(user=f"u-{n}"))
        await asyncio.gather(resume(), resume())

asyncio.run(main())
"""


async def test_of_200_calls_resumed_by_processes_that_are_killed_none_runs_twice(space, box, tmp_path):
    await space.put(tool("pay", approval={}, limits={"timeout": "2s"}))
    names = [(await answers(box, "pay", "pending", {"n": n}, Caller(user=f"u-{n}"))).approval for n in range(200)]
    for name in names:
        await space.cluster.patch(APPROVAL, name, {"spec": {"decisions": {"admin": {"verdict": "Approve"}}}})
    journal, chance = tmp_path / "journal", random.Random(5)
    journal.touch()

    def start():
        arguments = space.name, space.agent_kubeconfig, journal, str(chance.random()), *names
        return asyncio.create_subprocess_exec(sys.executable, "-c", REPLICA, *arguments)

    replicas = [await start() for _ in range(3)]
    for progress in sorted(chance.sample(range(1, 150), 9)):
        await until(lambda progress=progress: journal.read_text().count("start") >= progress, 60)
        victim = replicas.pop(chance.randrange(2))
        if victim.returncode is None:
            victim.kill()
        await victim.wait()
        replicas.append(await start())
    assert [await replica.wait() for replica in replicas] == [0, 0, 0]

    async def ended():
        phases = {item["metadata"]["name"]: item["status"]["phase"] for item in await space.all(APPROVAL)}
        return "Running" not in phases.values() and phases

    phases, lines = await until(ended, 60), collections.Counter(journal.read_text().splitlines())
    assert max(lines.values()) == 1 and set(phases.values()) == {"Succeeded", "Unknown"}
    for n, name in enumerate(names):
        if phases[name] == "Succeeded":
            assert lines[f"end {n}"]
        else:
            assert (await box.resume(name, Caller(user=f"u-{n}"))).reason == "outcome_unknown"
    assert not box.ran
