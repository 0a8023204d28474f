"""What the model is told when a write is lost, redirected, or never sent."""

import asyncio
import socket

import pytest
from aiohttp import web

from tests.harness import answers, inline, policy, tool
from toolcrib import Caller

POSTS = "def execute(ctx, url: str): return ctx.fetch(url, method='POST', body='pay').status"


def web_tool(upstream, method="POST", **spec):
    return tool("t", http={"method": method, "url": f"{upstream.url}/pay"}, **spec)


def redirects(routes):
    """Answers each path in `routes` with its status and Location, and any other with a receipt."""

    async def answer(request):
        status, location = routes.get(request.path, (200, "/"))
        return web.Response(status=status, headers={"Location": location}, text="receipt")

    return answer


def seen(upstream):
    return [f"{request['method']} {request['target']}" for request in upstream.requests]


async def hangs_up(request):
    request.transport.close()
    return web.Response()


async def breaks_off(request):
    response = web.StreamResponse(headers={"Content-Length": "100"})
    await response.prepare(request)
    await response.write(b"half")
    request.transport.close()
    return response


LOSSES = [hangs_up, breaks_off, redirects({"/pay": (502, "/")}), redirects({"/pay": (504, "/")})]


@pytest.mark.parametrize("answer", LOSSES, ids=["hang-up", "half", "502", "504"])
async def test_a_write_whose_answer_is_lost_has_an_unknown_outcome_and_a_read_does_not(offline, upstream, answer):
    upstream.answer = answer
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        result = await (await offline(web_tool(upstream, method))).call("t")
        assert (result.status, result.reason) == ("error", "outcome_unknown") and "later" not in result.text
    result = await (await offline(web_tool(upstream, "GET"))).call("t")
    assert result.reason in ("upstream", "http_502", "http_504") and len(upstream.requests) == 5


async def test_a_call_that_times_out_while_connecting_did_not_run(offline):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        http = {"method": "POST", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/"}
        box = await offline(tool("t", http=http, limits={"timeout": "50ms"}))
        with socket.create_connection(listener.getsockname()):  # Fills the queue, so that the next has to wait.
            result = await box.call("t")
    assert result.status == "unavailable" and "did not run" in result.text and "effect" not in result.text


@pytest.mark.parametrize("source", ["import time; time.sleep(60)", "import os; os._exit(3)"])
async def test_a_call_whose_source_never_finishes_loading_did_not_run(offline, source):
    box = await offline(inline("t", f"{source}\ndef execute(): pass", limits={"timeout": "300ms"}))
    result = await box.call("t")
    assert result.status == "unavailable" and "effect" not in result.text


async def test_a_call_that_times_out_once_it_is_sent_may_have_had_an_effect(offline, upstream):
    upstream.answer = lambda _: asyncio.Event().wait()
    result = await (await offline(web_tool(upstream, limits={"timeout": "300ms"}))).call("t")
    assert result.status == "timeout" and "may still have had an effect" in result.text


@pytest.mark.parametrize(
    ("routes", "reason", "requests"),
    [
        ({"/pay": (301, "/new")}, "redirect", ["POST /pay"]),
        ({"/pay": (302, "/new")}, "outcome_unknown", ["POST /pay"]),
        ({"/pay": (307, "/pay")}, "redirect", ["POST /pay"]),
        ({"/pay": (307, "/pay/"), "/pay/": (308, "/pay")}, "redirect", ["POST /pay", "POST /pay/"]),
        ({"/pay": (307, "/pay/")}, "ok", ["POST /pay", "POST /pay/"]),
        ({"/pay": (303, "/done"), "/done": (301, "/done/")}, "ok", ["POST /pay", "GET /done", "GET /done/"]),
        ({"/pay": (303, "/done"), "/done": (503, "/")}, "outcome_unknown", ["POST /pay", "GET /done"]),
    ],
)
async def test_a_redirect_neither_turns_a_write_into_a_read_nor_repeats_it(offline, upstream, routes, reason, requests):
    upstream.answer = redirects(routes)
    assert (await (await offline(web_tool(upstream))).call("t")).reason == reason and seen(upstream) == requests
    assert all(request["body"] == "{}" for request in upstream.requests if request["method"] == "POST")


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_no_other_write_is_repeated_by_a_redirect_either(offline, upstream, method):
    upstream.answer = redirects({"/pay": (302, "/pay")})
    assert (await (await offline(web_tool(upstream, method))).call("t")).status == "error"
    assert len(upstream.requests) == 1


async def test_an_approved_write_that_is_redirected_does_not_succeed(space, box, upstream):
    upstream.answer = redirects({"/pay": (301, "/new")})
    await space.put(web_tool(upstream, approval={"by": "Caller"}))
    approval = (await answers(box, "t", "pending")).approval
    assert (await box.confirm(approval, approve=True)).status == "error" and await space.phase(approval) == "Failed"


async def test_fetch_follows_the_same_rules_but_hands_over_any_status(offline, upstream):
    upstream.answer = redirects({"/moved": (302, "/new"), "/loop": (307, "/loop"), "/lost": (502, "/")})
    box = await offline(inline("t", POSTS, python={"egress": [upstream.address]}))
    results = [await box.call("t", {"url": upstream.url + path}) for path in ("/moved", "/loop", "/lost")]
    assert [result.status for result in results] == ["error", "error", "ok"] and results[2].value == 502
    assert seen(upstream) == ["POST /moved", "POST /loop", "POST /lost"]


@pytest.mark.parametrize("answer", LOSSES, ids=["hang-up", "half", "502", "504"])
async def test_an_inline_tool_that_fails_over_a_lost_write_has_an_unknown_outcome(offline, upstream, answer):
    upstream.answer = answer
    source = "def execute(ctx, url: str, method: str): assert ctx.fetch(url, method=method).status == 200"
    box = await offline(inline("t", source, python={"egress": [upstream.address]}))
    reasons = [
        (await box.call("t", {"url": f"{upstream.url}/pay", "method": method})).reason for method in ("POST", "GET")
    ]
    assert reasons == ["outcome_unknown", "exception"]


@pytest.mark.parametrize("status", [301, 302, 303])
async def test_a_redirect_cannot_make_opa_decide_without_the_call(offline, upstream, status):
    async def moved(request):
        if request.path == "/old":
            return web.Response(status=status, headers={"Location": "/new"})
        return web.json_response({"result": request.method == "POST"})  # With no input, the default applies.

    upstream.answer = moved
    box = await offline(tool("t"), policy("p", {"action": "Deny", "opa": {"url": f"{upstream.url}/old"}}))
    assert (await box.call("t", {}, Caller(user="u"))).reason == "rule_error"
