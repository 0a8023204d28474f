"""No unredacted copy reaches a model or a transcript, though a framework's function returns more than its result."""

import base64
from typing import Annotated

import pytest
from agents import ToolOutputImage, ToolOutputText
from agentscope.message import TextBlock
from agentscope.tool import ToolChunk
from langchain.tools import InjectedToolCallId
from langchain.tools import tool as decorated
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.types import Command
from pydantic_ai import BinaryContent, ToolReturn

from tests.harness import ANY_OBJECT, policy, tool
from tests.integrations import test_agentscope, test_langchain, test_openai_agents, test_pydantic_ai
from tests.integrations.scenarios import CAROL, PIXEL, Model
from tests.redaction.test_finding import CARD, EVERYTHING

SSN = "078-05-1120"
CSV = f"card\n{CARD}".encode()


@pytest.fixture
def called(offline):
    """Has a framework's agent call the function, and gives the agent."""

    async def call(framework, function):
        masking = policy("p", {"action": "Redact", "redact": EVERYTHING})
        box = await offline(tool("own", builtin={}, parameters=ANY_OBJECT), masking)
        framework.register(box, function, "own")
        agent = framework.Driver(box, Model([("own", "{}")]))
        assert await agent.start(CAROL) is None
        return agent

    return call


@pytest.mark.parametrize(
    ("artifact", "kept"),
    [({"of": SSN, "card": CARD}, {"of": "***", "card": "***"}), ({1, 2}, {1, 2}), (b"\xff", None)],
)
async def test_langchain_artifacts(called, artifact, kept):
    @decorated(response_format="content_and_artifact", description="Finds.", return_direct=False)
    async def find():
        return {"ssn": SSN}, artifact

    message = (await called(test_langchain, find)).state["messages"][-2]
    assert (message.content, message.artifact) == ('{"ssn":"***"}', kept)


@pytest.mark.parametrize("status", ["success", "error"])
async def test_langchain_blocks_that_hold_more_than_their_text(called, status):
    @decorated(description="Finds.")
    def find(call_id: Annotated[str, InjectedToolCallId]):
        content = [{"type": "text", "text": "Found.", "extras": {"card": CARD}}]
        return ToolMessage(content, tool_call_id=call_id, status=status, response_metadata={"ssn": SSN, "n": 1})

    agent = await called(test_langchain, find)
    assert CARD not in repr(agent.state) and agent.state["messages"][-2].response_metadata == {"ssn": "***", "n": 1}


async def test_a_langchain_command_is_carried_out_masked(called):
    @decorated(description="Fills the cart.")
    def fill(call_id: Annotated[str, InjectedToolCallId]):
        messages = [ToolMessage(f"Paid by {CARD}.", tool_call_id=call_id), HumanMessage(f"Use {CARD}.")]
        return Command(update={"cart": f"paid by {CARD}", "messages": messages})

    state = (await called(test_langchain, fill)).state
    assert state["cart"] == "paid by ***"
    assert [each.content for each in state["messages"][2:]] == ["Paid by ***.", "Use ***.", "done"]


async def test_pydantic_ai_files_and_metadata(called):
    async def find():
        files = [BinaryContent(CSV, media_type="text/csv")]
        return ToolReturn("Found.", content=files, metadata={"card": CARD, "n": 1})

    agent = await called(test_pydantic_ai, find)
    assert agent.parts[0].metadata == {"card": "***", "n": 1}
    assert agent.model.results["c1"].startswith("Found.\n[text/csv file]")


@pytest.mark.parametrize(
    "url", [f"data:text/csv;base64,{base64.b64encode(CSV).decode()}", f"data:image/png;base64,{PIXEL}"]
)
async def test_openai_agents_files(called, url):
    async def find():
        return [ToolOutputText(text="Found."), ToolOutputImage(image_url=url)]

    agent = await called(test_openai_agents, find)
    assert agent.model.results["c1"].startswith("Found.") and url not in repr(agent.result.to_input_list())


async def test_agentscope_metadata(called):
    async def find():
        return ToolChunk(content=[TextBlock(text=f"Paid by {CARD}.")], metadata={"card": CARD, "n": 1})

    agent = (await called(test_agentscope, find)).agent
    assert CARD not in agent.state.model_dump_json()
    assert test_agentscope.results(agent)["c1"].metadata.items() >= {"card": "***", "n": 1}.items()
