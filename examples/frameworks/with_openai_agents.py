"""An OpenAI Agents SDK agent whose refund waits for your yes. Without OPENAI_API_KEY, the model is scripted."""

import asyncio
import os
from pathlib import Path

from agents import Agent, Model, ModelResponse, RunContextWrapper, Runner, Usage, function_tool, set_tracing_disabled
from agents.testing import assistant_message, function_call

from toolcrib import Caller, Toolbox
from toolcrib.integrations.openai_agents import attach, register, request, run_config


@function_tool
def refund(ctx: RunContextWrapper[Caller], order: str, amount: float) -> str:
    return f"Refunded {amount:.2f} on {order} for {ctx.context.user}."


class Scripted(Model):
    async def get_response(self, *, input, **_):
        if "output" in input[-1]:
            return ModelResponse([assistant_message(f"(scripted model) {input[-1]['output']}")], Usage(), None)
        return ModelResponse([function_call("refund", '{"order": "A-17", "amount": "20"}', call_id="1")], Usage(), None)

    def stream_response(self, **_):
        raise NotImplementedError


async def main():
    set_tracing_disabled(True)
    model = "gpt-6.1-terra" if os.environ.get("OPENAI_API_KEY") else Scripted()
    caller = Caller(user="u-17", session="chat-42")
    async with Toolbox.from_files(Path(__file__).with_name("tools.yaml")) as box:
        register(box, refund)
        agent = attach(Agent("support", model=model), box, lambda ctx: ctx.context)
        config = run_config(box, lambda ctx: ctx.context)
        result = await Runner.run(agent, "Refund 20 on order A-17.", context=caller, run_config=config)
        while result.interruptions:
            state = result.to_state()
            for item in result.interruptions:
                asked = request(result.context_wrapper, item)
                answer = await asyncio.to_thread(input, f"Allow {asked['tool']} {asked['arguments']}? [y/N] ")
                (state.approve if answer == "y" else state.reject)(item)
            result = await Runner.run(agent, state, run_config=config)
        print(result.final_output)


asyncio.run(main())
