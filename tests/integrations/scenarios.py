"""What must hold in every framework. A test file subclasses `Scenarios`, and sets `driver` to its `Driver`."""

import asyncio
import base64
import itertools
import json
import os
import sys
from typing import NamedTuple

import pytest
from aiohttp import web

from tests.harness import ANY_OBJECT, ROOT, names, policy, run, samples, tool, until
from toolcrib import Caller
from toolcrib.resources.kinds import APPROVAL, POLICY, SERVER, TOOL

CAROL = Caller(user="carol", session="chat-1")
PAYMENT = {"type": "object", "properties": {"amount": {"type": "integer"}, "pin": {"type": "string"}}}

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
PDF, WAV, SVG = (base64.b64encode(data).decode() for data in (b"%PDF-1.7\n\xff", b"RIFF\0\0\0\0WAVE", b"<svg/>"))
FILES = [
    {"type": "image", "mimeType": "image/jpeg", "data": PIXEL},
    {"type": "resource", "resource": {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": PDF}},
    {"type": "audio", "mimeType": "audio/x-wav", "data": WAV},
    {"type": "image", "mimeType": "image/svg+xml", "data": SVG},
]
QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"}
QUIET |= {f"{prefix}_TRACING{suffix}": "false" for prefix in ("LANGSMITH", "LANGCHAIN") for suffix in ("", "_V2")}
os.environ.update(QUIET | {"OPENAI_API_KEY": ""})  # No test, or example that one runs, may reach a provider.


class Model:
    """The scripted model. Each turn is a list of (tool, arguments as text). The calls' ids are c1, c2 and so on."""

    def __init__(self, *turns, before=None, prefix="c"):
        ids = (f"{prefix}{number}" for number in itertools.count(1))
        self._turns = [[(next(ids), *call) for call in turn] for turn in turns]
        self._before = before or {}  # What to await before a turn is answered, by the turn's index.
        self.offered, self.results = [], {}
        self.failed = set()  # The ids of the calls that the framework marks as not having succeeded.

    async def reply(self, tools, results):
        """Takes {name: description} as offered, and {call id: text} from the whole conversation.

        Gives a list of (call id, tool, arguments as text). If it is empty, the model says "done".
        """
        self.offered.append(tools)
        self.results = results
        for index, turn in enumerate(self._turns):
            if turn[0][0] not in results:
                if index in self._before:
                    await self._before[index]()
                return turn
        return []


class Pause(NamedTuple):
    calls: list[str]
    """The ids of the calls that the framework asks about."""
    state: object
    """All that a resume needs, serialised. It is resumed more than once, and by other drivers."""


class Driver:
    """One agent, built once, whose model passes every request to `model.reply`.

    The caller must travel in the run's context. Both methods give a Pause, or None once the model has said "done".
    """

    def __init__(self, box, model):
        self.box, self.model = box, model

    async def start(self, caller):
        raise NotImplementedError

    async def resume(self, pause, caller, answers):
        """`answers` is {call id: bool}, to be given as the framework's own approve and reject."""
        raise NotImplementedError


def pay(amount=5):
    return "pay", json.dumps({"amount": amount})


async def listed(space, box, *resources):
    await space.put(*resources)
    await until(lambda: {each["metadata"]["name"] for each in resources} <= set(names(box, CAROL)))


async def approvals(space):
    """The approvals' names, by amount. No call may have two."""
    every = await space.all(APPROVAL)
    found = {json.loads(each["spec"]["arguments"])["amount"]: each["metadata"]["name"] for each in every}
    assert len(found) == len(every)
    return found


async def phases(space):
    return {amount: await space.phase(name) for amount, name in (await approvals(space)).items()}


async def with_camera(offline, upstream, files=({"type": "image", "mimeType": "image/png", "data": PIXEL},)):
    """A Toolbox whose tool `photo` is on an MCP server, and gives some text and these blocks."""

    async def answer(request):
        blocks = [{"type": "text", "text": "A pixel."}, *files]
        result = {"supportedVersions": ["2026-07-28"], "content": blocks}
        return web.json_response({"id": (await request.json())["id"], "result": result})

    upstream.answer = answer
    server = SERVER.new({"name": "up"}, spec={"mcp": {"url": upstream.url}})
    return await offline(server, tool("photo", parameters=ANY_OBJECT, mcp={"server": "up", "tool": "photo"}))


async def check_example(example, page):
    """Runs the example, which must hold every line of its page's samples."""
    file = ROOT / f"examples/frameworks/{example}.py"
    output = (await run(sys.executable, file, stdin="y\n")).stdout
    assert "scripted model" in output and "Allow refund" in output and "Refunded 20.00 on A-17 for u-17" in output
    shown = {
        line.strip() for block in samples(f"docs/how-to/frameworks/{page}.md", "python") for line in block.splitlines()
    }
    assert shown and not shown - {line.strip() for line in file.read_text().splitlines()}


class Scenarios:
    driver: type[Driver]

    @pytest.fixture
    def paused(self, space, box):
        """Gives `pay` this spec, and runs an agent up to its pause."""

        async def pausing(*turns, **spec):
            await listed(space, box, tool("pay", parameters=PAYMENT, **spec))
            agent = self.driver(box, Model(*turns or [[pay()]]))
            pause = await agent.start(CAROL)
            assert pause and len(agent.model.offered) == 1
            return agent, pause

        return pausing

    async def test_a_running_agent_sees_a_tool_added_edited_and_disabled(self, space, box):
        async def add():
            await listed(space, box, tool("late", description="First."))

        async def edit():
            await space.edit("late", description="Second.")
            await until(lambda: "Second." in str(box.tools()))

        async def disable():
            await space.edit("late", enabled=False)
            await until(lambda: "late" not in names(box))

        await listed(space, box, tool("early"))
        turns = [("early", "{}")], [("late", '{"n": 1}')], [("late", '{"n": 2}')], [("late", '{"n": 3}')]
        model = Model(*turns, before={0: add, 1: edit, 2: disable})
        assert await self.driver(box, model).start(CAROL) is None
        assert [tools.get("late") for tools in model.offered] == [None, "First.", "Second.", None, None]
        assert box.ran == [{}, {"n": 1}] and model.results["c2"] == '{"n":1}'
        # c3 was in the list that the model had. c4 comes a turn after the tool left it.
        refusal = await box.call("late", "{}", CAROL)
        assert refusal.status == "denied" and model.results["c3"] == model.results["c4"] == refusal.text

    async def test_a_call_to_a_deleted_tool_is_denied(self, space, box):
        async def delete():
            await space.kubectl("delete", TOOL.plural, "old")
            await until(lambda: names(box) == ["kept"])

        await listed(space, box, tool("old"), tool("kept"))
        model = Model([("kept", "{}")], [("old", "{}")], before={0: delete})
        assert await self.driver(box, model).start(CAROL) is None
        assert model.results["c2"] == (await box.call("old")).text and box.ran == [{}]

    async def test_the_caller_differs_from_run_to_run(self, space, box):
        await space.put(tool("pay", requiredPermissions=["pay"]))
        payer = Caller(user="dave", permissions=["pay"])
        await until(lambda: names(box, payer))
        agent = self.driver(box, Model([pay()]))
        await agent.start(payer)
        assert "pay" in agent.model.offered[-1] and box.ran == [{"amount": 5}]
        await agent.start(CAROL)
        assert "pay" not in agent.model.offered[-1] and len(box.ran) == 1
        assert agent.model.results["c1"] == (await box.call(*pay(), CAROL)).text

    async def test_arguments_are_repaired_or_refused_by_toolcrib(self, space, box):
        await listed(space, box, tool("pay", parameters=PAYMENT))
        wrong = [pay("many"), ("pay", '{"amount": '), ("pay", "[1]")]
        model = Model([pay("5")], [("pay", json.dumps('{"amount": 6}'))], *([call] for call in wrong))
        assert await self.driver(box, model).start(CAROL) is None
        assert box.ran == [{"amount": 5}, {"amount": 6}]
        assert [model.results[id] for id in ("c3", "c4", "c5")] == [(await box.call(*call)).text for call in wrong]

    async def test_a_confirmed_call_runs_once_in_another_toolbox_however_often_it_is_resumed(self, space, box, paused):
        _, pause = await paused([pay("5")], approval={"by": "Caller"})
        assert pause.calls == ["c1"] and box.ran == []
        async with space.connect() as other:
            agent = self.driver(other, Model([pay("5")]))
            assert await agent.resume(pause, CAROL, {"c1": True}) is None
            assert agent.model.results == {"c1": '{"amount":5}'}
            assert await agent.resume(pause, CAROL, {"c1": True}) is None
            assert "already ran" in agent.model.results["c1"]
        assert box.ran + other.ran == [{"amount": 5}] and await phases(space) == {5: "Succeeded"}

    @pytest.mark.parametrize("answer", [True, False])
    async def test_a_call_that_ran_in_a_turn_that_was_never_saved_is_reported_as_run(self, offline, answer):
        box = await offline(tool("pay", approval={"by": "Caller"}))
        agent = self.driver(box, Model([pay()]))
        pause = await agent.start(CAROL)
        await agent.resume(pause, CAROL, {"c1": True})
        assert await agent.resume(pause, CAROL, {"c1": answer}) is None and len(box.ran) == 1
        assert "already ran (succeeded)" in agent.model.results["c1"] and "c1" not in agent.model.failed

    async def test_rejecting_a_call_that_has_started_elsewhere_says_that_its_outcome_is_unknown(self, offline):
        box, started = await offline(tool("pay", builtin={}, parameters=PAYMENT, approval={"by": "Caller"})), []

        async def hang(amount):
            started.append(amount)
            await asyncio.Event().wait()

        box.register(hang, "pay")
        agent = self.driver(box, Model([pay()]))
        pause = await agent.start(CAROL)
        elsewhere = asyncio.create_task(box.confirm((await box.call(*pay(), CAROL)).approval, CAROL, approve=True))
        await until(lambda: started)
        assert await agent.resume(pause, CAROL, {"c1": False}) is None
        assert "unknown whether the call took effect" in agent.model.results["c1"]
        elsewhere.cancel()

    async def test_rejecting_a_call_whose_approval_is_gone_does_not_say_that_it_never_ran(self, offline):
        box, restarted = [await offline(tool("pay", approval={"by": "Caller"})) for _ in range(2)]
        pause = await self.driver(box, Model([pay()])).start(CAROL)
        agent = self.driver(restarted, Model([pay()]))
        assert await agent.resume(pause, CAROL, {"c1": False}) is None
        assert "not known whether it ran earlier" in agent.model.results["c1"] and not restarted.ran

    async def test_a_damaged_content_block_neither_ends_the_run_nor_reaches_the_model(self, offline, upstream):
        for data in "not base64!", "é", "abcde", "", SVG, 5, None:
            resource = {"uri": "file:///a", "mimeType": "application/pdf", "blob": data}
            files = [{"type": kind, "mimeType": f"{kind}/png", "data": data} for kind in ("image", "audio")]
            box = await with_camera(offline, upstream, [*files, {"type": "resource", "resource": resource}])
            agent = self.driver(box, Model([("photo", "{}")]))
            assert await agent.start(CAROL) is None
            assert isinstance(told := agent.model.results["c1"], str) and "system-reminder" not in told

    async def test_the_same_call_in_a_later_turn_is_asked_about_again(self, box, paused):
        agent, pause = await paused([pay()], [pay()], approval={"by": "Caller"})
        pause = await agent.resume(pause, CAROL, {"c1": True})
        assert pause.calls == ["c2"] and len(box.ran) == 1
        assert await agent.resume(pause, CAROL, {"c2": True}) is None and len(box.ran) == 2

    @pytest.mark.parametrize("by", ["Caller", "Approver"])
    async def test_rejecting_ends_the_approval(self, space, box, paused, by):
        agent, pause = await paused(approval={"by": by})
        assert await agent.resume(pause, CAROL, {"c1": False}) is None
        assert await phases(space) == {5: "Denied"} and box.ran == [] and agent.model.results["c1"]

    async def test_the_users_yes_never_stands_in_for_an_approver(self, space, box, paused):
        await space.approvers("alice")
        agent, pause = await paused(approval={"by": "Approver"})
        name = (await approvals(space))[5]
        resuming = asyncio.create_task(agent.resume(pause, CAROL, {"c1": True}))
        await until(lambda: resuming.done() or name in box.approvals.store.known._listeners)
        assert await phases(space) == {5: "Pending"} and box.ran == []
        await space.decide(name, "alice")
        if again := await resuming:  # A framework may wait, or pause again.
            assert again.calls == ["c1"] and await agent.resume(again, CAROL, {"c1": True}) is None
        assert agent.model.results == {"c1": '{"amount":5}'} and await phases(space) == {5: "Succeeded"}

    async def test_parallel_calls_get_mixed_decisions_from_approvers(self, space, box, paused):
        await space.approvers("alice")
        agent, pause = await paused([pay(1), pay(2)], approval={"by": "Approver"})
        asked = await approvals(space)
        await space.decide(asked[1], "alice")
        await space.decide(asked[2], "alice", "Deny", reason="Wrong account")
        assert await agent.resume(pause, CAROL, {"c1": True, "c2": True}) is None
        assert box.ran == [{"amount": 1}] and "Wrong account" in agent.model.results["c2"]
        assert await phases(space) == {1: "Succeeded", 2: "Denied"}

    async def test_parallel_calls_get_mixed_answers_and_a_free_one_runs_once(self, space, box, paused):
        await listed(space, box, tool("free"))
        agent, pause = await paused([pay(1), pay(2), ("free", "{}")], approval={"by": "Caller"})
        assert sorted(pause.calls) == ["c1", "c2"]
        assert await agent.resume(pause, CAROL, {"c1": False, "c2": True}) is None
        assert sorted(box.ran, key=len) == [{}, {"amount": 2}] and len(agent.model.results) == 3
        assert await phases(space) == {1: "Denied", 2: "Succeeded"}

    async def test_a_requirement_lifted_during_a_pause_frees_that_call_and_the_next(self, space, box, paused):
        await space.put(policy("ask", {"action": "RequireApproval"}))
        await until(lambda: box.catalogue.snapshot.policies.all)
        agent, pause = await paused([pay(1), pay(2)], [pay(3)])
        await space.kubectl("delete", POLICY.plural, "ask")
        await until(lambda: not box.catalogue.snapshot.policies.all)
        assert await agent.resume(pause, CAROL, {"c1": True, "c2": False}) is None
        assert box.ran == [{"amount": 1}, {"amount": 3}] and await phases(space) == {1: "Succeeded", 2: "Denied"}

    async def test_a_tool_disabled_during_a_pause_is_denied(self, space, box, paused):
        agent, pause = await paused(approval={"by": "Caller"})
        await space.edit("pay", enabled=False)
        await until(lambda: not names(box))
        assert await agent.resume(pause, CAROL, {"c1": True}) is None
        assert agent.model.results["c1"] == (await box.call(*pay(), CAROL)).text
        assert box.ran == [] and await phases(space) == {5: "Cancelled"}

    async def test_a_cancelled_call_is_not_asked_about_again(self, space, box, paused):
        agent, pause = await paused(approval={"by": "Caller"})
        await box.cancel_pending(CAROL)
        assert await agent.resume(pause, CAROL, {"c1": True}) is None
        assert "Cancelled" in agent.model.results["c1"] and box.ran == [] and await phases(space) == {5: "Cancelled"}

    async def test_another_user_cannot_resume_a_pause(self, space, box, paused):
        agent, pause = await paused(approval={"by": "Caller"})
        assert await agent.resume(pause, Caller(user="dave", session="chat-1"), {"c1": True}) is None
        assert box.ran == [] and await phases(space) == {5: "Pending"}

    async def test_sensitive_arguments_are_sent_again_on_resume(self, space, paused):
        calls = [("pay", '{"amount": 5, "pin": "open-sesame"}')]
        _, pause = await paused(calls, approval={"by": "Caller"}, sensitive=["pin"])
        async with space.connect() as other:
            assert await self.driver(other, Model(calls)).resume(pause, CAROL, {"c1": True}) is None
        assert other.ran == [{"amount": 5, "pin": "open-sesame"}]
        assert "open-sesame" not in str(await space.all(APPROVAL))
