"""examples/chat, as real processes."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys
import uuid

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect
from redis.asyncio import Redis
from redis.exceptions import LockNotOwnedError

from examples.chat import sessions
from tests.browser import page as page
from tests.harness import ROOT, run, samples, until
from toolcrib.resources.kinds import APPROVAL

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("CHAT_")}


class Replica:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / f"{self.port}.log"

    def refunds(self):
        return [line for line in self.log.read_text().splitlines() if line.startswith("refund: ")]

    def ready(self):
        assert self.process.returncode is None, self.log.read_text()
        return "Uvicorn running" in self.log.read_text()

    async def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        await self.process.wait()


@pytest.fixture
async def replicas(space, tmp_path):
    """Starts two replicas by the README's commands, in the test's namespace."""
    pair = Replica(tmp_path), Replica(tmp_path)
    source, apply, serve = samples("examples/chat/README.md", "sh")[0].splitlines()
    source = source.replace(".toolcrib", str(space.system.folder))

    async def start(**environment):
        await run("bash", "-ec", f"{source}\n{apply} -n {space.name} --cache-dir={tmp_path}", cwd=ROOT)
        for name in ("order-status", "refund-order"):
            await space.settled(name)
        for replica in pair:
            command = f"{serve.replace('8000', str(replica.port))} -n {space.name}"
            script = f"{source}\nKUBECONFIG={space.agent_kubeconfig} exec {command} >{replica.log} 2>&1"
            replica.log.touch()
            options = {"cwd": ROOT, "env": ENVIRONMENT | environment, "start_new_session": True}
            replica.process = await asyncio.create_subprocess_exec("bash", "-ec", script, **options)
            stack.push_async_callback(replica.kill)
        await until(lambda: all(replica.ready() for replica in pair), 90)
        return pair

    async with contextlib.AsyncExitStack() as stack:
        yield start


async def phases(space):
    every = await space.all(APPROVAL)
    return {json.loads(each["spec"]["arguments"])["order"]: each["status"]["phase"] for each in every}


async def test_a_chat_pauses_on_one_replica_and_resumes_on_the_other(space, replicas, page, tmp_path):
    await space.approvers("alice")
    one, two = await replicas()
    dialog, log, keys = page.get_by_role("dialog"), page.get_by_role("log"), page.keyboard

    async def say(text):
        await expect(page.get_by_label("Message")).to_be_focused()
        await keys.insert_text(text)
        await keys.press("Enter")

    async def asks(text):
        await expect(dialog).to_contain_text(text)
        await expect(dialog.get_by_role("button", name="Deny")).to_be_focused()

    async def confirm():
        await keys.press("Tab")
        await keys.press("Enter")

    async def balance(route):
        await route.fulfill(response=await route.fetch(url=route.request.url.replace(one.url, two.url)))

    # As behind a load balancer: the page and its events stay on one replica, and the answers go to the other.
    await page.route("**/answers", balance)
    await page.goto(one.url)
    await expect(page.get_by_text("Scripted model")).to_be_visible()
    await say("Refund $20 on orders 1001, 1002 and 1003 <img src=x>")
    await asks("1001")
    assert await phases(space) == {1001: "Pending"} and not one.refunds()
    await confirm()
    await asks("1002")
    await expect(page.get_by_text(f"replica {two.port}")).to_be_visible()
    await keys.press("Enter")
    await asks("1003")
    await page.screenshot(path=tmp_path / "chat.png")
    assert (one.refunds(), two.refunds()) == ([], ["refund: order 1001, $20.00"])
    await expect(log).to_contain_text("<img src=x>")

    await keys.press("Escape")
    await say("Refund $500 on order 1004")
    await asks("needs an approver")
    assert await phases(space) == {1001: "Succeeded", 1002: "Denied", 1003: "Cancelled", 1004: "Pending"}

    await one.kill()
    await page.goto(page.url.replace(one.url, two.url))
    await asks("1004")
    async with page.expect_response("**/answers"):
        await confirm()
    await asks("1004")
    assert len(two.refunds()) == 1
    await space.decide((await dialog.locator("#approval").inner_text()).split()[-1], "alice")
    await confirm()
    await expect(log).to_contain_text("1 of 1 went through.")
    await expect(dialog).to_be_hidden()
    assert two.refunds()[1:] == ["refund: order 1004, $500.00"]


async def test_two_replicas_take_turns_with_an_openai_compatible_endpoint(replicas, upstream):
    thinking = asyncio.Event()

    async def complete(request):
        await thinking.wait()
        last = json.loads(upstream.requests[-1]["body"])["messages"][-1]
        if "break" in str(last):
            return web.json_response({"error": {"message": "no"}}, status=400)
        function = {"name": "refund_order", "arguments": '{"order": "1001", "amount": 7}'}
        call = {"tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}
        message = {"role": "assistant"} | ({"content": f"So: {last['content']}"} if last["role"] == "tool" else call)
        return web.json_response({"id": "r", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    upstream.answer = complete
    one, two = await replicas(CHAT_BASE_URL=f"{upstream.url}/v1", CHAT_MODEL="local-1", CHAT_API_KEY="k-1")
    session = f"sessions/{uuid.uuid4()}"
    async with aiohttp.ClientSession() as http:

        async def post(replica, path, headers=None, **body):
            async with http.post(f"{replica.url}/{session}/{path}", json=body, headers=headers) as response:
                return response.status

        async def view():
            async with http.get(f"{two.url}/{session}/events") as response:
                return json.loads((await response.content.readline()).removeprefix(b"data: "))

        first = asyncio.create_task(post(one, "messages", text="Refund it"))
        (sent,) = await until(lambda: upstream.requests)
        assert await post(two, "messages", text="Me too") == 409 and len(upstream.requests) == 1
        thinking.set()
        assert await first == 204
        assert (sent["target"], sent["headers"]["Authorization"]) == ("/v1/chat/completions", "Bearer k-1")
        assert [t["function"]["name"] for t in json.loads(sent["body"])["tools"]] == ["order_status", "refund_order"]

        (waiting,) = (await view())["pending"]
        both = [post(replica, "answers", call=waiting["call"], confirmed=True) for replica in (one, two)]
        assert sorted(await asyncio.gather(*both)) == [204, 409]
        assert one.refunds() + two.refunds() == ["refund: order 1001, $7.00"]
        shown = await view()
        assert (shown["model"], shown["lines"][-1]["text"]) == ("local-1", "So: Refunded $7.00 on order 1001.")

        assert await post(one, "messages", text="break") == 502 and (await view())["lines"][-1]["text"] == "break"
        assert await post(two, "messages", text="Again") == 204 and (await view())["pending"]

        assert await post(one, "answers", call=waiting["call"], confirmed="yes") == 400
        assert await post(one, "messages", text="x" * 70_000) == 413
        assert await post(one, "messages", {"Content-Type": "text/plain"}, text="Hi") == 415
        assert await post(one, "messages", {"Host": "shop.example"}, text="Hi") == 400


async def test_a_refund_whose_turn_was_never_saved_is_shown_as_paid(space, replicas):
    one, two = await replicas()
    async with aiohttp.ClientSession() as http, Redis.from_url(space.system.local.redis_url) as redis:

        async def turn(replica, path, **body):
            async with http.post(f"{replica.url}/sessions/{session}/{path}", json=body) as response:
                assert response.status == 204
            async with http.get(f"{replica.url}/sessions/{session}/events") as response:
                return json.loads((await response.content.readline()).removeprefix(b"data: "))

        for path in "answers", "messages":
            key = f"chat:{space.name}:{(session := uuid.uuid4())}"
            (waiting,) = (await turn(one, "messages", text="Refund $20 on order 1001"))["pending"]
            saved = await redis.get(key)
            await turn(one, "answers", call=waiting["call"], confirmed=True)
            await redis.set(key, saved)  # This is what a replica leaves if it stops before it saves the turn.
            shown = await turn(two, path, call=waiting["call"], confirmed=False, text="Never mind")
            (line,) = (line for line in shown["lines"] if line["from"] == "tool")
            assert line["state"] == "success" and "already ran" in line["text"] and not shown["pending"]
    assert (len(one.refunds()), two.refunds()) == (2, [])


async def test_half_a_model_setting_is_refused():
    command = sys.executable, ROOT / "examples/chat/app.py"
    done = await run(*command, env=ENVIRONMENT | {"CHAT_MODEL": "local-1"}, check=False)
    assert done.returncode == 1 and "Set both CHAT_BASE_URL and CHAT_MODEL" in done.stderr


async def test_a_turn_renews_its_lock_and_one_that_loses_it_stops_unsaved(system, monkeypatch):
    monkeypatch.setattr(sessions, "LEASE_SECONDS", 1.5)
    name = str(uuid.uuid4())
    async with Redis.from_url(system.local.redis_url) as redis:
        session, lock = sessions.Session(redis, "default", name), f"chat:default:{name}:lock"

        async def work(state):
            state.summary = "changed"
            for _ in range(2):
                expiry = await redis.pexpiretime(lock)

                async def renewed(expiry=expiry):
                    return await redis.pexpiretime(lock) > expiry

                await until(renewed)
            await redis.delete(lock)
            await asyncio.Event().wait()

        with pytest.raises(LockNotOwnedError) as lost:
            await session.turn(work, lambda state: {})
        assert [type(error) for error in lost.value.__context__.exceptions] == [LockNotOwnedError]
        assert (await session.load()).summary == ""
