"""The bundled Redis's own start script and Secrets, on a real Redis."""

import ast
import asyncio
import base64
import contextlib
import os
import re
import socket
import uuid

import pytest
from redis.asyncio import Redis
from redis.exceptions import NoPermissionError, ResponseError

from tests.chart.chart import container, find, render
from tests.harness import ROOT, run, until
from toolcrib.admin.local import programs
from toolcrib.clients.audit_streams import AuditStreams, Fact, Stream
from toolcrib.clients.ledger import ListRead, Mark, Spend
from toolcrib.clients.redis import Counted, RedisStore, Window
from toolcrib.clients.redis_ledger import RedisLedger
from toolcrib.core.errors import RedisUnavailable


class Bundled:
    def __init__(self, resources, folder):
        self.folder, self.container = folder, container(resources, "toolcrib-redis")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.urls = {}
        for secret in find(resources, "Secret"):
            for key, value in secret.get("data", {}).items():
                text = base64.b64decode(value).decode()
                if key == "url":
                    name, namespace = secret["metadata"]["name"], secret["metadata"]["namespace"]
                    user = f"auditor of {namespace}" if "audit" in name else namespace
                    self.urls[user] = text.replace(":6379", f":{self.port}")
                else:
                    (folder / key).write_text(text)

    @contextlib.asynccontextmanager
    async def running(self):
        environment = {variable["name"]: variable["value"] for variable in self.container["env"]} | {
            "PASSWORDS": str(self.folder),
            "ACL": str(self.folder / "users.acl"),
            "LISTEN": f"--bind 127.0.0.1 --port {self.port}",
            "PATH": f"{await programs.installed()}:{os.environ['PATH']}",
        }
        process = await asyncio.create_subprocess_exec(*self.container["command"], cwd=self.folder, env=environment)
        try:
            await until(lambda: self.works("platform", lambda store: store.outcomes("red", "any")))
            yield
        finally:
            process.terminate()
            await process.wait()

    def store(self, namespace):
        return contextlib.aclosing(RedisStore(self.urls[namespace]))

    def streams(self, user):
        return contextlib.aclosing(AuditStreams(self.urls[user]))

    async def works(self, namespace, action, client=store):
        async with client(self, namespace) as store:
            try:
                await action(store)
            except RedisUnavailable:
                return False
        return True


@pytest.fixture
async def bundled(tmp_path):
    # "default" and "operator" are also names of Redis users, and "red" begins "red-2".
    values = {"namespaces": ["red", "red-2", "default", "operator"], "redis": {"host": "127.0.0.1"}}
    redis = Bundled(await render(values), tmp_path)
    redis.urls["anonymous"] = f"redis://127.0.0.1:{redis.port}"
    redis.urls["probe"] = f"redis://probe:none@127.0.0.1:{redis.port}"
    return redis


async def follow(store):
    subscribed = asyncio.Event()
    task = asyncio.create_task(store.follow("red", subscribed.set, print))
    try:
        await store.publish("red", "")  # `follow` tries for ever, so this is what fails for a user without the right.
        await asyncio.wait_for(subscribed.wait(), 20)
    finally:
        task.cancel()
        await asyncio.wait([task])


USES = {
    "follow": follow,
    "publish": lambda store: store.publish("red", ""),
    "add_links": lambda store: store.add_links("red", "a", b"{}", 1, 60),
    "links": lambda store: store.links("red", "a"),
    "take": lambda store: store.take("red", [Window("a", 1, 60)]),
    "add_outcomes": lambda store: store.add_outcomes("red", {"a": [3, 1]}),
    "outcomes": lambda store: store.outcomes("red", "a"),
    "add_audit": lambda store: store.add_audit("red", [b"{}"], "1"),
    "restore": lambda store: store.restore("red", [Counted("a", "1", 0)]),
    "evaluate": lambda store: store.evaluate("return redis.call('HLEN', KEYS[1])", "red", ["ledger"]),
    "claim": lambda store: store.claim("red", "a", 60),
    "remembers": lambda store: store.remembers("red"),
}
OPERATORS = {"audit_room"}
CALLS, EVENTS = Stream("red", "calls"), Stream("red", "events")
READS = {
    "extent": lambda streams: streams.extent(CALLS),
    "extent_and_page": lambda streams: streams.extent_and_page(CALLS, "0-0"),
    "after": lambda streams: streams.after(EVENTS, "0-0"),
    "before": lambda streams: streams.before(CALLS, "+", "0-0", inclusive=True),
    "latest": lambda streams: streams.latest(EVENTS),
}
KEEPS = {
    "streams": lambda streams: streams.streams(),
    "record": lambda streams: streams.record("red", [Fact("a", "1", b'{"a":1}'), Fact("a", "")], str(uuid.uuid4())),
    "register": lambda streams: streams.register("red"),
    "sizes": lambda streams: streams.sizes(),
    "trim": lambda streams: streams.trim(CALLS, "0-1", 0),
    "shrink": lambda streams: streams.shrink(EVENTS),
    "checkpoint": lambda streams: streams.checkpoint("a"),
    "keep_checkpoint": lambda streams: streams.keep_checkpoint("a", b"1"),
}


async def test_a_user_can_do_all_that_toolcrib_does_with_its_own_keys_and_nothing_with_others(bundled):
    assert {name for name in vars(RedisStore) if name[0] != "_"} == USES.keys() | {"configured", "aclose"} | OPERATORS
    async with bundled.running():
        able = {user: {name for name, use in USES.items() if await bundled.works(user, use)} for user in bundled.urls}
    readers = {"platform": {"outcomes"}, "auditor of platform": {"outcomes"}}  # The console shows canaries.
    assert able == {user: set() for user in able} | {"red": set(USES)} | readers


async def test_budgets_and_memory_work_under_a_namespaces_user_and_outlast_a_restart(bundled):
    spend, lists = Spend("b", 6, 10, 60), [ListRead("l", 60)]
    async with bundled.running(), bundled.store("red") as store:
        ledger = RedisLedger(store, "red")
        assert not await ledger.spend("refunded", [spend], commit=True)
        await ledger.refund("refunded", [spend])
        assert not await ledger.spend("kept", [spend], commit=True)
        assert await ledger.open("call", lists, ["l"], 60, wait=True) == [[]]
        await ledger.close("call", ["l"], [Mark("l", "value", 60)])
        assert not await ledger.accept_loss()
    async with bundled.running(), bundled.store("red") as store:
        ledger = RedisLedger(store, "red")
        assert (await ledger.spend("more", [spend], commit=True)).spent == 6
        assert await ledger.open("call", lists, [], 0, wait=True) == [["value"]]


async def test_auditors_read_the_trail_and_only_the_operator_keeps_it(bundled):
    uses = READS | KEEPS
    assert {name for name in vars(AuditStreams) if name[0] != "_"} == uses.keys() | {"configured", "aclose"}
    async with bundled.running():
        assert await bundled.works("red", USES["add_audit"])
        able = {
            user: {name for name, use in uses.items() if await bundled.works(user, use, Bundled.streams)}
            for user in bundled.urls
        }
    readers = {"auditor of red": set(READS), "auditor of platform": {*READS, "streams"}}
    assert able == {user: set() for user in able} | readers | {"platform": set(uses), "red": {"trim"}}


async def test_audit_stays_within_maxmemory_and_the_operator_can_trim_it(bundled):
    next(variable for variable in bundled.container["env"] if variable["name"] == "MAXMEMORY")["value"] = "8mb"
    async with bundled.running(), bundled.store("red") as red, bundled.store("platform") as operator:
        assert sum([(await red.add_audit("red", [b"x" * 8000] * 20, str(n)))[1] for n in range(60)]) > 600
        async with bundled.streams("platform") as streams:
            assert await operator.audit_room() > 0 and list(await streams.sizes()) == [CALLS]
            assert (await streams.shrink(CALLS))[0] > 0


async def test_a_restart_keeps_limits_counts_and_audit(bundled):
    async with bundled.running():
        assert all([await bundled.works("red", use) for use in USES.values()])
    async with bundled.running(), bundled.store("red") as store, bundled.streams("auditor of red") as streams:
        assert (await USES["take"](store))[0] > 0
        assert await USES["outcomes"](store) == (3, 1)
        assert [record for _, record in await streams.after(CALLS, "0-0")] == [b"{}"]


async def test_a_namespace_that_has_no_password_takes_redis_from_nobody_else(bundled):
    (bundled.folder / "ns-default").unlink()
    (bundled.folder / "ns-operator").write_text("")
    bundled.urls["empty"] = f"redis://ns-operator:@127.0.0.1:{bundled.port}"
    async with bundled.running():
        assert await bundled.works("red", USES["take"])
        for user, namespace in (("default", "default"), ("empty", "operator")):
            assert not await bundled.works(user, lambda store, own=namespace: store.outcomes(own, "a"))


async def test_a_url_may_name_a_database(bundled):
    async with bundled.running():
        for user in ("red", "platform"):
            bundled.urls[user] += "/3"
            assert await bundled.works(user, USES["outcomes"])


async def test_an_agent_has_its_own_counts_and_can_neither_rewrite_the_trail_nor_reach_further(bundled):
    keyed = "SET {}a 1", "LPUSH {}b 1", "HSET {}c a 1", "HGETALL {}c", "ZADD {}d 1 a", "ZREM {}d a", "DEL {}a"
    wide = "KEYS *", "SCAN 0", "FLUSHALL", "SCRIPT FLUSH", "FUNCTION FLUSH", "SORT toolcrib:red:x:b", "SWAPDB 0 1"
    harms = "DEL {}", "SET {} 1", "PEXPIRE {} 1", "XDEL {} 1-1", "XSETID {} 1-1", "RENAME {} toolcrib:red:x:y"
    refused = [command.format("toolcrib:red-2:x:") for command in keyed] + list(wide)
    refused += [command.format(stream.key) for command in harms for stream in (CALLS, EVENTS)]
    refused += f"XADD {EVENTS.key} * record 1", f"XTRIM {EVENTS.key} MAXLEN 0", "DEL toolcrib-operator:red:register"
    scripts = "".join(file.read_text() for file in (ROOT / "runtime/toolcrib/clients").glob("redis*.py"))
    async with bundled.running(), Redis.from_url(bundled.urls["red"]) as red:
        await red.hset("toolcrib:red:ledger", "a", 1)
        for command in set(re.findall(r"redis\.call\('([^X]\w+)'", scripts)):
            assert (
                f"+{command.lower()} "
                in (bundled.folder / "users.acl").read_text().split("user ns-red ")[1].split("(")[0]
            )
        for command in keyed:
            await red.execute_command(*command.format("toolcrib:red:x:").split())
        for command in refused:
            with pytest.raises(NoPermissionError):
                await red.execute_command(*command.split())
            with pytest.raises(ResponseError, match=r"ACL failure|not allowed from script"):
                await red.eval("return redis.call(unpack(ARGV))", 1, CALLS.key, *command.split())


@pytest.mark.parametrize("release", ["88f3b8f", "d32616a"])
async def test_earlier_agents_still_add_records(bundled, release):
    path = {"88f3b8f": "backends/fleet.py", "d32616a": "clients/redis.py"}[release]
    source = await run("git", "show", f"{release}:runtime/toolcrib/{path}", cwd=ROOT, check=False)
    if source.returncode:
        pytest.skip(f"this clone lacks the commit {release}")
    script = ast.literal_eval(re.search(r'(?s)\n_AUDIT = (""".*?""")', source.stdout)[1])
    keys = CALLS.key, "toolcrib:red:audit-batch:1", "toolcrib:red:audit-size"
    arguments = (100_000, "batch") if release == "88f3b8f" else ("batch", 100_000, 0.75, 2**27)
    async with bundled.running(), Redis.from_url(bundled.urls["red"]) as red:
        await red.register_script(script)(keys, ["{}\n{}", *arguments])
        assert await red.xlen(CALLS.key) == 2
