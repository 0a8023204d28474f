import base64
import datetime
import functools
import json

import pytest
from aiohttp import web
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    Tool,
    ToolApproved,
    ToolReturn,
)
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    repair_messages,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.harness import ANY_OBJECT, tool
from tests.integrations import scenarios
from tests.integrations.scenarios import CAROL, FILES, PAYMENT, PIXEL, Model, Pause, pay
from toolcrib import Caller, ToolcribError
from toolcrib.integrations.pydantic_ai import register, toolset


class Driver(scenarios.Driver):
    def __init__(self, box, model, tools=(), **narrowing):
        super().__init__(box, model)
        toolsets = [toolset(box, lambda ctx: ctx.deps, **narrowing)]
        self.agent = Agent(
            FunctionModel(self._reply, stream_function=self._stream),
            tools=tools,
            toolsets=toolsets,
            output_type=[str, DeferredToolRequests],
        )

    async def _reply(self, messages, info):
        parts = [part for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
        self.model.failed = {part.tool_call_id for part in parts if part.outcome != "success"}
        self.parts = parts
        tools = {each.name: each.description for each in info.function_tools}
        calls = await self.model.reply(tools, {part.tool_call_id: part.content for part in parts})
        return ModelResponse([ToolCallPart(name, text, id) for id, name, text in calls] or [TextPart("done")])

    async def _stream(self, messages, info):
        calls = (await self._reply(messages, info)).tool_calls
        yield {
            n: DeltaToolCall(c.tool_name, c.args, tool_call_id=c.tool_call_id) for n, c in enumerate(calls)
        } or "done"

    def _pause(self, result):
        self.output = result.output
        if result.output == "done":
            return None
        return Pause([call.tool_call_id for call in result.output.approvals], result.all_messages_json())

    async def start(self, caller):
        return self._pause(await self.agent.run("Go.", deps=caller))

    async def resume(self, pause, caller, answers):
        history, results = ModelMessagesTypeAdapter.validate_json(pause.state), DeferredToolResults(approvals=answers)
        return self._pause(await self.agent.run(message_history=history, deferred_tool_results=results, deps=caller))


class TestScenarios(scenarios.Scenarios):
    driver = Driver


async def test_a_function_gets_the_runs_context_after_a_pause_that_says_what_is_asked(offline):
    def spend(ctx: RunContext[Caller], amount: int, pin: str) -> str:
        return f"{ctx.deps.user} {amount!r} {ctx.tool_call_id}"

    box = await offline(tool("spend", builtin={}, parameters=PAYMENT, approval={"by": "Caller"}, sensitive=["pin"]))
    register(box, spend)
    agent = Driver(box, Model([("spend", '{"amount": "5", "pin": "1"}')]))
    pause = await agent.start(CAROL)
    assert {"by": "Caller", "arguments": {"amount": 5, "pin": "***"}}.items() <= agent.output.metadata["c1"].items()
    await agent.resume(pause, CAROL, {"c1": True})
    assert agent.model.results == {"c1": "carol 5 c1"}
    with pytest.raises(ToolcribError, match="requires_approval"):
        register(box, Tool(spend, requires_approval=True))


async def test_a_narrowed_agent_keeps_its_own_tools_and_cannot_call_the_rest(offline):
    box = await offline(tool("pay"), tool("look", group="read"))
    agent = Driver(box, Model([pay(), ("own", "{}")]), [Tool(lambda: "mine", name="own")], group="read")
    await agent.start(CAROL)
    assert set(agent.model.offered[0]) == {"own", "look"} and box.ran == []
    assert "not in your list" in agent.model.results["c1"] and agent.model.results["c2"] == "mine"


async def test_a_streamed_run_pauses_and_resumes(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}), tool("off", enabled=False))
    agent = Driver(box, Model(*([("off", "{}")] for _ in range(3)), [pay()]))
    async with agent.agent.run_stream("Go.", deps=CAROL) as stream:
        assert [call.tool_call_id for call in (await stream.get_output()).approvals] == ["c4"]
    assert await agent.resume(Pause(["c4"], stream.all_messages_json()), CAROL, {"c4": True}) is None
    assert box.ran == [{"amount": 5}] and agent.model.results["c3"] == (await box.call("off")).text


async def test_an_mcp_image_reaches_the_model(offline, upstream):
    agent = Driver(await scenarios.with_camera(offline, upstream), Model([("photo", "{}")]))
    await agent.start(CAROL)
    text, image = agent.model.results["c1"]
    assert "A pixel." in text and (image.base64, image.media_type) == (PIXEL, "image/png")


async def test_files_go_by_their_real_type_and_the_rest_are_named(offline, upstream):
    agent = Driver(await scenarios.with_camera(offline, upstream, FILES), Model([("photo", "{}")]))
    await agent.start(CAROL)
    text, *files = agent.model.results["c1"]
    assert [file.media_type for file in files] == ["image/png", "application/pdf", "audio/wav"]
    assert "image/svg+xml is left out" in text


async def test_a_functions_files_reach_the_model_and_its_metadata_only_the_host(offline):
    picture = BinaryContent(base64.b64decode(PIXEL), media_type="image/png")

    async def noted():
        return ToolReturn({"found": 2}, metadata={"cost": "private"})

    box = await offline(*(tool(name, builtin={}, parameters=ANY_OBJECT) for name in ("noted", "drawn")))
    register(box, noted), register(box, lambda: ["A pixel.", picture], "drawn")
    agent = Driver(box, Model([("noted", "{}")], [("drawn", "{}")]))
    await agent.start(CAROL)
    assert agent.model.results == {"c1": '{"found":2}', "c2": ["A pixel.", picture]}
    assert agent.parts[0].metadata == {"cost": "private"} and (await box.call("noted")).value == {"found": 2}
    assert (await box.call("drawn")).content[1]["data"] == PIXEL


async def test_a_partial_function_still_gets_the_types_that_it_asks_for(offline):
    def weekday(prefix: str, day: "datetime.date") -> str:
        return f"{prefix} {day:%A}"

    box = await offline(tool("weekday", builtin={}, parameters=ANY_OBJECT))
    register(box, Tool.from_schema(functools.partial(weekday, "A"), "weekday", "Names a day.", ANY_OBJECT))
    assert (await box.call("weekday", {"day": "2030-01-07"})).value == "A Monday"


async def test_a_new_message_does_not_report_a_call_that_ran_as_interrupted(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([pay()]))
    pause = await agent.start(CAROL)
    await agent.resume(pause, CAROL, {"c1": True})
    history = ModelMessagesTypeAdapter.validate_json(pause.state)
    await agent.agent.run(
        "Never mind.", message_history=repair_messages(history, repair_last_response=True), deps=CAROL
    )
    assert "already ran (succeeded)" in agent.model.results["c1"] and len(box.ran) == 1


async def test_the_example_runs():
    await scenarios.check_example("with_pydantic_ai", "pydantic-ai")


async def test_a_providers_model_can_adapt_the_shared_schemas(offline, upstream):
    async def answer(_):
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "done"}}
        return web.json_response(
            {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
        )

    upstream.answer = answer
    box = await offline(tool("pay", parameters=PAYMENT | {"title": "Payment"}))
    model = OpenAIChatModel("local", provider=OpenAIProvider(base_url=upstream.url, api_key="none"))
    await Agent(model, toolsets=[toolset(box, CAROL)]).run("Go.")
    (sent,) = json.loads(upstream.requests[0]["body"])["tools"]
    assert sent["function"]["parameters"]["properties"] == PAYMENT["properties"]


async def test_arguments_overridden_on_approval_do_not_run(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([pay()]))
    await agent.resume(await agent.start(CAROL), CAROL, {"c1": ToolApproved(override_args={"amount": 500})})
    assert box.ran == [] and "not the arguments" in agent.model.results["c1"]
