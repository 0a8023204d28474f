"""examples/chat, as real processes."""

import asyncio
import contextlib
import json
import os
import pty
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
from tests.harness import ROOT, policy, run, samples, until
from toolcrib.admin.local import programs
from toolcrib.resources.kinds import APPROVAL

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("CHAT_")}
START, APPROVE = samples("examples/chat/README.md", "sh")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Replica:
    def __init__(self, folder):
        self.port = free_port()
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / f"{self.port}.log"

    def refunds(self):
        return [line for line in self.log.read_text().splitlines() if line.startswith("refund: ")]

    def ready(self):
        assert self.process.returncode is None, self.log.read_text()
        return "Uvicorn running" in self.log.read_text()

    async def kill(self, how=signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
        await self.process.wait()

    async def post(self, session, path, headers=None, **body):
        async with aiohttp.request("POST", f"{self.url}/sessions/{session}/{path}", json=body, headers=headers) as sent:
            return sent.status

    async def view(self, session, check=lambda view: True):
        """Waits until no turn is under way, and the view passes the check."""

        async def settled():
            async with aiohttp.request("GET", f"{self.url}/sessions/{session}") as response:
                return not (view := await response.json())["busy"] and check(view) and view

        return await until(settled)


@pytest.fixture
async def replicas(space, tmp_path):
    """Starts replicas by the README's commands as written, in a checkout whose .toolcrib is the test's namespace."""
    home, local = tmp_path / ".toolcrib", space.system.folder
    home.mkdir()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in "kubeconfig", "agent.kubeconfig":
        (home / name).write_text((local / name).read_text().replace('"default"', f'"{space.name}"'))
    exports = (local / "env").read_text().replace(str(local / "kubeconfig"), str(home / "kubeconfig"))
    (home / "env").write_text(f"{exports}export KUBECACHEDIR={tmp_path}/cache\n")

    async def start(count=2, options="", **environment):
        started = [Replica(tmp_path) for _ in range(count)]
        await space.kubectl("apply", "-f", ROOT / "examples/chat/tools.yaml")  # Or the replicas race to create them.
        for replica in started:
            with open(replica.log, "w") as log:
                variables = ENVIRONMENT | environment | {"CHAT_PORT": str(replica.port)}
                how = {"cwd": tmp_path, "env": variables, "stdout": log, "stderr": log, "start_new_session": True}
                replica.process = await asyncio.create_subprocess_exec("bash", "-ec", START.strip() + options, **how)
            stack.push_async_callback(replica.kill)
        await space.settled("refund-order")
        await until(lambda: all(replica.ready() for replica in started), 90)
        return started

    async with contextlib.AsyncExitStack() as stack:
        yield start


async def phases(space):
    every = await space.all(APPROVAL)
    return {json.loads(each["spec"]["arguments"])["order"]: each["status"]["phase"] for each in every}


async def say(page, text):
    await expect(page.get_by_label("Message")).to_be_focused()
    await page.keyboard.insert_text(text)
    await page.keyboard.press("Enter")


async def test_a_chat_pauses_on_one_replica_and_resumes_on_the_other(space, replicas, page, tmp_path):
    await space.approvers("alice")
    brief = {"action": "RequireApproval", "when": "args.order == 1006", "approval": {"expiresAfter": "1s"}}
    await space.put(policy("brief", brief))
    one, two = await replicas()
    question, log, box = page.get_by_role("region"), page.get_by_role("log"), page.get_by_label("Message")

    async def balance(route):
        await route.fulfill(response=await route.fetch(url=route.request.url.replace(one.url, two.url)))

    async def waits_for_an_approver(order):
        await say(page, f"Refund $500 on order {order}")
        await expect(question).to_contain_text(str(order))
        await expect(question).to_contain_text("It expires on")
        return (await page.locator("#approval").inner_text()).split()[-1]

    # As behind a load balancer: the page and its events stay on one replica, and the answers go to the other.
    await page.route("**/answers", balance)
    await page.set_viewport_size({"width": 320, "height": 640})
    await page.goto(one.url)
    await expect(page.get_by_text("Scripted model")).to_be_visible()
    await say(page, "Refund $20 on orders 1001, 1002 and 1003 <img src=x>")
    await expect(question).to_contain_text("1001")
    await page.screenshot(path=tmp_path / "chat.png")
    assert (await page.get_by_role("button", name="Deny").bounding_box())["height"] < 50  # One line, on a phone.

    await page.keyboard.type("and so on ")  # Typing on answers nothing.
    await expect(box).to_have_value("and so on ")
    await box.clear()
    assert await phases(space) == {1001: "Pending"} and not one.refunds()

    await page.get_by_role("button", name="Confirm").press("Enter")
    await expect(question).to_contain_text("1002")
    await page.keyboard.press("Enter")  # Nor does a second Enter.
    await page.get_by_role("button", name="Deny").click()
    await expect(question).to_contain_text("1003")
    assert (one.refunds(), two.refunds()) == ([], ["refund: order 1001, $20.00"])
    await expect(log).to_contain_text("<img src=x>")

    name = await waits_for_an_approver(1004)
    await say(page, "Any news?")
    await expect(page.get_by_text("Your request is with an approver")).to_be_visible()
    assert await phases(space) == {1001: "Succeeded", 1002: "Denied", 1003: "Cancelled", 1004: "Pending"}

    # The replica that asked is gone, and so is the page. The README's command is answered on a terminal.
    await one.kill()
    address = page.url.replace(one.url, two.url)
    await page.goto("about:blank")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    command = "bash", "-ec", APPROVE.replace("NAME", name)
    assert await (await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdin=terminal)).wait() == 0
    os.close(keyboard), os.close(terminal)
    await until(lambda: two.refunds()[1:] == ["refund: order 1004, $500.00"])
    await page.goto(address)
    await expect(log).to_contain_text("Approved by admin: Within policy")
    await expect(log).to_contain_text("1 of 1 went through.")

    await space.decide(await waits_for_an_approver(1005), "alice", "Deny", reason="Already refunded")
    await expect(log).to_contain_text("Denied by alice: Already refunded")

    await say(page, "Refund $500 on order 1006")
    await expect(log).to_contain_text("It was not approved in time")
    await expect(question).to_be_hidden()
    shown = await log.inner_text()
    assert len(two.refunds()) == 2 and "retry" not in shown and "reminder" not in shown


class Model:
    """An OpenAI-compatible endpoint that asks for a refund, then reports its result. It answers while `free` is set."""

    def __init__(self, upstream):
        self.upstream, self.free, upstream.answer = upstream, asyncio.Event(), self.complete
        self.settings = {"CHAT_BASE_URL": f"{upstream.url}/v1", "CHAT_MODEL": "local-1", "CHAT_API_KEY": "k-1"}
        self.free.set()

    async def complete(self, request):
        *_, last = (each for each in (await request.json())["messages"] if "system-reminder" not in str(each))
        await self.free.wait()
        if "break" in str(last):
            return web.json_response({"error": {"message": "no"}}, status=400)
        function = {"name": "refund_order", "arguments": '{"order": "1001", "amount": 7}'}
        call = {"tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}
        message = {"role": "assistant"} | ({"content": f"So: {last['content']}"} if last["role"] == "tool" else call)
        return web.json_response({"id": "r", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


async def test_two_replicas_take_turns_and_one_that_is_stopped_saves_its_own(space, replicas, upstream):
    model, session = Model(upstream), uuid.uuid4()
    one, two = await replicas(options=" --drain 0.5", **model.settings)
    model.free.clear()
    assert await one.post(session, "messages", text="Refund it") == 202
    (sent,) = await until(lambda: upstream.requests)
    assert await two.post(session, "messages", text="Me too") == 409 and len(upstream.requests) == 1
    model.free.set()
    assert (sent["target"], sent["headers"]["Authorization"]) == ("/v1/chat/completions", "Bearer k-1")
    assert [t["function"]["name"] for t in json.loads(sent["body"])["tools"]] == ["order_status", "refund_order"]

    (waiting,) = (await two.view(session))["pending"]
    async with Redis.from_url(space.system.local.redis_url) as redis:
        keys = f"chat:{space.name}:{session}", f"chat:{space.name}:paused"
        saved = [await redis.dump(key) for key in keys]
        both = [replica.post(session, "answers", call=waiting["call"], confirmed=True) for replica in (one, two)]
        assert sorted(await asyncio.gather(*both)) == [202, 409]
        shown = await two.view(session)
        assert (shown["model"], shown["lines"][-1]["text"]) == ("local-1", "So: Refunded $7.00 on order 1001.")
        for key, value in zip(keys, saved, strict=True):  # This is what a replica leaves if it dies before it saves.
            await redis.restore(key, 0, value, replace=True)
    shown = await two.view(session, lambda view: not view["pending"])
    assert shown["lines"][1]["outcome"] == "ran" and "was not repeated" in shown["lines"][1]["text"]
    assert one.refunds() + two.refunds() == ["refund: order 1001, $7.00"]

    assert await one.post(session, "answers", call=waiting["call"], confirmed="yes") == 400
    assert await one.post(session, "messages", text="x" * 70_000) == 413
    assert await one.post(session, "messages", {"Content-Type": "text/plain"}, text="Hi") == 415
    assert await one.post(session, "messages", {"Host": "shop.example"}, text="Hi") == 400

    model.free.clear()
    asked = len(upstream.requests)
    assert await one.post(session, "messages", text="And another") == 202
    await until(lambda: len(upstream.requests) > asked)
    await one.kill(signal.SIGTERM)
    shown = await two.view(session)
    assert {"from": "user", "text": "And another"} in shown["lines"] and "interrupted" in shown["fault"]
    model.free.set()
    assert await two.post(session, "messages", text="Again") == 202 and (await two.view(session))["pending"]


async def test_the_page_bears_a_reload_many_tabs_a_failed_turn_and_the_loss_of_redis(
    replicas, upstream, page, tmp_path
):
    model, port = Model(upstream), free_port()
    server = await programs.installed() / "redis-server"
    redis = await asyncio.create_subprocess_exec(server, "--bind", "127.0.0.1", "--port", str(port), "--save", "")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(redis.wait)
        stack.callback(lambda: redis.returncode is None and redis.kill())
        with open(tmp_path / ".toolcrib/env", "a") as exports:
            exports.write(f"export TOOLCRIB_REDIS_URL=redis://127.0.0.1:{port}\n")
        (chat,) = await replicas(1, **model.settings)
        question, log, box = page.get_by_role("region"), page.get_by_role("log"), page.get_by_label("Message")
        await page.goto(chat.url)
        await say(page, "break")
        await expect(page.get_by_text("could not answer")).to_be_visible()
        await expect(log.get_by_text("break")).to_have_count(1)
        await expect(box).to_have_value("")

        await say(page, "Refund it")
        await expect(question).to_be_visible()
        model.free.clear()
        await page.get_by_role("button", name="Confirm").click()
        await until(chat.refunds)
        await page.reload()
        await expect(log).to_contain_text("Refunded $7.00")
        await expect(question).to_be_hidden()
        model.free.set()
        await expect(log).to_contain_text("So: Refunded")

        for _ in range(6):
            async with page.expect_popup() as opened:
                await page.evaluate("open('/') && null")
            await expect((await opened.value).get_by_text("local-1")).to_be_visible()
        await say(page, "Once more")
        await expect(question).to_be_visible()

        redis.kill()
        await expect(page.locator("#offline")).to_contain_text("unavailable just now")
        await say(page, "Hello?")
        await expect(page.locator("#fault")).to_contain_text("unavailable just now")
        await expect(box).to_have_value("Hello?")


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
            async with session.turn() as state:
                await work(state)
        assert [type(error) for error in lost.value.__context__.exceptions] == [LockNotOwnedError]
        assert (await session.load()).summary == ""
