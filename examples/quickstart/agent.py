"""A stand-in for an agent: it makes the one call that a model would have asked for.

python examples/quickstart/agent.py TOOL ARGUMENTS
"""

import asyncio
import sys

from toolcrib import Caller, Toolbox


def order_status(order: str) -> str:
    return f"Order {order} has shipped."


def refund(order: str, amount: float) -> str:
    return f"Refunded {amount} on order {order}."


async def main(tool: str, arguments: str) -> None:
    async with Toolbox.connect(agent="support-bot", kubeconfig=".toolcrib/agent.kubeconfig") as box:
        box.register(order_status)
        box.register(refund)
        result = await box.call(tool, arguments, Caller(user="u-17"))
        print(f"{result.status}: {result.text}")


asyncio.run(main(*sys.argv[1:]))
