"""An AgentScope agent whose refund waits for your yes. Without OPENAI_API_KEY, the model is scripted."""

import asyncio
import os
from pathlib import Path

from agentscope.agent import Agent
from agentscope.credential import CredentialBase, OpenAICredential
from agentscope.event import ConfirmResult, UserConfirmResultEvent
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock, ToolCallBlock, UserMsg
from agentscope.model import ChatModelBase, ChatResponse, OpenAIChatModel
from agentscope.tool import ToolChunk

from toolcrib import Caller, Toolbox
from toolcrib.integrations.agentscope import ToolcribMiddleware, pending, register


def refund(order: str, amount: float) -> ToolChunk:
    return ToolChunk(content=[TextBlock(text=f"Refunded {amount:.2f} on {order}.")])


class Scripted(ChatModelBase):
    formatter = OpenAIChatFormatter()

    def __init__(self):
        super().__init__(CredentialBase(), "scripted", self.Parameters())

    async def _call_api(self, model_name, messages, **_):
        last = (await self.formatter.format(messages))[-1]
        if last["role"] == "tool":
            return ChatResponse([TextBlock(text=f"(scripted model) {last['content']}")], is_last=True)
        call = ToolCallBlock(id="c1", name="refund", input='{"order": "A-17", "amount": "20"}')
        return ChatResponse([call], is_last=True)


async def main():
    key = os.environ.get("OPENAI_API_KEY")
    model = OpenAIChatModel(OpenAICredential(api_key=key), "gpt-5-mini") if key else Scripted()
    caller = Caller(user="u-17", session="chat-42")
    async with Toolbox.from_files(Path(__file__).with_name("tools.yaml")) as box:
        register(box, refund)
        agent = Agent("support", "Help with orders.", model, middlewares=[ToolcribMiddleware(box, caller)])
        reply = await agent.reply(UserMsg("user", "Refund 20 on order A-17."))
        while calls := agent.state.get_awaiting_tool_calls(agent.name):
            answers = []
            for call in calls:
                asked = pending(agent.state)[call.id]
                answer = await asyncio.to_thread(input, f"Allow {asked['tool']} {asked['arguments']}? [y/N] ")
                answers.append(ConfirmResult(confirmed=answer == "y", tool_call=call))
            reply = await agent.reply(UserConfirmResultEvent(reply_id=agent.state.reply_id, confirm_results=answers))
        print(reply.get_text_content())


asyncio.run(main())
