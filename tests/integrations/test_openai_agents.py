import gc

import agents
import pytest
from agents import Agent, AgentHooks, ModelResponse, RunContextWrapper, Runner, RunState, Usage, function_tool
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from tests.harness import ANY_OBJECT, tool
from tests.integrations import scenarios
from tests.integrations.scenarios import CAROL, FILES, PAYMENT, PDF, PIXEL, Model, Pause, pay
from toolcrib import Caller, ToolcribError
from toolcrib.integrations.openai_agents import attach, register, request, run_config

agents.set_trace_processors([])
DONE = [ResponseOutputText(type="output_text", text="done", annotations=[])]


class Scripted(agents.Model):
    def __init__(self, model):
        self.model = model

    async def get_response(self, *, input, tools, **_):
        results = {item["call_id"]: item["output"] for item in input if item.get("type") == "function_call_output"}
        calls = await self.model.reply({each.name: each.description for each in tools}, results)
        output = [ResponseFunctionToolCall(type="function_call", call_id=i, name=n, arguments=a) for i, n, a in calls]
        done = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=DONE)
        return ModelResponse(output or [done], Usage(), None)

    async def stream_response(self, instructions, input, settings, tools, *_, **__):
        output = (await self.get_response(input=input, tools=tools)).output
        response = Response.model_construct(id="r", output=output, usage=None, status="completed")
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response, sequence_number=0)


def caller_of(context):
    return Caller(**context.context)


def context_of(caller):
    return {"user": caller.user, "session": caller.session, "permissions": caller.permissions}


class Driver(scenarios.Driver):
    always = False

    def __init__(self, box, model, tools=(), hooks=None, **narrowing):
        super().__init__(box, model)
        agent = Agent("bot", model=Scripted(model), tools=list(tools), hooks=hooks)
        self.agent = attach(agent, box, caller_of, **narrowing).clone()

    async def _run(self, input, **options):
        config = run_config(self.box, caller_of)
        self.result = result = await Runner.run(self.agent, input, run_config=config, **options)
        if result.interruptions:
            return Pause([item.call_id for item in result.interruptions], result.to_state().to_string())
        assert result.final_output == "done"
        return None

    async def start(self, caller):
        return await self._run("Go.", context=context_of(caller))

    async def resume(self, pause, caller, answers):
        state = await RunState.from_string(self.agent, pause.state, context_override=context_of(caller))
        for item in state.get_interruptions():
            if item.call_id in answers:
                (state.approve if answers[item.call_id] else state.reject)(item, self.always)
        return await self._run(state)


class TestScenarios(scenarios.Scenarios):
    driver = Driver


async def test_a_decorated_function_gets_the_runs_context_after_a_pause_that_says_what_is_asked(offline):
    def spend(context: RunContextWrapper[dict], amount: int, pin: str) -> str:
        return f"{context.context['user']} {amount!r} {context.tool_call_id}"

    box = await offline(tool("spend", builtin={}, parameters=PAYMENT, approval={"by": "Caller"}, sensitive=["pin"]))
    register(box, function_tool(spend))
    agent = Driver(box, Model([("spend", '{"amount": "5", "pin": "1"}')]))
    await agent.start(CAROL)
    (item,), state = agent.result.interruptions, agent.result.to_state()
    asked = request(agent.result.context_wrapper, item)
    assert {"by": "Caller", "arguments": {"amount": 5, "pin": "***"}}.items() <= asked.items()
    state.approve(item)
    assert await agent._run(state) is None and agent.model.results == {"c1": "carol 5 c1"}
    with pytest.raises(ToolcribError, match="needs_approval"):
        register(box, function_tool(spend, needs_approval=True))


async def test_a_narrowed_agent_keeps_its_own_tools_and_hooks_and_cannot_call_the_rest(offline):
    class Hooks(AgentHooks):
        ends = 0

        async def on_llm_end(self, *_):
            self.ends += 1

        async def on_tool_end(self, context, agent, tool, result):
            self.last = result

    box, hooks = await offline(tool("pay"), tool("look", group="read")), Hooks()
    own = function_tool(lambda: "mine", name_override="own")
    agent = Driver(box, Model([pay(), ("own", "{}")]), [own], hooks, group="read")
    await agent.start(CAROL)
    assert set(agent.model.offered[0]) == {"own", "look"} and box.ran == []
    assert "not in your list" in agent.model.results["c1"] and (hooks.ends, hooks.last) == (2, "mine")


async def test_arguments_that_the_sdk_cannot_read_still_need_approval(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([("pay", "")]))
    pause = await agent.start(CAROL)
    assert pause.calls == ["c1"] and box.ran == []
    assert await agent.resume(pause, CAROL, {"c1": True}) is None and box.ran == [{}]


async def test_always_approve_confirms_the_later_calls(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([pay(1)], [pay(2)]))
    agent.always = True
    assert await agent.resume(await agent.start(CAROL), CAROL, {"c1": True}) is None
    assert box.ran == [{"amount": 1}, {"amount": 2}]


async def test_a_call_left_unanswered_is_asked_about_again(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([pay(1), pay(2)]))
    pause = await agent.resume(await agent.start(CAROL), CAROL, {"c1": True})
    assert pause.calls == ["c2"] and box.ran == [{"amount": 1}]
    assert await agent.resume(pause, CAROL, {"c2": True}) is None and box.ran == [{"amount": 1}, {"amount": 2}]


async def test_a_streamed_run_pauses_and_resumes_after_a_handoff(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}), tool("free"))
    driver = Driver(box, Model([("transfer_to_bot", "")], [("free", "")], [("gone", "{}")], [pay()]))
    driver.agent = driver.agent.clone(name="front", handoffs=[driver.agent])
    config = run_config(box, caller_of)
    result = Runner.run_streamed(driver.agent, "Go.", context=context_of(CAROL), run_config=config)
    assert [event async for event in result.stream_events()] and box.ran == [{}]
    assert await driver.resume(Pause(["c4"], result.to_state().to_string()), CAROL, {"c4": True}) is None
    assert box.ran == [{}, {"amount": 5}] and driver.model.results["c3"] == (await box.call("gone")).text


async def test_an_mcp_image_reaches_the_model(offline, upstream):
    agent = Driver(await scenarios.with_camera(offline, upstream), Model([("photo", "{}")]))
    await agent.start(CAROL)
    text, image = agent.model.results["c1"]
    assert "A pixel." in text["text"] and image["image_url"] == f"data:image/png;base64,{PIXEL}"


async def test_files_go_by_their_real_type_and_the_rest_are_named(offline, upstream):
    agent = Driver(await scenarios.with_camera(offline, upstream, FILES), Model([("photo", "{}")]))
    await agent.start(CAROL)
    text, image, document = agent.model.results["c1"]
    assert image["image_url"].startswith("data:image/png") and document["file_data"].endswith(f"pdf;base64,{PDF}")
    assert "audio/wav is left out" in text["text"] and "image/svg+xml is left out" in text["text"]


async def test_a_functions_image_reaches_the_model_as_an_image(offline):
    url, record = f"data:image/png;base64,{PIXEL}", {"type": "text", "text": "Hello.", "id": 7}
    box = await offline(*(tool(name, builtin={}, parameters=ANY_OBJECT) for name in ("drawn", "record")))
    register(box, lambda: agents.ToolOutputImage(image_url=url, detail="low"), "drawn")
    register(box, lambda: record, "record")
    await (agent := Driver(box, Model([("drawn", "{}")]))).start(CAROL)
    assert agent.model.results["c1"] == [{"type": "input_image", "image_url": url, "detail": "low"}]
    assert (await box.call("drawn")).content[1]["data"] == PIXEL and (await box.call("record")).value == record


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_pause_inside_an_agent_used_as_a_tool_says_what_is_asked(offline, depth):
    box = await offline(tool("pay", approval={"by": "Caller"}))

    def build():
        driver = Driver(box, Model([pay(1), pay(2)]))
        for level in range(depth):
            model = Model([("ask", '{"input": "Go."}')], prefix=f"outer{level}-")
            driver.agent = Agent(f"front{level}", model=Scripted(model), tools=[driver.agent.as_tool("ask", "Asks.")])
        return driver

    def asked(result):
        result.to_state()  # This moves the inner run's state.
        gc.collect(1)
        return [request(result.context_wrapper, item) for item in result.interruptions]

    driver = build()
    pause, carols = await driver.start(CAROL), driver.result
    await driver.start(Caller(user="dave"))  # His calls have the same ids and arguments.
    assert [each["arguments"] for each in asked(carols)] == [{"amount": 1}, {"amount": 2}]
    assert not {each["approval"] for each in asked(carols)} & {each["approval"] for each in asked(driver.result)}
    first, driver = asked(carols), build()  # As in another process.
    pause = await driver.resume(pause, CAROL, {})
    assert asked(driver.result) == first
    pause = await driver.resume(pause, CAROL, {"c1": True})
    assert asked(driver.result) == first[1:]
    assert await driver.resume(pause, CAROL, {"c2": False}) is None and box.ran == [{"amount": 1}]
    assert (await box.resume(first[1]["approval"], CAROL)).reason == "approval_denied"


async def test_the_example_runs():
    await scenarios.check_example("with_openai_agents", "openai-agents")
