import json
import pickle
from typing import Any

from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain.tools import tool as decorated
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.harness import samples, tool
from tests.integrations import scenarios
from tests.integrations.scenarios import CAROL, PAYMENT, PIXEL, Model, Pause, pay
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
        calls = await self.model.reply({each["name"]: each.get("description") for each in tools}, results)
        message = AIMessage("" if calls else "done")
        for id, name, text in calls:
            if text.startswith("{") and text.endswith("}"):
                message.tool_calls.append({"type": "tool_call", "id": id, "name": name, "args": json.loads(text)})
            else:
                message.invalid_tool_calls.append(invalid_tool_call(id=id, name=name, args=text))
        return ChatResult(generations=[ChatGeneration(message=message)])


class Driver(scenarios.Driver):
    def __init__(self, box, model, tools=(), **narrowing):
        super().__init__(box, model)
        crib = ToolcribMiddleware(box, lambda runtime: runtime.context, **narrowing)
        self.graph = self.build(Scripted(model=model), crib, list(tools))

    def build(self, model, crib, tools):
        return create_agent(model, tools, middleware=[crib])

    async def run(self, input, caller, saved=None):
        self.graph.checkpointer = saver = InMemorySaver()
        if saved:
            threads, writes, blobs = pickle.loads(saved)
            saver.storage["1"].update(threads), saver.writes.update(writes), saver.blobs.update(blobs)
        state = await self.graph.ainvoke(input, THREAD, context=caller)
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
        exec(samples("docs/frameworks/langgraph.md", "python")[0], scope)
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


async def test_the_example_runs():
    await scenarios.check_example("with_langchain", "langchain")
