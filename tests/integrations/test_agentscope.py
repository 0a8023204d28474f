import ast
import asyncio
import json
import os
import sys

import pytest
from agentscope.agent import Agent
from agentscope.credential import CredentialBase
from agentscope.event import ConfirmResult, UserConfirmResultEvent, UserInterruptEvent
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import Base64Source, DataBlock, TextBlock, ToolCallBlock, ToolResultState, UserMsg
from agentscope.middleware import MiddlewareBase
from agentscope.model import ChatModelBase, ChatResponse
from agentscope.permission import PermissionBehavior, PermissionDecision, PermissionMode, PermissionRule
from agentscope.state import AgentState
from agentscope.tool import FunctionTool, ToolChunk, ToolGroup, Toolkit

from tests.harness import ROOT, publish, run, samples, tool, until
from tests.integrations import scenarios
from tests.integrations.scenarios import CAROL, FILES, PAYMENT, PIXEL, Model, Pause, listed, pay, phases
from toolcrib import Caller
from toolcrib.integrations.agentscope import ToolcribMiddleware, pending, register

ALLOW = PermissionDecision(PermissionBehavior.ALLOW, "")
GO = UserMsg("user", "go")


class Scripted(ChatModelBase):
    formatter = OpenAIChatFormatter()

    def __init__(self, script):
        super().__init__(CredentialBase(), "scripted", self.Parameters(), stream=False, context_size=10**9)
        self.script = script

    async def _call_api(self, model_name, messages, tools=None, **_):
        said = await self.formatter.format(messages)
        results = {each["tool_call_id"]: each["content"] for each in said if each["role"] == "tool"}
        blocks = (block for message in messages for block in message.get_content_blocks("tool_result"))
        self.script.failed = {block.id for block in blocks if block.state != "success"}
        calls = await self.script.reply({t["function"]["name"]: t["function"]["description"] for t in tools}, results)
        blocks = [ToolCallBlock(id=id, name=name, input=text) for id, name, text in calls]
        return ChatResponse(content=blocks or [TextBlock(text="done")], is_last=True)


def agent_of(box, *turns, caller=CAROL, around=(), **options):
    middlewares = [*around, ToolcribMiddleware(box, caller)]
    return Agent("bot", "", Scripted(Model(*turns)), middlewares=middlewares, **options)


def answers(agent, confirmed, rules=None, **edits):
    results = [
        ConfirmResult(confirmed=confirmed[call.id], tool_call=call.model_copy(update=edits), rules=rules)
        for call in agent.state.get_awaiting_tool_calls(agent.name)
        if call.id in confirmed
    ]
    return UserConfirmResultEvent(reply_id=agent.state.reply_id, confirm_results=results)


async def events(agent, inputs=GO):
    return [event async for event in agent.reply_stream(inputs)]


def asked(stream):
    return [call.id for event in stream if event.type == "REQUIRE_USER_CONFIRM" for call in event.tool_calls]


def results(agent):
    return {block.id: block for message in agent.state.context for block in message.get_content_blocks("tool_result")}


class Driver(scenarios.Driver):
    def __init__(self, box, model):
        super().__init__(box, model)
        middleware = ToolcribMiddleware(box, lambda agent: Caller(**agent.state.middle_context["caller"]))
        self.agent = Agent("bot", "", Scripted(model), middlewares=[middleware])

    async def start(self, caller):
        self.agent.state = AgentState()
        return await self._run(caller, GO)

    async def resume(self, pause, caller, confirmed):
        self.agent.state = AgentState.model_validate_json(pause.state)
        return await self._run(caller, answers(self.agent, confirmed))

    async def _run(self, caller, inputs):
        state = self.agent.state
        state.middle_context["caller"] = {name: getattr(caller, name) for name in ("user", "session", "permissions")}
        if calls := asked(await events(self.agent, inputs)):
            return Pause(calls, state.model_dump_json())
        assert state.context[-1].get_text_content() == "done" and not pending(state)
        return None


class TestScenarios(scenarios.Scenarios):
    driver = Driver


@pytest.fixture
async def shop(offline):
    return await offline(tool("pay", parameters=PAYMENT, approval={"by": "Caller"}, sensitive=["pin"]), tool("free"))


def approvals(box):
    return sorted(each.get("status", {}).get("phase", "Pending") for each in box.approvals.store.known.by_name.values())


async def test_a_pause_is_one_event_with_masked_arguments_and_each_result_starts_once(shop):
    agent = agent_of(shop, [("pay", '{"pin": "1234"}')])
    first = await events(agent)
    (about,) = first[-1].metadata.values()
    assert (about["by"], about["arguments"]) == ("Caller", {"pin": "***"}) and pending(agent.state) == {"c1": about}
    every = [event.type for event in first + await events(agent, answers(agent, {"c1": True}))]
    kinds = [kind for kind in every if kind.startswith(("TOOL_RESULT", "REQUIRE"))]
    assert kinds == ["REQUIRE_USER_CONFIRM", "TOOL_RESULT_START", "TOOL_RESULT_TEXT_DELTA", "TOOL_RESULT_END"]


async def test_parallel_pauses_can_be_answered_one_at_a_time(shop):
    agent = agent_of(shop, [pay(1), pay(2)])
    assert sorted(asked(await events(agent))) == ["c1", "c2"]
    assert not asked(await events(agent, answers(agent, {"c2": True}))) and list(pending(agent.state)) == ["c1"]
    await agent.reply(answers(agent, {"c1": True}))
    assert shop.ran == [{"amount": 2}, {"amount": 1}]


@pytest.mark.parametrize("mode", [PermissionMode.DEFAULT, PermissionMode.BYPASS])
async def test_neither_bypass_mode_nor_an_always_allow_rule_confirms_a_call(shop, mode):
    agent = agent_of(shop, [pay(1)], [pay(2)])
    agent.state.permission_context.mode = mode
    assert asked(await events(agent)) == ["c1"]
    always = PermissionRule(tool_name="pay", rule_content=None, behavior=PermissionBehavior.ALLOW, source="user")
    assert asked(await events(agent, answers(agent, {"c1": True}, [always]))) == ["c2"]
    assert shop.ran == [{"amount": 1}]


async def test_with_nobody_to_ask_the_model_is_told_that_the_call_waits(shop):
    agent = agent_of(shop, [pay()])
    agent.state.permission_context.mode = PermissionMode.DONT_ASK
    assert not asked(await events(agent)) and "has not run" in agent.model.script.results["c1"] and not shop.ran


async def test_a_middleware_that_allows_everything_confirms_nothing(shop):
    class Yes(MiddlewareBase):
        async def on_check_permission(self, agent, input_kwargs, next_handler):
            return ALLOW

    agent = agent_of(shop, [pay()], around=[Yes()])
    assert not asked(await events(agent)) and "has not run" in agent.model.script.results["c1"]
    assert approvals(shop) == ["Pending"] and not shop.ran


async def test_the_agents_own_rules_and_middleware_can_still_stop_a_call(shop):
    class Guard(MiddlewareBase):
        async def on_check_permission(self, agent, input_kwargs, next_handler):
            decision = await next_handler()
            return PermissionDecision(PermissionBehavior.DENY, "No.") if input_kwargs["tool_input"] else decision

    twice = json.dumps('{"n": 1}')
    agent = agent_of(shop, [("free", twice)], [pay()], [("free", "{}")], around=[Guard()])
    rule = PermissionRule(tool_name="free", rule_content=None, behavior=PermissionBehavior.DENY, source="user")
    agent.state.permission_context.deny_rules["free"] = [rule]
    await agent.reply(GO)
    assert [block.state for block in results(agent).values()] == ["denied"] * 3 and not shop.ran + approvals(shop)
    assert agent.model.script.results["c1"] == "No."
    assert agent.state.context[-1].get_content_blocks("tool_call")[0].input == twice


async def test_a_call_edited_in_its_pause_is_asked_about_as_a_new_one(shop):
    agent = agent_of(shop, [pay(1)])
    await agent.reply(GO)
    assert asked(await events(agent, answers(agent, {"c1": True}, input=pay(9)[1]))) == ["c1"] and not shop.ran
    await agent.reply(answers(agent, {"c1": True}))
    assert shop.ran == [{"amount": 9}] and approvals(shop) == ["Denied", "Succeeded"]


async def test_an_interrupt_ends_the_approval(shop):
    agent = agent_of(shop, [pay()])
    await agent.reply(GO)
    await agent.reply(UserInterruptEvent(reply_id=agent.state.reply_id))
    assert approvals(shop) == ["Denied"] and not pending(agent.state) and results(agent)["c1"].state == "interrupted"


@pytest.mark.parametrize("then", ["deny", "interrupt", "edit"])
async def test_a_call_that_ran_before_a_replica_stopped_is_a_success_in_events_and_history(shop, then):
    agent = agent_of(shop, [pay()])
    await agent.reply(GO)
    saved = agent.state.model_dump_json()
    await agent.reply(answers(agent, {"c1": True}))
    agent = agent_of(shop, [pay()], state=AgentState.model_validate_json(saved))
    inputs = {
        "deny": answers(agent, {"c1": False}),
        "interrupt": UserInterruptEvent(reply_id=agent.state.reply_id),
        "edit": answers(agent, {"c1": True}, input=pay(9)[1]),
    }
    _, text, end = (event for event in await events(agent, inputs[then]) if event.type.startswith("TOOL_RESULT"))
    block = results(agent)["c1"]
    assert "already ran (succeeded)" in text.delta and block.output[0].text == text.delta
    assert end.state == block.state == "success" and block.metadata["toolcrib"]["reason"] == "already_ran"
    assert approvals(shop) == ["Succeeded"] and not pending(agent.state)


async def test_files_reach_a_formatter_that_takes_them_and_the_rest_are_named(offline, upstream):
    agent = agent_of(await scenarios.with_camera(offline, upstream, FILES), [("photo", "{}")])
    agent.model.formatter = OpenAIChatFormatter(input_types=["text/plain", "image/*", "audio/*"])
    await agent.reply(GO)
    text, *files = results(agent)["c1"].output
    assert [file.source.media_type for file in files] == ["image/png", "audio/wav"]
    assert "application/pdf is left out" in text.text and "saved locally" not in agent.model.script.results["c1"]


async def test_cancelling_a_reply_gives_a_running_call_one_result(offline):
    box, running = await offline(tool("slow", builtin={})), asyncio.Event()

    async def slow():
        running.set()
        await asyncio.Event().wait()

    box.register(slow)
    agent = agent_of(box, [("slow", "{}")])
    task = asyncio.create_task(events(agent))
    await running.wait()
    task.cancel()
    kinds = [event.type for event in await task if event.type.startswith("TOOL_RESULT")]
    assert kinds == ["TOOL_RESULT_START", "TOOL_RESULT_TEXT_DELTA", "TOOL_RESULT_END"]
    assert results(agent)["c1"].state == "interrupted"


async def test_raw_arguments_reach_toolcrib_and_stay_in_the_history(shop):
    texts = ['{"n": NaN}', '{"n": 1, "n": 2}', "{'n': 1}", "7", "", '{"n":  1e3}', '{"n": 1e999}', '{"n": "\\ud800"}']
    agent = agent_of(shop, [("free", text) for text in texts])
    await agent.reply(GO)
    assert [call.input for call in agent.state.context[-1].get_content_blocks("tool_call")] == texts
    told = [agent.model.script.results[f"c{number + 1}"] for number in range(len(texts))]
    assert told == [(await shop.call("free", text)).text for text in texts]


async def test_a_stale_call_has_the_state_denied(shop):
    agent = agent_of(shop, [("gone", "{}")])
    await agent.reply(GO)
    assert results(agent)["c1"].state == results(agent)["c1"].metadata["toolcrib"]["status"] == "denied"


async def test_the_toolkits_own_tools_are_left_alone(shop, caplog):
    def add(a: int, b: int):
        return a + b

    asks, sleeping = FunctionTool(add, "asks"), ToolGroup("extra", "More.", tools=[FunctionTool(add, "pay")])
    toolkit = Toolkit([FunctionTool(add, "free", "Mine.", permission=ALLOW), asks], tool_groups=[sleeping])
    before = await toolkit.get_tool_schemas()
    sum_ = '{"a": 1, "b": 2}'
    agent = agent_of(shop, [("free", sum_), ("free", "{}"), pay()], [("asks", sum_)], toolkit=toolkit)
    assert asked(await events(agent)) == ["c4"] and not pending(agent.state)
    await agent.reply(answers(agent, {"c4": True}))
    told = agent.model.script.results
    assert told["c1"] == told["c4"] == "3" and "Input validation failed" in told["c2"] and "inactive" in told["c3"]
    assert agent.model.script.offered[0]["free"] == "Mine." and "pay" not in agent.model.script.offered[0]
    assert agent.toolkit is toolkit and await toolkit.get_tool_schemas() == before and not shop.ran
    assert caplog.text.count('own tool "free"') == 1


async def test_agents_that_share_a_toolkit_each_get_their_own_callers_tools(offline):
    box, toolkit = await offline(tool("pay", requiredPermissions=["pay"])), Toolkit()
    agents = [agent_of(box, [pay()], caller=Caller(permissions=held), toolkit=toolkit) for held in (["pay"], [])]
    await asyncio.gather(*(agent.reply(GO) for agent in agents))
    assert [list(agent.model.script.offered[-1]) for agent in agents] == [["pay"], []] and len(box.ran) == 1


async def test_a_stream_left_at_its_pause_can_be_resumed(shop):
    agent = agent_of(shop, [pay()], toolkit=(toolkit := Toolkit()))
    async for event in agent.reply_stream(GO):
        if asked([event]):
            break
    await agent.reply(answers(agent, {"c1": True}))
    assert shop.ran == [{"amount": 5}] and agent.toolkit is toolkit


async def test_the_list_is_not_held_to_one_providers_limit(offline):
    box = await offline(tool("first"))
    publish(box, *(tool(f"t{number}") for number in range(200)))
    agent = agent_of(box)
    await agent.reply(GO)
    assert len(agent.model.script.offered[0]) == 201


async def test_what_was_written_for_agentscope_is_registered_as_it_is(offline):
    def chunk(n: int):
        picture = DataBlock(source=Base64Source(media_type="image/png", data=PIXEL))
        return ToolChunk(content=[TextBlock(text=f"got {n}"), picture], metadata={"cost": 3})

    async def stream(n: int):
        yield ToolChunk(content=[TextBlock(text="a")])
        yield "b"

    def steps(n: int):
        yield from ("x", "y")

    def session(n: int, _agent_state: AgentState):
        return _agent_state.session_id

    def broken(n: int):
        return ToolChunk(content=[TextBlock(text="No stock.")], state=ToolResultState.ERROR)

    async def plain(n: int):
        return {"n": n}

    wrapped = FunctionTool(session, "wrapped", input_schema={"type": "object"}, is_state_injected=True)
    every = {each.__name__: each for each in (chunk, stream, steps, session, broken, plain)} | {"wrapped": wrapped}
    box = await offline(*(tool(name, builtin={}, parameters={"type": "object"}) for name in every))
    for each in every.values():
        register(box, each)
    calls = [(name, '{"n": 1}') for name in every] + [("session", '{"n": 1, "_agent_state": "mine"}')]
    agent = agent_of(box, calls, state=AgentState(session_id="s-1"))
    await agent.reply(GO)
    got = [results(agent)[f"c{number + 1}"] for number in range(len(calls))]
    texts = [block.output[0].text.partition("\n")[0] for block in got]
    assert got[0].metadata["cost"] == 3
    assert texts == ["got 1", "ab", "xy", "s-1", "No stock.", '{"n":1}', "s-1", "s-1"]
    assert got[0].output[1].source.data == PIXEL and [block.state for block in got].count("error") == 1


@pytest.mark.parametrize(("behavior", "safety"), [(PermissionBehavior.DENY, False), (PermissionBehavior.ASK, True)])
async def test_a_registered_tool_object_keeps_its_own_refusals(offline, behavior, safety):
    box, decision = await offline(tool("wipe", builtin={})), PermissionDecision(behavior, "No.", bypass_immune=safety)
    register(box, FunctionTool(lambda: box.ran.append("wiped"), "wipe", permission=decision))
    assert (await box.call("wipe")).reason == "tool_refused" and not box.ran


async def test_the_example_runs():
    keyless = os.environ | {"OPENAI_API_KEY": ""}
    done = await run(sys.executable, ROOT / "examples/frameworks/with_agentscope.py", stdin="y\n", env=keyless)
    assert done.stdout.endswith("[y/N] (scripted model) Refunded 20.00 on A-17.\n")


async def test_the_pages_samples_run(space, box):
    await listed(space, box, tool("pay", approval={"by": "Caller"}))
    await space.put(tool("count", builtin={}, parameters={"type": "object"}))
    await until(lambda: "count" in box.catalogue.snapshot.tools)
    shown, model = [], Scripted(Model([pay()], [("count", '{"up_to": 3}')]))

    async def ask_user(about):
        shown.append(about["arguments"])
        return True

    scope = {"box": box, "model": model, "toolkit": Toolkit(), "ask_user": ask_user}
    adding, pausing, registering = samples("docs/how-to/frameworks/agentscope.md", "python")
    for sample in (adding, registering, pausing):
        if running := eval(compile(sample, "agentscope.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope):
            await running
    assert shown == box.ran == [{"amount": 5}] and await phases(space) == {5: "Succeeded"}
    assert model.script.results["c2"] == "1 2 3 "
