"""`test` on 1,000 cases, and `replay` on 100,000 records in Redis. Each is timed from start to exit."""

import json
import os
import sys
import time
from datetime import UTC, datetime

from benchmarks.rig import Row, interleaved
from tests.facts.shop import budget, deny, only
from tests.harness import policy, run, tool, toolcrib
from tests.testing.shop import SHOP, ask, rate, saved
from tests.toolbox.own_redis import own_redis

CASE = """- name: an order in transit is not refunded, {n}
  caller: {{user: u-{n}, session: s1}}
  now: "2030-01-07T09:00:00Z"
  results: {{find_customer: {{id: c1}}, get_order: {{status: {state}, customer: c1}}}}
  steps:
  - {{call: find_customer, arguments: {{email: a@example.com}}, expect: {{status: ok}}}}
  - {{call: refund, arguments: {{order: A{n}, amount: {amount}}}, expect: {{status: {status}}}}}
"""
ENDINGS = ("shipped", 40, "denied"), ("delivered", 40, "ok"), ("delivered", 200, "pending")
WEEK = 6.9 * 86_400
# A child starts with its parent's peak memory, so a small process stands in between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


def write_cases(folder):
    endings = ((n, *ENDINGS[n % 3]) for n in range(1000))
    text = "".join(CASE.format(n=n, state=state, amount=amount, status=status) for n, state, amount, status in endings)
    (folder / "cases.yaml").write_text(text)
    return folder / "cases.yaml"


def record_calls(client, namespace, count):
    """100,000 calls a week, by 1,000 users, in sessions of ten. One is a refund, and nine go to 50 other tools."""
    with client.pipeline(transaction=False) as batch:
        for n in range(count):
            at = time.time() - WEEK * (count - n) / 100_000
            record = {
                "time": datetime.fromtimestamp(at, UTC).isoformat(),
                "tool": f"t{n % 53 % 50}" if n % 10 else "refund",
                "revision": "0" * 16,
                "status": "ok",
                "reason": "ok",
                "rule": None,
                "seconds": 0.01,
                "caller": {"agent": "support", "user": f"u-{n // 10 % 1000}", "session": f"s-{n // 10}"},
                "arguments": {"order": f"A{n}", "amount": n % 211, "note": "The parcel came late."},
                "result": "Done. " * 20,
            }
            batch.xadd(f"toolcrib:{namespace}:audit", {"record": json.dumps(record)}, f"{int(at * 1000)}-*")
            if n % 1000 == 0:
                batch.execute()
        batch.execute()


async def replay(files, redis, namespace, count):
    """Seconds, and peak memory in MB."""
    command = sys.executable, "-m", "toolcrib", "replay", "-f", files, "-n", namespace, "--since=14d", "-ojson"
    started = time.perf_counter()
    done = await run(sys.executable, "-c", PEAK, *command, env=os.environ | {"TOOLCRIB_REDIS_URL": redis.url})
    seconds, found = time.perf_counter() - started, json.loads(done.stdout)
    assert found["calls"] == count and found["changed"] and found["notJudged"], found
    return seconds, int(done.stderr.split()[-1]) / 1024


async def measure(rig):
    (folder := rig.folder / "testing").mkdir()
    cases, files = write_cases(folder), saved(folder, *SHOP)
    (seconds,) = await interleaved(lambda: toolcrib("test", cases, "-f", files), rounds=3)
    yield Row("`toolcrib test`, 1,000 cases", seconds, "the goal", 2, 1)

    rules = deny("args.amount > 208"), ask("args.amount > 205"), rate(60), budget(5000)
    others = policy("others", *rules, tools=only("t*"))
    files = saved(folder, *SHOP, *(tool(f"t{n}") for n in range(50)), others, name="replayed.yaml")
    async with own_redis(folder) as redis:
        record_calls(redis.client, "one", 100_000)
        record_calls(redis.client, "two", 200_000)
        seconds, memory = sorted([await replay(files, redis, "one", 100_000) for _ in range(3)])[1]
        _, doubled = await replay(files, redis, "two", 200_000)
    yield Row("`toolcrib replay`, 100,000 records", seconds, "the goal", 10, 1)
    yield Row("`toolcrib replay`, memory for 200,000 records", doubled, "100,000 records", memory, 1.1, "MB")
