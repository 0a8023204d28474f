import json
import pickle
from typing import Annotated, Any

import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import InjectedToolCallId, ToolException, ToolRuntime
from langchain.tools import tool as decorated
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.harness import ANY_OBJECT, samples, tool
from tests.integrations import scenarios
from tests.integrations.scenarios import CAROL, FILES, PAYMENT, PDF, PIXEL, Model, Pause, pay
from toolcrib.integrations.langchain import ToolcribMiddleware, register

THREAD = {"configurable": {"thread_id": "1"}}


class Scripted(BaseChatModel):
    model: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(each)["function"] for each in tools])

    def _generate(self, *_, **__):
        raise NotImplementedError

    async def _agenerate(self, messages, tools=(), **_):
        results = {each.tool_call_id: each.content for each in messages if isinstance(each, ToolMessage)}
        self.model.failed = {each.tool_call_id for each in messages if getattr(each, "status", "") == "error"}
        calls = await self.model.reply({each["name"]: each.get("description") for each in tools}, results)
        message = AIMessage("" if calls else "done")
        for id, name, text in calls:
            if text.startswith("{") and text.endswith("}"):
                message.tool_calls.append({"type": "tool_call", "id": id, "name": name, "args": json.loads(text)})
            else:
                message.invalid_tool_calls.append(invalid_tool_call(id=id, name=name, args=text))
        return ChatResult(generations=[ChatGeneration(message=message)])


class State(AgentState):
    cart: str


class Driver(scenarios.Driver):
    def __init__(self, box, model, tools=(), profile=None, **narrowing):
        super().__init__(box, model)
        crib = ToolcribMiddleware(box, lambda runtime: runtime.context, **narrowing)
        self.graph = self.build(Scripted(model=model, profile=profile), crib, list(tools))

    def build(self, model, crib, tools):
        return create_agent(model, tools, middleware=[crib], state_schema=State)

    async def run(self, input, caller, saved=None):
        self.graph.checkpointer = saver = InMemorySaver()
        if saved:
            threads, writes, blobs = pickle.loads(saved)
            saver.storage["1"].update(threads), saver.writes.update(writes), saver.blobs.update(blobs)
        self.state = state = await self.graph.ainvoke(input, THREAD, context=caller)
        if "__interrupt__" not in state:
            assert state["messages"][-1].content == "done"
            return None
        (self.asked,) = (each.value for each in state["__interrupt__"])
        saved = pickle.dumps((dict(saver.storage["1"]), dict(saver.writes), dict(saver.blobs)))
        return Pause([action["id"] for action in self.asked["action_requests"]], saved)

    async def start(self, caller):
        return await self.run({"messages": [("user", "Go.")]}, caller)

    async def resume(self, pause, caller, answers):
        decisions = [{"type": "approve" if answers[id] else "reject"} for id in pause.calls]
        return await self.run(Command(resume={"decisions": decisions}), caller, pause.state)


class TestScenarios(scenarios.Scenarios):
    driver = Driver


class GraphDriver(Driver):
    def build(self, model, crib, tools):
        scope = {"model": model, "crib": crib}
        exec(samples("docs/how-to/frameworks/langgraph.md", "python")[0], scope)
        return scope["graph"].compile()


class TestScenariosInTheDocumentedGraph(scenarios.Scenarios):
    driver = GraphDriver


async def test_a_decorated_tool_gets_its_runtime_after_a_pause_that_says_what_is_asked(offline):
    @decorated
    def spend(amount: int, pin: str, runtime: ToolRuntime[Any]) -> str:
        """Spends."""
        return f"{runtime.context.user} {amount!r} {runtime.tool_call_id}"

    box = await offline(tool("spend", builtin={}, parameters=PAYMENT, approval={"by": "Caller"}, sensitive=["pin"]))
    register(box, spend)
    agent = Driver(box, Model([("spend", '{"amount": "5", "pin": "1"}')]))
    pause = await agent.start(CAROL)
    assert {"by": "Caller", "args": {"amount": 5, "pin": "***"}}.items() <= agent.asked["action_requests"][0].items()
    await agent.resume(pause, CAROL, {"c1": True})
    assert agent.model.results == {"c1": "carol 5 c1"}


async def test_a_narrowed_agent_keeps_its_own_tools_and_cannot_call_the_rest(offline):
    box = await offline(tool("pay"), tool("look", group="read"))
    own = decorated("own", description="Mine.")(lambda: "mine")
    agent = Driver(box, Model([pay(), ("own", "{}")]), [own], group="read")
    await agent.start(CAROL)
    assert set(agent.model.offered[0]) == {"own", "look"} and box.ran == []
    assert "not in your list" in agent.model.results["c1"] and agent.model.results["c2"] == "mine"


async def test_a_faulty_resume_value_is_asked_for_again(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([pay()]))
    pause = await agent.run(Command(resume="no"), CAROL, (await agent.start(CAROL)).state)
    assert "decisions" in agent.asked["error"] and box.ran == []
    assert await agent.resume(pause, CAROL, {"c1": True}) is None and len(box.ran) == 1


async def test_a_second_interrupt_keeps_the_result_of_the_call_that_ran(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}), tool("wire", approval={"by": "Approver"}))
    agent = Driver(box, Model([pay(), ("wire", "{}")]))
    pause = await agent.resume(await agent.start(CAROL), CAROL, {"c1": True, "c2": True})
    assert pause.calls == ["c2"] and await agent.resume(pause, CAROL, {"c2": False}) is None
    assert agent.model.results["c1"] == '{"amount":5}' and len(box.ran) == 1


async def test_a_new_message_leaves_a_pause_behind(offline):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = Driver(box, Model([pay()]))
    assert await agent.run({"messages": [("user", "Never mind.")]}, CAROL, (await agent.start(CAROL)).state) is None
    assert "has not run" in agent.model.results["c1"] and box.ran == []


async def test_an_mcp_image_reaches_the_model(offline, upstream):
    agent = Driver(await scenarios.with_camera(offline, upstream), Model([("photo", "{}")]))
    await agent.start(CAROL)
    text, image = agent.model.results["c1"]
    assert "A pixel." in text["text"] and image == {"type": "image", "base64": PIXEL, "mime_type": "image/png"}


@pytest.mark.parametrize("driver", [Driver, GraphDriver])
async def test_a_new_message_does_not_leave_a_call_that_ran_as_waiting(offline, driver):
    box = await offline(tool("pay", approval={"by": "Caller"}))
    agent = driver(box, Model([pay()]))
    pause = await agent.start(CAROL)
    await agent.resume(pause, CAROL, {"c1": True})
    assert await agent.run({"messages": [("user", "Never mind.")]}, CAROL, pause.state) is None
    assert "already ran (succeeded)" in agent.model.results["c1"] and len(box.ran) == 1


async def test_files_reach_a_model_that_takes_them_and_the_rest_are_named(offline, upstream):
    box = await scenarios.with_camera(offline, upstream, FILES)
    await (agent := Driver(box, Model([("photo", "{}")]))).start(CAROL)
    text, *files = agent.model.results["c1"]
    assert [(each["mime_type"], each["base64"]) for each in files] == [("image/png", PIXEL), ("application/pdf", PDF)]
    assert "audio/wav is left out" in text["text"] and "image/svg+xml is left out" in text["text"]
    await (agent := Driver(box, Model([("photo", "{}")]), profile={"pdf_tool_message": False})).start(CAROL)
    assert [block["type"] for block in agent.model.results["c1"]] == ["text", "image", "text"]


async def registered(offline, function, **spec):
    """Has an agent call a LangChain tool, and confirm it if asked. Gives the agent and the call's ToolMessage."""
    box = await offline(tool("own", builtin={}, parameters=ANY_OBJECT, **spec))
    register(box, function, "own")
    agent = Driver(box, Model([("own", "{}")]))
    if pause := await agent.start(CAROL):
        assert await agent.resume(pause, CAROL, {"c1": True}) is None
    (message,) = (each for each in agent.state["messages"] if isinstance(each, ToolMessage))
    return agent, message


paused_or_not = pytest.mark.parametrize("spec", [{}, {"approval": {"by": "Caller"}}], ids=["free", "confirmed"])


@pytest.mark.parametrize("how", ["handle_tool_error", "handle_validation_error", "status"])
async def test_a_failure_that_a_tool_handles_itself_is_an_error(offline, how):
    def raises() -> str:
        raise ToolException("No stock.")

    def picky(count: int) -> str:
        return "Ordered."

    def reports() -> ToolMessage:
        return ToolMessage("No stock.", tool_call_id="mine", status="error", artifact=7)

    function = {"handle_tool_error": raises, "handle_validation_error": picky, "status": reports}[how]
    own = decorated(function, description="Orders.")
    own.handle_tool_error, own.handle_validation_error = True, "No stock."
    agent, message = await registered(offline, own)
    assert (message.status, message.artifact) == ("error", 7 if how == "status" else None)
    result = await agent.box.call("own")
    assert (result.status, result.reason) == ("error", "tool_error") and result.text.startswith("No stock.")


@paused_or_not
async def test_an_artifact_reaches_the_host_but_not_the_model(offline, spec):
    @decorated(response_format="content_and_artifact", description="Searches.")
    async def search():
        return {"found": 2}, {"rows": [b"\xff", 2]}

    _, message = await registered(offline, search, **spec)
    assert (message.content, message.artifact) == ('{"found":2}', {"rows": [b"\xff", 2]})


@pytest.mark.parametrize("value", [{"n": 1}, ["a", "b"], [], "12", None, [{"type": "file", "name": "a", "url": "a:b"}]])
async def test_a_tool_object_keeps_its_state_and_its_value(offline, value):
    class Counter(BaseTool):
        name: str = "counter"
        description: str = "Counts."
        calls: int = 0

        def _run(self, run_manager=None):
            self.calls += bool(run_manager)
            return value

    agent, message = await registered(offline, counter := Counter(handle_tool_error=True))
    result = await agent.box.call("own")
    assert (result.value, result.text, counter.calls) == (value, message.content, 2)


async def test_a_tools_content_blocks_survive_within_the_output_limit(offline):
    blocks = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}},
        {"type": "text", "text": "A pixel."},
        {"type": "image", "url": "https://example.com/a.png"},
    ]
    own = decorated("own", description="Draws.", response_format="content_and_artifact")(lambda: (blocks, 7))
    agent, message = await registered(offline, own)
    result = await agent.box.call("own")
    assert message.content == blocks and PIXEL not in result.text and result.content[1]["data"] == PIXEL
    _, message = await registered(offline, own, limits={"output": 100})
    assert "over the limit" in message.content and message.artifact is None
    blocks.append({"type": "image", "base64": "not base64!", "mime_type": "image/png"})
    _, message = await registered(offline, own)
    assert "not base64" not in str(message.content) and message.content[1]["base64"] == PIXEL


@paused_or_not
async def test_a_tool_that_returns_directly_ends_the_run(offline, spec):
    own = decorated("own", description="Answers.", return_direct=True)(lambda: "done")
    agent, message = await registered(offline, own, **spec)
    assert agent.state["messages"][-1] == message and len(agent.model.offered) == 1


@paused_or_not
@pytest.mark.parametrize("in_a_list", [False, True])
async def test_a_command_updates_the_state(offline, spec, in_a_list):
    @decorated(description="Fills the cart.")
    def fill(call_id: Annotated[str, InjectedToolCallId]):
        if in_a_list:
            return [Command(update={"cart": "full"}), ToolMessage("Filled.", tool_call_id=call_id)]
        message = {"role": "tool", "content": "Filled.", "tool_call_id": call_id}
        return Command(update={"cart": "full", "messages": [message]})

    agent, message = await registered(offline, fill, **spec)
    assert (agent.state["cart"], message.content, agent.model.results) == ("full", "Filled.", {"c1": "Filled."})


async def test_a_command_outlasts_a_second_interrupt_and_belongs_to_its_own_call(offline):
    @decorated(description="Fills the cart.")
    def fill(runtime: ToolRuntime[Any]):
        return Command(update={"cart": "full", "messages": [ToolMessage("Filled.", tool_call_id=runtime.tool_call_id)]})

    async def outer():
        return (await box.call("inner")).status

    own = {"builtin": {"function": "fill"}, "parameters": ANY_OBJECT}
    asking = tool("fill", approval={"by": "Caller"}, **own), tool("wire", approval={"by": "Approver"})
    box = await offline(*asking, tool("inner", **own), tool("outer", builtin={}, parameters=ANY_OBJECT))
    register(box, fill), box.register(outer)
    agent = Driver(box, Model([("outer", "{}")], [("fill", "{}"), ("wire", "{}")]))
    pause = await agent.start(CAROL)
    assert "cart" not in agent.state and agent.model.results == {"c1": "ok"}
    pause = await agent.resume(pause, CAROL, {"c2": True, "c3": True})
    assert await agent.resume(pause, CAROL, {"c3": False}) is None
    assert (agent.state["cart"], agent.model.results["c2"]) == ("full", "Filled.")


async def test_the_example_runs():
    await scenarios.check_example("with_langchain", "langchain")
