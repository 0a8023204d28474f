"""The bundled Redis's own start script and Secrets, on a real Redis."""

import asyncio
import base64
import contextlib
import os
import socket

import pytest
from redis.asyncio import Redis
from redis.exceptions import NoPermissionError

from tests.chart.chart import container, find, render
from tests.harness import until
from toolcrib.admin.local import programs
from toolcrib.clients.redis import Counted, RedisStore, Window
from toolcrib.core.errors import RedisUnavailable


class Bundled:
    def __init__(self, resources, folder):
        self.folder, self.container = folder, container(resources, "toolcrib-redis")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.urls = {}
        for secret in find(resources, "Secret"):
            for key, value in secret["data"].items():
                text = base64.b64decode(value).decode()
                if key == "url":
                    self.urls[secret["metadata"]["namespace"]] = text.replace(":6379", f":{self.port}")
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

    async def works(self, namespace, action):
        async with self.store(namespace) as store:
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
    "audit_before": lambda store: store.audit_before("red"),
    "audit_after": lambda store: store.audit_after("red"),
    "audit_removed": lambda store: store.audit_removed("red"),
    "restore": lambda store: store.restore("red", [Counted("a", "1", 0)]),
    "claim": lambda store: store.claim("red", "a", 60),
    "remembers": lambda store: store.remembers("red"),
}
OPERATORS = {"audit_room", "audit_sizes", "trim_audit"}


async def test_a_user_can_do_all_that_toolcrib_does_with_its_own_keys_and_nothing_with_others(bundled):
    assert {name for name in vars(RedisStore) if name[0] != "_"} == USES.keys() | {"configured", "aclose"} | OPERATORS
    async with bundled.running():
        able = {user: {name for name, use in USES.items() if await bundled.works(user, use)} for user in bundled.urls}
    assert able == {user: set() for user in able} | {"red": set(USES), "platform": {"outcomes"}}


async def test_audit_stays_within_maxmemory_and_the_operator_can_trim_it(bundled):
    next(variable for variable in bundled.container["env"] if variable["name"] == "MAXMEMORY")["value"] = "8mb"
    async with bundled.running(), bundled.store("red") as red, bundled.store("platform") as operator:
        assert sum([(await red.add_audit("red", [b"x" * 8000] * 20, str(n)))[1] for n in range(60)]) > 600
        assert await operator.audit_room() > 0 and list(await operator.audit_sizes()) == ["red"]
        assert (await operator.trim_audit("red"))[0] > 0


async def test_a_restart_keeps_limits_counts_and_audit(bundled):
    async with bundled.running():
        assert all([await bundled.works("red", use) for use in USES.values()])
    async with bundled.running(), bundled.store("red") as store:
        assert (await USES["take"](store))[0] > 0
        assert await USES["outcomes"](store) == (3, 1)
        assert [record for _, record in await USES["audit_after"](store)] == ["{}"]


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


async def test_a_user_has_the_data_types_on_its_own_keys_and_no_command_that_reaches_further(bundled):
    keyed = "INCRBY {}a 1", "RPUSH {}b 1", "HSET {}c a 1", "ZADD {}d 1 a", "XLEN {}e", "MEMORY USAGE {}a", "DEL {}a"
    wide = "KEYS *", "SCAN 0", "FLUSHALL", "SCRIPT FLUSH", "FUNCTION FLUSH", "SORT toolcrib:red:b", "SWAPDB 0 1"
    async with bundled.running(), Redis.from_url(bundled.urls["red"]) as red:
        for command in keyed:
            await red.execute_command(*command.format("toolcrib:red:").split())
        for command in (*keyed, *wide):
            with pytest.raises(NoPermissionError):
                await red.execute_command(*command.format("toolcrib:red-2:").split())
