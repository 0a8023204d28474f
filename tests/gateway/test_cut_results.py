"""A read that is over `limits.output`: in the library, and as the official MCP client gets it."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.gateway.rig import LEGACY, MODERN, about
from tests.harness import ANY_OBJECT, inline, secret, tool
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib.core import cutting
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result
from toolcrib.executors.base import Content
from toolcrib.resources.kinds import SERVER

SMALL = {"output": "1Ki"}
ROWS = {"rows": [{"id": 100_000 + n} for n in range(2000)]}


def answer_with(upstream, body, media_type="application/json", **headers):
    async def answer(_):
        return web.Response(body=body, content_type=media_type, headers=headers)

    upstream.answer = answer


async def test_a_read_is_cut_and_says_how_to_ask_for_less_and_a_write_is_an_error(offline, upstream):
    answer_with(upstream, json.dumps(ROWS).encode(), Link="<?per_page=9>; rel=next")
    spec = {"limits": SMALL, "parameters": {"properties": {"author": {}, "per_page": {}}}}
    post = {"url": upstream.url, "method": "POST"}
    box = await offline(
        tool("get", http={"url": upstream.url}, **spec),
        tool("search", http=post, readOnly=True, **spec),
        tool("post", http=post, **spec),
    )
    for name in ("get", "search"):
        result = await box.call(name)
        note, start, end = result.text.split("\n")
        assert (result.status, result.reason, result.cut) == ("ok", "output_too_large", True)
        assert result.value is result.content is None and 900 < len(result.text.encode()) <= 1024
        assert "is cut" in note and "per_page, author" in note and end == "[Cut here.]"
        assert json.dumps(ROWS, separators=(",", ":")).startswith(start)
    result = await box.call("post")
    assert (result.status, result.reason, result.cut) == ("error", "output_too_large", False)


async def test_a_result_that_fits_exactly_is_whole_even_with_a_note(offline, upstream):
    box = await offline(tool("t", http={"url": upstream.url}, limits=SMALL))
    for size, headers, cut in ((1024, {}, False), (1025, {}, True), (980, {"X-Total": "1"}, False)):
        answer_with(upstream, b'"' * size, "text/plain", **headers)
        result = await box.call("t")
        assert (result.cut, result.value) == (cut, None if cut else '"' * size)


@pytest.mark.parametrize(("media_type", "size"), [("image/png", 2000), ("text/plain", cutting.HEADROOM + 1025)])
async def test_a_file_and_a_result_too_large_to_mask_whole_are_errors(offline, upstream, media_type, size):
    answer_with(upstream, b"x" * size, media_type)
    result = await (await offline(tool("t", http={"url": upstream.url}, limits=SMALL))).call("t")
    assert (result.status, result.reason, result.cut) == ("error", "output_too_large", False)
    assert "limit of 1,024 bytes" in result.text


async def test_no_part_of_a_secret_is_left_wherever_the_cut_falls(offline, upstream):
    key = "QZ1/QZ2/QZ3/QZ4/QZ5"
    header = {"name": "X-Key", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}}
    box = await offline(tool("t", http={"url": upstream.url, "headers": [header]}, limits=SMALL), secret("s", key=key))
    for shift in range(len(key) + 1):
        answer_with(upstream, (" " * shift + f"{key} " * 500).encode(), "text/plain")
        result = await box.call("t")
        assert result.cut and "***" in result.text and "Q" not in result.text


async def test_every_kind_of_read_only_tool_is_cut(offline, mcp_servers):
    spec = {"limits": SMALL, "readOnly": True, "parameters": ANY_OBJECT}
    box = await offline(
        SERVER.new({"name": "up"}, spec={"mcp": {"url": (await mcp_servers()).url}}),
        tool("remote", mcp={"server": "up", "tool": "act"}, **spec),
        inline("source", "def execute(**arguments): return arguments", **spec),
        tool("function", **spec),
        tool("structured", builtin={"function": "brief"}, **spec),
    )
    box.register(lambda **_: Content(ROWS, "words words", [{"type": "text", "text": "words words"}]), "brief")
    for name in ("remote", "source", "function", "structured"):
        result = await box.call(name, {"text": "words " * 60_000})
        assert (result.status, result.cut, result.value) == ("ok", True, None) and "words words" in result.text, name


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_a_client_that_checks_the_output_schema_takes_a_cut_result(alone, issuer, version):
    spec = {"limits": {"output": "10Ki"}, "readOnly": True}
    gateway = await alone(tool("free", **spec), tool("typed", returns=ANY_OBJECT | {"required": ["rows"]}, **spec))
    async with gateway.client(issuer.token(), version) as client:
        for name, is_error in (("free", False), ("typed", True)):
            result = await client.call_tool(name, ROWS)
            assert (result.is_error, result.structured_content, about(result)["cut"]) == (is_error, None, True)
            assert len(result.content[0].text) > 10_000


@given(st.lists(st.text("a1.é😀", min_size=1, max_size=9), min_size=1), st.integers(300, 400))
def test_a_cut_fits_its_limit_and_splits_no_character_or_number(words, limit):
    text = " ".join(words * 401)
    result = cutting.cut(Result("ok", Reason.OK, text, text), limit, (), has_schema=False)
    start = result.text.split("\n")[1]
    assert len(result.text.encode()) <= limit and text.startswith(start) and start[-1] in " 😀"
