"""The archiver's rate, and finding one user's calls in a million records beside `zcat | grep`."""

import random
import re
import sys
import time
from datetime import UTC, datetime

import pytest

from benchmarks.rig import Row, interleaved
from tests.audit.rig import DAY, Site
from tests.harness import ROOT, run
from toolcrib.admin.audit.archiver import Draft
from toolcrib.admin.audit.seals import Head, checked
from toolcrib.clients.audit_streams import Extent, Stream

RECORDS, STREAMED, USERS = 1_000_000, 100_000, 1000


def gateway_rate():
    """The highest that was last published."""
    rates = re.findall(r"(?m)^\| gateway.*?\| ([\d,]+) calls/s", (ROOT / "docs/performance.md").read_text())
    return max(int(rate.replace(",", "")) for rate in rates)


def records(count, start, step):
    """As a Toolbox writes them, with arguments and results that differ from call to call."""
    chance = random.Random(1)
    for number in range(1, count + 1):
        at, user, order = start + number * step, chance.randrange(USERS), f"{chance.getrandbits(48):012x}"
        when = datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")
        caller = f'{{"agent":"bot","groups":["support"],"session":"chat-{user}-{number // 9999}","user":"u-{user}"}}'
        text = (
            f'{{"event":"call","time":"{when}","tool":"tool_{number % 20}","revision":"ccfcaa6e85de5f16","status":"ok",'
            f'"reason":"ok","rule":null,"caller":{caller},"seconds":{chance.randrange(99999) / 1e6},'
            f'"arguments":{{"order":"{order}","limit":10}},"result":"Order {order} was delivered.","traceId":null,'
            f'"policies":"5f16ccfcaa6e","writer":"85de5f16ccfcaa6e","number":{number}}}'
        )
        yield f"{int(at * 1000)}-{number}", text.encode()


async def archive(site, namespace, count):
    """Thirty days of records, in segments as the archiver makes them, without the trip through Redis."""
    draft = Draft(Stream(namespace, "calls"), Head())

    async def store():
        seal, segment = draft.sealed(site.key)
        await site.archive.add(seal.name, segment)
        return Draft(draft.stream, checked(segment, seal.name, site.key.public_key())[1])

    for added, entry in enumerate(records(count, time.time() - 30 * DAY, 30 * DAY / count), 1):
        while draft.take(Extent(added, added), [entry]) or draft.last != entry[0]:
            draft = await store()
    await store()


async def peak_memory(*command):
    """In MiB. A process of its own waits for the command, since the figure is the largest of all children."""
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    code += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int((await run(sys.executable, "-c", code, *command)).stdout) / 1024


async def measure(rig):
    (folder := rig.folder / "audit-trail").mkdir()
    with pytest.MonkeyPatch.context() as environment:
        async with Site.open(folder, environment) as site:
            with site.redis.client.pipeline(transaction=False) as batch:
                for id, text in records(STREAMED, time.time() - 10, 10 / STREAMED):
                    batch.xadd("toolcrib:tenth:audit", {"record": text}, id)
                batch.execute()

            def cpu():
                used = site.redis.client.info("cpu")
                return time.process_time() + used["used_cpu_sys"] + used["used_cpu_user"]

            started = cpu()
            await site.flush()
            rate = STREAMED / (cpu() - started)
            assert len(await site.archived("tenth")) == STREAMED
            yield Row("archiving, with Redis's share", rate, "the gateway's top rate", gateway_rate(), 2, "calls/s")

            await archive(site, "all", RECORDS)
            command = sys.executable, "-m", "toolcrib", "audit", "--since=90d", "-o", "json"
            found = set()

            async def ours():
                found.add((await run(*command, "-n", "all", "--user=u-17")).stdout)

            async def theirs():
                line = f"""zcat {site.files}/records/namespace=all/*/*.gz | grep -F '"user":"u-17"'"""
                found.add((await run("sh", "-c", line)).stdout)

            times = await interleaved(ours, theirs, rounds=3)
            assert len(found) == 1 and found.pop().count("\n") > RECORDS / USERS * 0.8
            yield Row("one user's calls in a million records", times[0], "`zcat \\| grep`", times[1], 1)
            large, small = [await peak_memory(*command, "-n", name, "--user=u-17") for name in ("all", "tenth")]
            yield Row("memory of that search", large, "in a tenth of the records", small, 1.2, "MiB")
