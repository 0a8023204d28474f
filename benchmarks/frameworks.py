"""Listing beside each framework's own, and what each integration adds. The definitions are real servers'."""

import functools
import itertools
import types

import agents
import agentscope.agent
import agentscope.message
import agentscope.state
import agentscope.tool
import pydantic_ai
from agents.models.chatcmpl_converter import Converter
from agents.tool_context import ToolContext
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.usage import RunUsage

from benchmarks.calls import CALLER, SMALL
from benchmarks.rig import SEARCH, Row, definition, fill, guard, interleaved
from tests.harness import publish, tool
from toolcrib import Caller
from toolcrib.core import jsontext
from toolcrib.integrations import langchain, openai_agents
from toolcrib.integrations.agentscope import _Reply
from toolcrib.integrations.pydantic_ai import toolset
from toolcrib.integrations.shared import Bridge

PYDANTIC = pydantic_ai.RunContext(deps=None, model=None, usage=RunUsage())
OPENAI = ToolContext(None, tool_name="search", tool_call_id="1", tool_arguments=SMALL)


async def echo(**arguments):
    return arguments


def peers(size):
    """What each framework does at every model turn to have its tools' definitions."""
    tools = [(f"tool_{n}", *definition(n).values()) for n in range(size)]
    agent = agents.Agent("a", tools=[agents.FunctionTool(*each, echo, strict_json_schema=False) for each in tools])
    functions = pydantic_ai.FunctionToolset([pydantic_ai.Tool.from_schema(echo, *each) for each in tools])
    toolkit = agentscope.tool.Toolkit(
        [agentscope.tool.FunctionTool(echo, n, d, {"properties": {}} | s | {"type": "object"}) for n, d, s in tools]
    )
    structured = [StructuredTool(name=n, description=d, args_schema=s, coroutine=echo) for n, d, s in tools]

    async def of_openai():
        return [Converter.tool_to_openai(each) for each in await agent.get_all_tools(OPENAI)]

    async def of_langchain():
        return [convert_to_openai_tool(each) for each in structured]

    return {
        "OpenAI Agents": of_openai,
        "Pydantic AI": lambda: functions.get_tools(PYDANTIC),
        "AgentScope": toolkit.get_tool_schemas,
        "LangChain": of_langchain,
    }


async def counted(listing, size):
    assert len(await listing()) == size


async def lists(box, size):
    sessions, edits, theirs = itertools.count(), itertools.count(), peers(size)
    callers = [Caller(f"u-{n}", "acme", session=str(n)) for n in range(1000)]

    async def ours():
        return box.tools(callers[next(sessions) % 1000], "anthropic")

    async def changed():
        publish(box, tool("tool-0", description=f"Edit {next(edits)}."))
        return await ours()

    contenders = (functools.partial(counted, each, size) for each in (ours, *theirs.values()))
    mine, *times = await interleaved(*contenders, repeat=10)
    best, name = min(zip(times, theirs, strict=True))
    yield Row(f"list {size:,} tools", mine, f"{name}, the fastest", best, 0.1)
    if size == 1000:
        (time,) = await interleaved(functools.partial(counted, changed, size))
        yield Row("change one of 1,000 tools, and list them", time)
        async for row in integrations(box, theirs):
            yield row


async def integrations(box, theirs):
    agent, tools = openai_agents.attach(agents.Agent("a"), box, CALLER), toolset(box, CALLER)
    middleware = langchain.ToolcribMiddleware(box, CALLER)
    reply = _Reply(
        Bridge(box, CALLER), agentscope.agent.Agent("a", "", types.SimpleNamespace(context_size=10**9)), None
    )

    async def for_openai():
        return [Converter.tool_to_openai(each) for each in await agent.get_all_tools(OPENAI)]

    async def for_langchain():
        return [convert_to_openai_tool(each) for each in middleware.definitions(None)]

    ours = for_openai, lambda: tools.get_tools(PYDANTIC), reply.get_tool_schemas, for_langchain
    for listing, (name, own) in zip(ours, theirs.items(), strict=True):
        times = await interleaved(*(functools.partial(counted, each, 1000) for each in (listing, own)))
        yield Row(f"list 1,000 tools through {name}", times[0], "its own tools", times[1])

    publish(box, tool("search", parameters=SEARCH))
    function = next(each for each in await agent.get_all_tools(OPENAI) if each.name == "search")
    entry, arguments = (await tools.get_tools(PYDANTIC))["search"], jsontext.parse(SMALL)
    request = types.SimpleNamespace(tool=None, runtime=None, tool_call={"name": "search", "args": arguments, "id": "1"})
    state = agentscope.state.AgentState()
    block = agentscope.message.ToolCallBlock(id="1", name="search", input=SMALL)

    async def by_openai():
        assert not await function.needs_approval(OPENAI, arguments, "1")
        assert "shoes" in await function.on_invoke_tool(OPENAI, SMALL)

    async def by_pydantic():
        assert "shoes" in await tools.call_tool("search", entry.args_validator.validate_json(SMALL), PYDANTIC, entry)

    async def by_agentscope():
        await reply.check_tool_available("search", [])
        assert "shoes" in [chunk async for chunk in reply.call_tool(block, state)][-1].content[0].text

    async def by_langchain():
        assert "shoes" in (await middleware.awrap_tool_call(request, None)).content

    times = await interleaved(by_openai, by_pydantic, by_agentscope, by_langchain, repeat=1000)
    for name, time in zip(theirs, times, strict=True):
        yield Row(f"a call through the {name} adapter", time)


async def measure(rig):
    async with rig.space() as space:
        await guard(space, 100)
        for start, size in ((0, 50), (50, 1000)):
            await fill(space, start, size, definition)
            async with space.connect() as box:
                box.register(echo)
                async for row in lists(box, size):
                    yield row
