"""What the tests of lookups, memory and budgets share."""

import asyncio

from tests.harness import ANY_OBJECT, tool
from toolcrib import Caller

ANN = Caller(user="ann", session="s1")


def own(name, **spec):
    """A tool that runs the function of its own name."""
    return tool(name, builtin={}, parameters=ANY_OBJECT, **spec)


def deny(when, **rule):
    return {"action": "Deny", "when": when, **rule}


def remember(name, when=None, **settings):
    return {"action": "Remember", "remember": {"name": name, **settings}} | ({"when": when} if when else {})


def budget(limit, amount="args.amount", per="24h", **settings):
    return {"action": "Budget", "budget": {"amount": amount, "limit": limit, "per": per, **settings}}


def only(*names):
    return {"names": list(names)}


def ending(result):
    return result.status, result.reason


class Gate:
    """A tool's function that waits until the gate is opened."""

    def __init__(self, box, name):
        self.entered, self.opened = 0, asyncio.Event()

        async def wait(**arguments):
            self.entered += 1
            await self.opened.wait()
            return arguments

        box.register(wait, name)
