"""A LangChain agent whose refund waits for your yes. Without OPENAI_API_KEY, the model is scripted."""

import asyncio
import os
from pathlib import Path

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from toolcrib import Caller, Toolbox
from toolcrib.integrations.langchain import ToolcribMiddleware, register


@tool
def refund(order: str, amount: float, runtime: ToolRuntime[Caller]) -> str:
    """Refund an order."""
    return f"Refunded {amount:.2f} on {order} for {runtime.context.user}."


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        reply = AIMessage(f"(scripted model) {messages[-1].content}")
        if len(messages) == 1:
            reply = AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": {"order": "A-17", "amount": "20"}}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


async def main():
    model = "openai:gpt-6.1-terra" if os.environ.get("OPENAI_API_KEY") else Scripted()  # Needs langchain-openai.
    caller, thread = Caller(user="u-17", session="chat-42"), {"configurable": {"thread_id": "chat-42"}}
    async with Toolbox.from_files(Path(__file__).with_name("tools.yaml")) as box:
        register(box, refund)
        crib = ToolcribMiddleware(box, lambda runtime: runtime.context)
        agent = create_agent(model, middleware=[crib], checkpointer=InMemorySaver())
        state = await agent.ainvoke({"messages": [("user", "Refund 20 on order A-17.")]}, thread, context=caller)
        while "__interrupt__" in state:
            decisions = []
            for asked in state["__interrupt__"][0].value["action_requests"]:
                answer = await asyncio.to_thread(input, f"Allow {asked['name']} {asked['args']}? [y/N] ")
                decisions.append({"type": "approve" if answer == "y" else "reject"})
            state = await agent.ainvoke(Command(resume={"decisions": decisions}), thread, context=caller)
        print(state["messages"][-1].text)


asyncio.run(main())
