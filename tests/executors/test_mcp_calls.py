import asyncio
import base64
import json
import random
from decimal import Decimal

import mcp_types as types
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import encode_header_value
from mcp.shared.message import ServerMessageMetadata

from tests.harness import ANY_OBJECT, answers, names, publish, secret, tool, until
from tests.upstreams.servers import SESSIONS, STATELESS, Events
from tests.upstreams.servers import everything as everything
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib import Caller
from toolcrib.clients.http import HttpClient
from toolcrib.clients.mcp import wire as mcp_wire
from toolcrib.clients.mcp.client import McpClient
from toolcrib.core import tracing
from toolcrib.core.result import Halt, unavailable
from toolcrib.resources.kinds import SERVER

both = pytest.mark.parametrize("revision", [STATELESS, SESSIONS])


@pytest.fixture
def through(offline):
    async def open_(url, *tools, headers=(), beside=(), **spec):
        server = SERVER.new({"name": "up"}, spec={"mcp": {"url": url} | ({"headers": headers} if headers else {})})
        spec = {"parameters": ANY_OBJECT} | spec
        each = [tool(name, name=name, mcp={"server": "up", "tool": name}, **spec) for name in tools or ["act"]]
        return await offline(server, *each, *beside)

    return open_


@pytest.fixture
async def client():
    http_client = HttpClient()
    client = McpClient(http_client)
    yield client
    await client.close()
    await http_client.close()


def misbehave(upstream, answer):
    """Makes `upstream` a stateless server that gives what the SDK never would. Bytes are a stream's body."""

    async def handle(request):
        message = await request.json()
        given = {"result": {"supportedVersions": [STATELESS]}} if message["method"] == "server/discover" else answer
        if isinstance(given, bytes):
            return web.Response(body=given, content_type="text/event-stream")
        given = given(message) if callable(given) else given
        return web.json_response({"id": message["id"]} | given) if isinstance(given, dict) else given

    upstream.answer = handle


def endless(stem):
    return lambda message: {"result": {"tools": [{"name": f"{stem}{message['id']}"}], "nextCursor": "1"}}


def with_sessions(upstream, post, get):
    """Makes `upstream` a server of the older revision. `post(id)` and `get(id)` give a stream's body, or a status."""
    calls = []

    async def handle(request):
        message = await request.json() if request.method == "POST" else {}
        if message.get("method") == "initialize":
            hello = {"id": message["id"], "result": {"protocolVersion": SESSIONS}}
            return web.json_response(hello, headers={"Mcp-Session-Id": "s"})
        if message.get("method") == "tools/call":
            calls.append(message["id"])
        elif request.method != "GET":
            return web.Response(status=202)
        given = (post if message else get)(calls[-1])
        if isinstance(given, int):
            return web.Response(status=given)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(given.encode())
        if not given.endswith("\n\n"):
            request.transport.close()
        return response

    upstream.answer = handle
    return calls


@both
@pytest.mark.parametrize("json_response", [False, True])
async def test_many_first_calls_share_one_handshake(mcp_servers, through, revision, json_response):
    server = await mcp_servers(revision=revision, json_response=json_response)
    box = await through(server.url)
    results = await asyncio.gather(*(box.call("act", {"n": n}) for n in range(20)))
    assert [result.value for result in results] == [json.dumps({"n": n}) for n in range(20)]
    assert len(server.calls) == len(server.sent("tools/call")) == 20
    assert len(server.sent("server/discover")) == 1
    assert len(server.sent("initialize")) == (revision == SESSIONS)


@pytest.mark.parametrize(("before", "after"), [(SESSIONS, SESSIONS), (SESSIONS, STATELESS), (STATELESS, SESSIONS)])
async def test_calls_run_once_each_after_a_restart_as_any_revision(mcp_servers, through, before, after):
    server = await mcp_servers(revision=before)
    box = await through(server.url)
    assert (await box.call("act", {"n": 0})).status == "ok"
    await server.stop()
    assert (await box.call("act", {"n": -1})).status == "unavailable"
    server.revision, server.requests = after, []
    await server.start()
    results = await asyncio.gather(*(box.call("act", {"n": n}) for n in range(1, 9)))
    assert {result.status for result in results} == {"ok"}
    assert sorted(arguments["n"] for _, arguments in server.calls) == list(range(9))
    assert len(server.sent("initialize")) == (after == SESSIONS)


@both
async def test_a_call_that_breaks_is_not_sent_again(mcp_servers, through, revision):
    server = await mcp_servers(revision=revision)
    server.answer = lambda *_: asyncio.Event().wait()
    box = await through(server.url)
    call = asyncio.create_task(box.call("act"))
    await until(lambda: server.calls)
    await server.stop()
    await server.start()
    assert (await call).reason == "outcome_unknown"
    assert len(server.sent("tools/call")) == 1


@pytest.mark.parametrize("code", [-32601, -32022, -32602])
async def test_a_tools_own_error_is_not_taken_for_a_lost_session(mcp_servers, through, code):
    async def answer(context, params):
        raise MCPError(code, "after the effect")

    server = await mcp_servers()
    server.answer = answer
    result = await (await through(server.url)).call("act")
    assert (result.status, len(server.calls)) == ("error", 1)
    assert "after the effect" in result.text


@both
async def test_a_time_out_cancels_the_tool(mcp_servers, through, revision):
    cancelled = asyncio.Event()

    async def answer(context, params):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    server = await mcp_servers(revision=revision)
    server.answer = answer
    box = await through(server.url, limits={"timeout": "1s"})
    assert (await box.call("act")).status == "timeout"
    await until(cancelled.is_set)


async def test_a_tool_disabled_during_the_handshake_is_not_called(upstream, through):
    misbehave(upstream, {"result": {"content": []}})
    box, usual = await through(upstream.url), upstream.answer

    async def answer(request):
        publish(box, tool("act", enabled=False))
        return await usual(request)

    upstream.answer = answer
    assert (await box.call("act")).status in ("denied", "unavailable")
    assert [request["headers"]["mcp-method"] for request in upstream.requests] == ["server/discover"]


async def test_a_servers_ping_is_answered_and_its_other_requests_are_declined(mcp_servers, through):
    async def answer(context, params):
        related = ServerMessageMetadata(related_request_id=context.request_id)
        await context.session.send_request(types.PingRequest(), types.EmptyResult, metadata=related)
        with pytest.raises(MCPError) as declined:
            await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult, metadata=related)
        return {"content": [{"type": "text", "text": str(declined.value.code)}]}

    server = await mcp_servers(revision=SESSIONS)
    server.answer = answer
    assert (await (await through(server.url)).call("act")).value == "-32601"


async def test_a_reply_that_cannot_be_sent_does_not_pass_for_a_call_that_did_not_run(upstream, through, monkeypatch):
    async def refused(self, message):
        raise unavailable("upstream", "Cannot connect.")

    monkeypatch.setattr(mcp_wire.Session, "tell", refused)
    misbehave(upstream, b'data: {"id": 1, "method": "ping"}\n\n')
    assert (await (await through(upstream.url)).call("act")).reason == "outcome_unknown"


async def test_marked_arguments_are_mirrored_in_headers(mcp_servers, through):
    def marked(kind, header):
        return {"type": kind, "x-mcp-header": header}

    inner = {"type": "object", "properties": {"dry": marked("boolean", "Dry"), "n": marked("integer", "N")}}
    schema = {"type": "object", "properties": {"region": marked("string", "Region"), "inner": inner}}
    server = await mcp_servers([{"name": "act", "inputSchema": schema}])
    box = await through(server.url, parameters=schema)
    for region in ("eu", "", " é\r\nX-Evil: 1", "=?base64?ZXU=?="):
        assert (await box.call("act", {"region": region, "inner": {"dry": False, "n": 7}})).status == "ok"
    assert server.sent("tools/call")[0]["headers"]["mcp-param-dry"] == "false"
    unmarked = await (await through(server.url)).call("act", {"region": "eu"})
    assert unmarked.status == "unavailable" and "Mcp-Param-Region" in unmarked.text


@given(st.text() | st.text(" =?base64\t\x7f"))
def test_header_values_are_written_as_the_sdk_writes_them(text):
    assert mcp_wire._header_value(text) == encode_header_value(text)


@given(
    st.lists(st.text("ab{}:é\u2028", min_size=1).filter(str.strip)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 9),
)
def test_events_are_read_however_the_stream_is_cut(texts, end, size):
    body = "".join(f": hi{end}id: 1{end}data:{end}{end}data:x{end}data:{text}{end}{end}" for text in texts).encode()

    class Stream:
        async def iter_any(self):
            for start in range(0, len(body), size):
                yield body[start : start + size]

    async def read():
        return [data.split() async for data in mcp_wire._events(Stream(), 10_000, mcp_wire._Position())]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        assert runner.run(read()) == [[b"x", text.encode()] for text in texts]


@both
async def test_the_trace_and_secret_are_sent_and_an_error_hides_the_secret(mcp_servers, through, revision):
    async def answer(context, params):
        return {"isError": True, "content": [{"type": "text", "text": "bad key hunter2"}]}

    server = await mcp_servers(revision=revision)
    server.answer = answer
    headers = [{"name": "X-Key", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}]
    box = await through(server.url, headers=headers, beside=[secret("key", key="hunter2")])
    with tracing.continued({"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}):
        result = await box.call("act")
    assert (result.status, result.reason, result.text) == ("error", "tool_error", "bad key ***")
    assert {request["headers"]["x-key"] for request in server.requests} == {"hunter2"}
    assert "a" * 32 in server.sent("tools/call")[0]["params"]["_meta"]["traceparent"]


@both
async def test_output_is_bounded_and_connections_are_kept(mcp_servers, through, revision):
    server = await mcp_servers(revision=revision)
    box = await through(server.url, limits={"output": "1Ki"})
    for _ in range(20):
        assert (await box.call("act")).status == "ok"
    assert len({request["peer"] for request in server.sent("tools/call")}) < 10
    assert (await box.call("act", {"text": "x" * 2000})).reason == "output_too_large"


async def test_one_probe_serves_all_the_tools_of_a_server(mcp_servers, through):
    server = await mcp_servers()
    box = await through(server.url, "a", "b", healthCheck={"interval": "100ms", "unhealthyThreshold": 1})
    releases = [entry.state.stable for entry in box.catalogue.snapshot.tools.values()]
    assert len({box.catalogue.executors["mcp"].probe(release).key for release in releases}) == 1
    await server.stop()
    await until(lambda: not names(box))
    await server.start()
    await until(lambda: names(box) == ["a", "b"])
    assert not server.calls
    await answers(box, "a", "ok")


async def test_every_kind_of_content_passes_through_from_a_third_partys_server(everything, through, client):
    tools = "echo", "get-tiny-image", "get-structured-content", "get-resource-links", "get-resource-reference"
    assert set(tools) < {entry["name"] for entry in await client.list_tools(everything, {})}
    box = await through(everything, *tools)
    assert (await box.call("echo", {"message": "é\u2028\n"})).value == "Echo: é\u2028\n"
    assert (await box.call("echo", {})).reason == "tool_error"
    image = await box.call("get-tiny-image")
    assert image.value == image.content and image.content[1]["data"].startswith("iVBOR")
    assert "[image image/png]" in image.text and "iVBOR" not in image.text
    weather = await box.call("get-structured-content", {"location": "Chicago"})
    assert weather.value == json.loads(weather.text) and "temperature" in weather.value
    links = await box.call("get-resource-links", {"count": 1})
    assert links.content[1]["type"] == "resource_link" and links.content[1]["uri"] in links.text
    text = await box.call("get-resource-reference", {"resourceType": "Text"})
    assert text.content[1]["resource"]["text"] in text.text
    blob = await box.call("get-resource-reference", {"resourceType": "Blob"})
    assert blob.content[1]["resource"]["blob"] not in blob.text


async def test_a_session_that_a_third_partys_server_forgot_is_replaced(everything, client):
    listed = await client.list_tools(everything, {})
    (slot,) = client._sessions
    await slot.session.end()  # From here on it answers 400, not the 404 of the specification.
    assert await client.list_tools(everything, {}) == listed


@both
async def test_a_list_has_all_its_pages(mcp_servers, client, revision):
    tools = [{"name": f"t{n}", "inputSchema": ANY_OBJECT} for n in range(7)]
    assert await client.list_tools((await mcp_servers(tools, revision, page=3)).url, {}) == tools


async def test_sessions_are_kept_by_header_values_bounded_and_ended(mcp_servers, client, monkeypatch):
    monkeypatch.setattr("toolcrib.clients.mcp.sessions.MAX_SESSIONS", 2)
    server = await mcp_servers(revision=SESSIONS)
    for key in "abacab":
        await client.list_tools(server.url, {"X-Key": key})
    assert [request["headers"]["x-key"] for request in server.sent("initialize")] == list("abcb")
    await client.close()
    assert sorted(request["headers"]["x-key"] for request in server.sent("DELETE")) == list("abbc")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"error": {"code": -32603, "message": "PRIVATE"}}, "error -32603"),
        ({"error": {"code": "PRIVATE"}}, "an error"),
        ({"result": "PRIVATE"}, "not an object"),
        ({"result": {"tools": ["PRIVATE"]}}, "objects with names"),
        ({"result": {"tools": [], "nextCursor": ["PRIVATE"]}}, "not a string"),
        (endless("PRIVATE"), "1,000 pages"),
        (endless("PRIVATE" * 2**17), "16 MiB"),
        (lambda _: web.Response(text="PRIVATE", status=500), "HTTP 500"),
        (lambda _: web.Response(text="PRIVATE"), "as JSON"),
    ],
)
async def test_a_bad_list_is_explained_without_being_quoted(upstream, client, answer, cause):
    misbehave(upstream, answer)
    with pytest.raises(Halt, match=cause) as raised:
        await client.list_tools(upstream.url, {})
    assert "PRIVATE" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        ({"result": {}}, "error", "content blocks"),
        ({"result": {"content": [{"type": "text", "text": 1}]}}, "error", "content blocks"),
        ({"result": {"resultType": "input_required", "requestState": "x"}}, "error", "wants input"),
        ({"result": {"content": []}, "id": "other"}, "error", "not for the request"),
        ({"result": {"structuredContent": {"a": 1}}}, "ok", '{"a":1}'),
        ({"result": {"content": [{"type": "audio", "data": "AA==", "mimeType": "audio/wav"}]}}, "ok", "[audio audio/"),
        (b"data: []\n\n", "error", "not a JSON-RPC message"),
        (b": bye\n\n", "error", "without an answer"),
        (lambda _: web.Response(status=404), "error", "HTTP 404"),
        (lambda _: web.Response(status=500), "error", "HTTP 500"),
        (lambda _: web.Response(status=401), "unavailable", "HTTP 401"),
    ],
)
async def test_an_odd_answer_is_explained_and_the_call_is_sent_once(upstream, through, answer, status, cause):
    misbehave(upstream, answer)
    result = await (await through(upstream.url)).call("act")
    assert result.status == status and cause in result.text
    assert [request["headers"]["mcp-method"] for request in upstream.requests].count("tools/call") == 1


@pytest.mark.parametrize(
    "answer",
    [
        b"id: 1\nretry: 1\n\n",
        lambda _: web.Response(status=502),
        lambda _: web.Response(status=504),
        lambda _: web.Response(status=202),
    ],
)
async def test_a_call_that_gets_no_answer_has_an_unknown_outcome(upstream, through, answer):
    misbehave(upstream, answer)
    result = await (await through(upstream.url)).call("act")
    assert (result.status, result.reason) == ("error", "outcome_unknown")
    assert [request["headers"]["mcp-method"] for request in upstream.requests] == ["server/discover", "tools/call"]


async def test_a_stream_that_the_server_closes_is_resumed(mcp_servers, through):
    async def answer(context, params):
        await context.close_sse_stream()
        await until(lambda: server.sent("GET"))
        return {"content": [{"type": "text", "text": "done"}]}

    server = await mcp_servers(revision=SESSIONS, event_store=Events(), retry_interval=10)
    server.answer = answer
    assert (await (await through(server.url)).call("act")).value == "done"
    assert len(server.sent("tools/call")) == 1


async def test_a_stream_that_breaks_is_resumed_from_its_last_whole_event(upstream, through):
    progress = [f'id: {n}\ndata: {{"method": "notifications/progress"}}\n\n' for n in range(2, 9)]
    rest = iter([503, *progress, 'id: 9\ndata: {"id": ID, "res', 'data: {"id": ID, "result": {"content": []}}\n\n'])

    def get(id):
        return given.replace("ID", str(id)) if isinstance(given := next(rest), str) else given

    calls = with_sessions(upstream, lambda _: "id: 1\nretry: 1\ndata:\n\n", get)
    assert (await (await through(upstream.url)).call("act")).status == "ok" and len(calls) == 1
    asked = [request["headers"]["last-event-id"] for request in upstream.requests if request["method"] == "GET"]
    assert asked == list("1123456788")


@pytest.mark.parametrize(("given", "tries"), [(404, 1), (405, 1), (503, 5), (": nothing\n\n", 5)])
async def test_a_stream_that_cannot_be_resumed_has_an_unknown_outcome(upstream, through, given, tries):
    calls = with_sessions(upstream, lambda _: "id: 1\nretry: 1\ndata:\n\n", lambda _: given)
    assert (await (await through(upstream.url)).call("act")).reason == "outcome_unknown" and len(calls) == 1
    assert [request["method"] for request in upstream.requests].count("GET") == tries


async def test_a_server_that_is_gone_at_resumption_does_not_pass_for_a_call_that_did_not_run(mcp_servers, through):
    async def answer(context, params):
        await asyncio.Event().wait()

    server = await mcp_servers(revision=SESSIONS, event_store=Events(), retry_interval=30)
    server.answer = answer
    call = asyncio.create_task((await through(server.url)).call("act"))
    await until(lambda: server.calls)
    await server.stop()
    assert (await call).reason == "outcome_unknown"


def remembering(server):
    """Makes each call give what the last call in its session was sent."""
    kept = {}

    async def answer(context, params):
        session = context.request.headers["mcp-session-id"]
        before, kept[session] = kept.get(session, "nothing"), params.arguments["keep"]
        return {"content": [{"type": "text", "text": before}]}

    server.answer = answer


async def test_each_caller_has_a_session_of_their_own(mcp_servers, through):
    remembering(server := await mcp_servers(revision=SESSIONS))
    box = await through(server.url)
    callers = [Caller(), Caller("a"), Caller("b"), Caller("a", "acme"), Caller("a", agent="x"), Caller(session="s")]
    for expected in (["nothing"] * len(callers), list(map(repr, callers))):
        results = await asyncio.gather(*(box.call("act", {"keep": repr(caller)}, caller) for caller in callers))
        assert [result.value for result in results] == expected


@pytest.mark.parametrize("options", [{"revision": STATELESS}, {"revision": SESSIONS, "stateless_http": True}])
async def test_callers_share_the_handshake_with_a_server_that_keeps_no_sessions(mcp_servers, through, options):
    server = await mcp_servers(**options)
    box = await through(server.url)
    assert {(await box.call("act", {}, Caller(user))).status for user in "abc"} == {"ok"}
    assert len(server.sent("server/discover")) == 1


async def test_a_caller_with_too_many_sessions_loses_only_their_own_idle_ones(mcp_servers, through, monkeypatch):
    monkeypatch.setattr("toolcrib.clients.mcp.sessions.MAX_SESSIONS", 4)
    remembering(server := await mcp_servers(revision=SESSIONS))
    box, usual, go_on = await through(server.url), server.answer, asyncio.Event()

    async def answer(context, params):
        if params.arguments["keep"] == "slow":
            await go_on.wait()
        return await usual(context, params)

    server.answer = answer
    await box.call("act", {"keep": "mine"}, Caller("quiet"))
    slow = asyncio.create_task(box.call("act", {"keep": "slow"}, Caller("busy", session="slow")))
    await until(lambda: len(server.calls) == 2)
    for number in range(6):
        await box.call("act", {"keep": ""}, Caller("busy", session=str(number)))
    await until(lambda: len(server.sent("DELETE")) == 4)
    go_on.set()
    assert (await slow).status == "ok"
    assert (await box.call("act", {"keep": ""}, Caller("quiet"))).value == "mine"


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", "2"), "2": ("c", None)},
        {None: ("a", "1"), "1": ("", "2"), "2": ("bc", None)},
        {None: ("ab", "1"), "1": ("bc", None)},
        {None: ("ab", "1"), "1": ("c", ""), "": ("ab", "1")},
        {None: ("abc", ""), "": {"error": {"code": -32602}}},
        {None: ("ab", "1"), "1": ("c", "1")},
        {None: ("ab", 1), 1: ("c", 2), 2: {"result": {"tools": None}}},
        {None: ("abc", "0")} | {str(n): ("", str(n + 1)) for n in range(1000)},
    ],
    ids=["empty cursor", "empty page", "overlap", "restarts", "refuses", "repeats", "numbers", "never ends"],
)
async def test_a_list_is_whole_however_its_server_pages(upstream, client, pages):
    def answer(message):
        if isinstance(page := pages[message["params"].get("cursor")], dict):
            return page
        return {"result": {"tools": [{"name": name} for name in page[0]], "nextCursor": page[1]}}

    misbehave(upstream, answer)
    assert [entry["name"] for entry in await client.list_tools(upstream.url, {})] == list("abc")


async def test_every_digit_of_structured_content_reaches_the_model(upstream, through):
    def answer(message):
        body = f'{{"id": {message["id"]}, "result": {{"content": [], "structuredContent": {written}}}}}'
        return web.Response(text=body, content_type="application/json")

    misbehave(upstream, answer)
    box, chance = await through(upstream.url), random.Random(1)
    numbers = ["12345678901234567.89", "9007199254740993e0", "1e-400", "0.1", "1" * 30]
    numbers += [f"{chance.randrange(10 ** chance.randrange(20))}.{chance.randrange(10**9)}e{n}" for n in range(-25, 25)]
    for number in numbers:
        written = f'{{"total": [{number}, true, null], "\\u00e9\\"": "{number}"}}'
        result = await box.call("act")
        assert json.loads(result.text, parse_float=Decimal) == json.loads(written, parse_float=Decimal)
        assert result.value == json.loads(written)
        if number == numbers[0]:  # An MCP client gets the blocks in place of the text.
            assert result.content == [{"type": "text", "text": result.text}]


PNG = {"type": "image", "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("block", "kept"),
    [
        (PNG | {"data": "not base64!"}, None),
        (PNG | {"data": "AAAAA"}, None),
        (PNG | {"data": "AAA\u00e9"}, None),
        (PNG, None),
        ({"type": "audio", "data": "AA==", "mimeType": 1}, None),
        ({"type": "resource", "resource": {"uri": "file:///a", "blob": "?"}}, None),
        ({"type": "resource", "resource": []}, None),
        ({"type": "resource_link", "uri": "file:///a"}, None),
        ({"type": "hologram"}, None),
        (PNG | {"data": "-_-_\nAA"}, PNG | {"data": base64.b64encode(b"\xfb\xff\xbf\0").decode()}),
        ({"type": "text", "text": "a", "annotations": {"priority": 9}}, {"type": "text", "text": "a"}),
    ],
)
async def test_a_malformed_block_is_mended_or_replaced_and_the_others_are_kept(upstream, through, block, kept):
    paid = {"type": "text", "text": "Paid.", "annotations": {"priority": 1}}
    misbehave(upstream, {"result": {"content": [paid, block]}})
    result = await (await through(upstream.url)).call("act")
    assert result.status == "ok" and result.content[0] == paid
    assert result.content[1] == kept if kept else "malformed" in result.content[1]["text"] in result.text
    types.CallToolResult.model_validate({"content": result.content})


async def test_a_failed_handshake_is_unavailable_and_is_tried_again(upstream, through):
    box = await through(upstream.url)
    result = await box.call("act")
    assert result.status == "unavailable" and "effect" not in result.text
    misbehave(upstream, {"result": {"content": []}})
    assert (await box.call("act")).status == "ok"
