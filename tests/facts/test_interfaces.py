"""Lookups, memory and budgets, through each way that a call can arrive."""

import asyncio
import json
import time

import pytest
from agents import RunContextWrapper, function_tool
from agentscope.tool import FunctionTool
from langchain.tools import ToolRuntime
from langchain.tools import tool as langchain_tool
from pydantic_ai import RunContext

from tests.facts.shop import budget, deny, only, own, remember
from tests.gateway import rig
from tests.gateway.conftest import alone, issuer  # noqa: F401
from tests.harness import policy, tool
from tests.integrations import test_agentscope, test_langchain, test_openai_agents, test_pydantic_ai
from tests.integrations.scenarios import CAROL, Model
from toolcrib import BlockingToolbox
from toolcrib.resources import yamltext

ORDER = "lookup('get_order', {'id': args.order})"
SHOP = [
    own("get-order", readOnly=True),
    *(tool(name) for name in ("refund", "read", "send")),
    policy("refunds", deny(f"{ORDER}.owner != caller.user", message="Not yours."), budget(50), tools=only("refund")),
    # The lookup makes this call slower to judge than those that it must come before.
    policy("reading", remember("untrusted", "has(lookup('get_order', {'id': 'slow'}).owner)"), tools=only("read")),
    policy("sending", deny("size(memory.untrusted) > 0", message="Tainted."), tools=only("send")),
]
REFUNDS = [("refund", {"order": order, "amount": 30}) for order in ("theirs", "mine", "mine")]
ASK = {"action": "RequireApproval", "approval": {"by": "Caller"}}
SEND_FIRST = [("send", {"n": 1}), ("read", {}), ("send", {"n": 2})]


def order(id, user):
    if id == "slow":
        time.sleep(0.05)  # A slow tool. No outcome may depend on how long it takes.
    return {"owner": user if id == "mine" else "somebody-else"}


def check_refunds(texts):
    assert "Not yours." in texts[0] and "somebody-else" not in texts[0]
    assert sorted("budget" in text for text in texts[1:]) == [False, True]


def for_pydantic_ai():
    def get_order(ctx: RunContext, id: str):
        return order(id, ctx.deps.user)

    return get_order


def for_openai_agents():
    @function_tool
    def get_order(ctx: RunContextWrapper, id: str):
        return order(id, ctx.context["user"])

    return get_order


def for_langchain():
    @langchain_tool
    def get_order(id: str, runtime: ToolRuntime[object]):
        """Gets an order."""
        return order(id, runtime.context.user)

    return get_order


def for_agentscope():
    def get_order(id: str, _agent_state):
        return order(id, _agent_state.middle_context["caller"]["user"])

    return FunctionTool(get_order, is_state_injected=True)


FRAMEWORKS = {
    "pydantic_ai": (test_pydantic_ai, for_pydantic_ai),
    "openai_agents": (test_openai_agents, for_openai_agents),
    "langchain": (test_langchain, for_langchain),
    "agentscope": (test_agentscope, for_agentscope),
}


@pytest.fixture(params=FRAMEWORKS)
def converse(request, either):
    """Runs an agent's turns, and says yes to a pause. Rules look up the framework's own tool, which reads the run."""
    framework, get_order = FRAMEWORKS[request.param]

    async def run(*turns, rules=()):
        more = [policy("more", *rules, tools=only("refund"))] if rules else []
        box = await either(*SHOP, policy("hidden", tools=only("get_order")), *more)
        framework.register(box, get_order())
        model = Model(*([(name, json.dumps(arguments)) for name, arguments in turn] for turn in turns))
        agent = framework.Driver(box, model)
        if pause := await agent.start(CAROL):
            assert await agent.resume(pause, CAROL, dict.fromkeys(pause.calls, True)) is None
        assert set(model.offered[0]) == {"refund", "read", "send"}
        return box.ran, pause and pause.calls, [str(text) for _, text in sorted(model.results.items())]

    return run


async def test_an_agents_rules_look_up_a_tool_that_it_is_not_offered_and_keep_its_budget(converse):
    ran, _, texts = await converse(REFUNDS)
    check_refunds(texts)
    assert ran == [{"order": "mine", "amount": 30}]


async def test_an_agents_call_that_passes_its_lookup_can_pause_and_resume(converse):
    ran, asked, texts = await converse(REFUNDS[:2], rules=[ASK])
    assert asked == ["c2"] and "Not yours." in texts[0] and ran == [{"order": "mine", "amount": 30}]


async def test_the_calls_of_an_agents_turn_do_not_race_past_a_mark(converse):
    ran, _, texts = await converse(SEND_FIRST)
    assert ran == [{}] and "Tainted." in texts[0] and "Tainted." in texts[2]


async def test_a_mark_from_the_same_turn_pauses_an_agents_call(converse, request):
    # That SDK settles a turn's pauses before any call runs, so it can pause only when the model asks again.
    again = [[REFUNDS[1]]] if request.node.callspec.params["converse"] == "openai_agents" else []
    rule = ASK | {"when": "size(memory.untrusted) > 0"}
    ran, asked, _ = await converse([REFUNDS[1], ("read", {})], *again, rules=[rule])
    assert asked == ["c3" if again else "c1"] and ran == [{}, {"order": "mine", "amount": 30}]


def test_a_blocking_toolbox_looks_up_remembers_and_keeps_a_budget(tmp_path):
    (tmp_path / "shop.yaml").write_text(yamltext.dump(SHOP))
    with BlockingToolbox.from_files(tmp_path) as box:
        box.register(lambda id: order(id, "carol"), "get_order")
        box.register(lambda **arguments: arguments, "echo")
        calls = [{"name": name, "arguments": arguments} for name, arguments in REFUNDS + SEND_FIRST]
        results = box.call_batch(calls, CAROL, format="mcp").results
    check_refunds([each.text for each in results[:3]])
    assert [each.status for each in results[3:]] == ["denied", "ok", "denied"]


@pytest.mark.parametrize("version", [rig.MODERN, rig.LEGACY])
async def test_the_mcp_gateway_looks_up_remembers_and_keeps_a_budget(alone, issuer, version):  # noqa: F811
    gateway = await alone(*SHOP)
    gateway.box.register(lambda id: order(id, "alice"), "get_order")

    async def said(calls, session):
        async with gateway.client(issuer.token(), version, headers={"Toolcrib-Session": session}) as client:
            results = await asyncio.gather(*(client.call_tool(*call) for call in calls))
        return [each.content[0].text for each in results]

    check_refunds(await said(REFUNDS, "one"))
    await said([("read", {})], "one")
    assert "Tainted." in (await said([("send", {})], "one"))[0]
    assert await said([("send", {})], "two") == ["{}"]
