"""A Pydantic AI agent whose refund waits for your yes. Without OPENAI_API_KEY, the model is scripted."""

import asyncio
import os
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from toolcrib import Caller, Toolbox
from toolcrib.integrations.pydantic_ai import register, toolset


def refund(ctx: RunContext[Caller], order: str, amount: float) -> str:
    return f"Refunded {amount:.2f} on {order} for {ctx.deps.user}."


def scripted(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("refund", '{"order": "A-17", "amount": "20"}')])
    return ModelResponse([TextPart(f"(scripted model) {messages[-1].parts[0].content}")])


async def main():
    model = "openai:gpt-6.1-terra" if os.environ.get("OPENAI_API_KEY") else FunctionModel(scripted)
    caller = Caller(user="u-17", session="chat-42")
    async with Toolbox.from_files(Path(__file__).with_name("tools.yaml")) as box:
        register(box, refund)
        agent = Agent(model, toolsets=[toolset(box, lambda ctx: ctx.deps)], output_type=[str, DeferredToolRequests])
        result = await agent.run("Refund 20 on order A-17.", deps=caller)
        while isinstance(result.output, DeferredToolRequests):
            approvals = {}
            for call_id, asked in result.output.metadata.items():
                answer = await asyncio.to_thread(input, f"Allow {asked['tool']} {asked['arguments']}? [y/N] ")
                approvals[call_id] = answer == "y"
            answers = result.output.build_results(approvals=approvals)
            result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers, deps=caller)
        print(result.output)


asyncio.run(main())
