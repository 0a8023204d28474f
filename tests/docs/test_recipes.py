import pytest
import yaml
from aiohttp import web

from tests.facts.shop import ANN, ending, own
from tests.harness import samples, tool, toolcrib
from toolcrib import Caller
from toolcrib.resources import yamltext

IDENTIFY, UNTRUSTED, BUDGET, CARDS = (
    list(yaml.safe_load_all(each)) for each in samples("docs/how-to/recipes.md", "yaml")
)
ANN_LATER = Caller(user="ann", session="s2")


@pytest.fixture
def tools(upstream):
    payout = {"type": "object", "properties": {"order": {}, "amount": {}}}
    echoes = [tool(name, parameters=payout) for name in ("refund", "credit")] + [tool("read-inbox"), tool("send-email")]
    page = tool("fetch-page", http={"url": upstream.url})
    return [own("verify-customer"), own("get-order", readOnly=True), page, *echoes]


async def test_the_recipes_pass_lint(tools, tmp_path):
    (tmp_path / "all.yaml").write_text(yamltext.dump([*tools, *IDENTIFY, *UNTRUSTED, *BUDGET, *CARDS]))
    assert "0 errors, 0 warnings" in (await toolcrib("lint", "--strict", tmp_path)).stdout


async def test_a_refund_needs_its_own_customer_verified_in_the_same_session(offline, tools):
    box = await offline(*tools, *IDENTIFY)
    box.register(lambda id, code: {"id": id, "verified": code == "right"}, "verify_customer")
    box.register(lambda id: {"customer": {"A7": "c1", "B8": "c2"}[id]}, "get_order")
    assert (await box.call("verify_customer", {"id": "c1", "code": "wrong"}, ANN)).status == "ok"
    assert "Verify this order's customer first" in (await box.call("refund", {"order": "A7"}, ANN)).text
    await box.call("verify_customer", {"id": "c1", "code": "right"}, ANN)
    for order, caller, reason in [("A7", ANN, "ok"), ("B8", ANN, "policy"), ("A7", ANN_LATER, "policy")]:
        assert (await box.call("refund", {"order": order}, caller)).reason == reason
    assert box.ran == [{"order": "A7"}]


async def test_mail_waits_for_the_user_once_the_session_has_read_untrusted_content(offline, tools):
    box = await offline(*tools, *UNTRUSTED)
    assert (await box.call("send_email", {}, ANN)).status == "ok"
    assert (await box.call("fetch_page", {}, ANN)).status == "ok"
    asked = await box.call("send_email", {}, ANN)
    assert ending(asked) == ("pending", "confirmation") and "content from outside" in asked.value["why"]
    assert (await box.call("send_email", {}, ANN_LATER)).status == "ok"
    assert (await box.confirm(asked.approval, ANN, approve=True)).status == "ok"


async def test_a_failed_read_leaves_no_mark_as_the_page_warns(offline, tools, upstream):
    async def not_found(_):
        return web.Response(status=404, text="Words from outside.")

    box, upstream.answer = await offline(*tools, *UNTRUSTED), not_found
    assert "Words from outside." in (await box.call("fetch_page", {}, ANN)).text
    assert (await box.call("send_email", {}, ANN)).status == "ok"


async def test_refunds_and_credits_share_each_users_daily_budget(offline, tools):
    box = await offline(*tools, *BUDGET)
    assert (await box.call("refund", {"amount": 379.9}, ANN)).status == "ok"
    refused = await box.call("credit", {"amount": 120.11}, ANN_LATER)
    assert ending(refused) == ("limited", "budget") and "120.1 " in refused.text
    assert (await box.call("credit", {"amount": 120.1}, ANN_LATER)).status == "ok"
    assert (await box.call("credit", {"amount": 500}, Caller(user="bob"))).status == "ok"


async def test_card_numbers_are_masked_and_other_long_numbers_are_not(offline, tools):
    box = await offline(*tools, *CARDS)
    mail = {"note": "Paid with 4111 1111 1111 1111", "cvv": "123", "id": "4111111111111112"}
    result = await box.call("read_inbox", mail)
    assert result.value == {"note": "Paid with ***", "cvv": "***", "id": "4111111111111112"}
