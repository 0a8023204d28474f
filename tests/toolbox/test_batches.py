import ast
import asyncio
import base64
import datetime
import re
import sys
from collections.abc import Iterator

import anthropic.types
import mcp_types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types import chat, responses
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from tests.harness import ANY_OBJECT, ROOT, run, samples, tool, until
from tests.upstreams.servers import everything  # noqa: F401
from toolcrib import Batch, Reason, Result, ToolcribError
from toolcrib.core.jsontext import dump
from toolcrib.resources.kinds import SERVER
from toolcrib.toolbox.batches import calls_in
from toolcrib.toolbox.lists.providers import FORMATS

every_format = pytest.mark.parametrize("format", FORMATS)
PNG = b"\x89PNG\r\n\x1a\n\xff\xfe"
ADAPTERS = {
    "openai": TypeAdapter(chat.ChatCompletionToolMessageParam),
    "openai-responses": TypeAdapter(FunctionCallOutput),
    "anthropic": TypeAdapter(anthropic.types.ToolResultBlockParam),
}


def asked(format, id, name, arguments):
    return {
        "openai": {"id": id, "type": "function", "function": {"name": name, "arguments": dump(arguments)}},
        "openai-responses": {"type": "function_call", "call_id": id, "name": name, "arguments": dump(arguments)},
        "anthropic": {"type": "tool_use", "id": id, "name": name, "input": arguments},
        "gemini": {"functionCall": {"id": id, "name": name, "args": arguments}},
        "bedrock": {"toolUse": {"toolUseId": id, "name": name, "input": arguments}},
        "mcp": {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}},
    }[format]


def turn(format, calls):
    """The model's message, with what is not a call for us."""
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    return {
        "openai": {"role": "assistant", "content": "Hm.", "tool_calls": calls},
        "openai-responses": {"output": [{"type": "reasoning", "id": "r", "summary": []}, *calls]},
        "anthropic": {"role": "assistant", "content": [{"type": "text", "text": "Hm."}, search, *calls]},
        "gemini": {"role": "model", "parts": [{"text": "Hm."}, *calls]},
        "bedrock": {"role": "assistant", "content": [{"text": "Hm."}, {"toolUse": search}, *calls]},
        "mcp": calls,
    }[format]


def forced(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: forced(each) for key, each in value.items()}
    return [forced(each) for each in value] if isinstance(value, list | Iterator) else value


def read(batch):
    """Each answer's id, text and error flag, once the SDK's type has taken it unchanged."""
    answers = batch.messages
    if batch.format in ("anthropic", "gemini", "bedrock"):
        (message,) = answers
        assert message.pop("role") == "user"
        (answers,) = message.values()
    for answer in answers:
        if adapter := ADAPTERS.get(batch.format):
            assert forced(adapter.validate_python(answer)) == answer
        match answer:
            case {"tool_call_id": id, "content": text} | {"call_id": id, "output": str(text) | [{"text": text}, *_]}:
                yield id, text, None
            case {"tool_use_id": id, "content": [{"text": text}, *_], "is_error": failed}:
                yield id, text, failed
            case {"functionResponse": {"response": {"output": text} | {"error": text}} as body}:
                yield body.get("id"), text, "error" in body["response"]
            case {"toolResult": {"toolUseId": id, "content": [{"text": text}, *_]} as body}:
                yield id, text, body.get("status") == "error"
            case _:
                response = mcp_types.JSONRPCResponse.model_validate(answer)
                result = mcp_types.CallToolResult.model_validate(response.result)
                yield response.id, result.content[0].text, result.is_error


@every_format
async def test_each_call_gets_one_answer_in_order_and_a_pending_one_can_be_replaced(offline, format):
    box = await offline(tool("t"), tool("ask", approval={"by": "Caller"}))
    sent = ("t", {"n": 1}), ("gone", {}), ("t", [1]), (None, None), ("ask", {"n": 2})
    calls = [asked(format, f"c{n}", *call) for n, call in enumerate(sent)]
    batch = await box.call_batch(turn(format, calls), format=format)
    assert [result.status for result in batch.results] == ["ok", "denied", "invalid", "denied", "pending"]
    flags = [None] * 5 if format.startswith("openai") else [False, True, True, True, True]
    assert list(read(batch)) == [(f"c{n}", batch.results[n].text, flags[n]) for n in range(5)]
    batch.results[4] = await box.confirm(batch.results[4].approval, approve=True)
    assert list(read(batch))[4] == ("c4", '{"n":2}', flags[0])
    assert calls_in(calls, format) == batch.calls
    for nothing in (None, [], turn(format, []), {"role": "assistant", "content": "Done."}):
        assert (await box.call_batch(nothing, format=format)).messages == []


def test_the_sdks_own_objects_are_read_as_their_dicts_are():
    about = {"id": "m", "model": "m", "type": "message", "usage": {"input_tokens": 1, "output_tokens": 1}}
    for format, build in {
        "openai": chat.ChatCompletionMessage.model_validate,
        "openai-responses": lambda plain: responses.Response.construct(**plain),
        "anthropic": lambda plain: anthropic.types.Message.model_validate(plain | about),
        "mcp": lambda plain: [mcp_types.JSONRPCRequest.model_validate(each) for each in plain],
    }.items():
        plain = turn(format, [asked(format, "c", "t", {"n": 1})])
        (call,) = calls_in(build(plain), format)
        assert [call] == calls_in(plain, format) and call[:2] == ("c", "t")


async def test_calls_run_at_once_and_are_cancelled_together(offline):
    box, running = await offline(tool("hang", builtin={}, parameters=ANY_OBJECT)), set()

    @box.register
    async def hang(n: int):
        running.add(n)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(n)

    batch = asyncio.create_task(box.call_batch([asked("mcp", n, "hang", {"n": n}) for n in range(3)], format="mcp"))
    await until(lambda: len(running) == 3)
    batch.cancel()
    await asyncio.wait([batch])
    assert batch.cancelled() and not running


@every_format
async def test_a_call_with_no_id_runs_only_where_its_format_needs_none(offline, format):
    box = await offline(tool("t"))
    batch = await box.call_batch([asked(format, None, "t", {})], format=format)
    expected = ("ok", 1, 1) if format in ("gemini", "mcp") else ("no_id", 0, 0)
    assert (batch.results[0].reason, len(batch.messages), len(box.ran)) == expected


@every_format
def test_what_the_host_got_wrong_is_refused_and_never_read_as_no_calls(format):
    message = turn(format, [asked(format, "c", "t", {})])
    for other in set(FORMATS) - {format}:
        with pytest.raises(ToolcribError, match=f"in the format {format}, not {other}"):
            calls_in(message, other)
    for wrong in ("text", {"choices": [{"message": message}]}, asked(format, "c", "t", {}), [message]):
        with pytest.raises(ToolcribError, match="expected"):
            calls_in(wrong, format)


junk = st.recursive(
    st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=4
)


@given(st.sampled_from(FORMATS), junk, junk)
def test_a_call_with_an_id_is_answered_whatever_else_it_holds(format, name, arguments):
    calls = calls_in([asked(format, "c", name, arguments)], format)
    ((id, text, _),) = read(Batch(format, calls, [Result("ok", "ok", "")]))
    assert id == "c" and (text or format == "mcp")


@every_format
async def test_a_real_mcp_servers_image_goes_through_where_it_is_taken(offline, everything, format):  # noqa: F811
    image = tool("image", mcp={"server": "up", "tool": "get-tiny-image"}, parameters=ANY_OBJECT)
    box = await offline(SERVER.new({"name": "up"}, spec={"mcp": {"url": everything}}), image)
    batch = await box.call_batch([asked(format, "c", "image", {})], format=format)
    data = batch.results[0].content[1]["data"]
    assert len(list(read(batch))) == 1
    assert (str(base64.b64decode(data) if format == "bedrock" else data) in str(batch.messages)) == (format != "openai")


def test_an_image_goes_by_its_real_type_or_not_at_all():
    datas = base64.b64encode(PNG).decode(), base64.b64encode(b"<svg/>").decode(), "é", "a", 5, None
    result = Result("ok", "ok", "x", content=[{"type": "image", "mimeType": "image/jpeg", "data": d} for d in datas])
    (message,) = Batch("bedrock", calls_in([asked("bedrock", "c", "t", {})], "bedrock"), [result]).messages
    assert message["content"][0]["toolResult"]["content"][1:] == [
        {"image": {"format": "png", "source": {"bytes": PNG}}}
    ]


@pytest.mark.parametrize("format", [each for each in FORMATS if each != "mcp"])
def test_a_pdf_goes_where_it_is_taken_and_any_other_file_is_named(format):
    pdf, wav = b"%PDF-1.7\n\xff", b"RIFF\0\0\0\0WAVE"
    content = [
        {"type": "resource", "resource": {"uri": "a:b", "blob": base64.encodebytes(pdf).decode()}},
        {"type": "resource", "resource": {"uri": "a:c", "mimeType": "application/zip", "blob": "UEsDBA=="}},
        {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(wav).decode()},
    ]
    calls = calls_in([asked(format, id, "t", {}) for id in "cd"], format)
    batch = Batch(format, calls, [Result("ok", "ok", "x", content=content)] * 2)
    (_, text, _), _ = read(batch)
    named = ["application/pdf"] * (format == "openai") + ["application/zip", "audio/wav"]
    assert re.findall(r"type (\S+) is left out", text) == named
    assert (str(pdf if format == "bedrock" else base64.b64encode(pdf).decode()) in str(batch.messages)) == (
        format != "openai"
    )
    assert format != "bedrock" or len(set(re.findall(r"'name': '(.*?)'", str(batch.messages)))) == 2


FIELD = (
    st.none()
    | st.integers()
    | st.text(max_size=8)
    | st.binary(max_size=8).map(lambda it: base64.b64encode(PNG + it).decode())
)
FIELDS = st.dictionaries(st.sampled_from(["data", "blob", "mimeType", "text"]), FIELD)


@given(st.sampled_from(["image", "audio", "resource", "video"]), FIELDS, FIELDS | FIELD)
def test_no_content_block_spoils_a_providers_message(kind, fields, resource):
    result = Result("ok", "ok", "x", content=[fields | {"type": kind, "resource": resource}])
    for format in set(FORMATS) - {"mcp"}:
        ((_, text, _),) = read(Batch(format, calls_in([asked(format, "c", "t", {})], format), [result]))
        assert text.encode().startswith(b"x")


def test_mcp_params_get_a_bare_result_whose_structured_content_is_json():
    calls = calls_in([mcp_types.CallToolRequestParams(name="t")], "mcp")
    (answer,) = Batch("mcp", calls, [Result("ok", "ok", "x", {"day": datetime.date(2030, 1, 31)})]).messages
    assert mcp_types.CallToolResult.model_validate(answer).structured_content == {"day": "2030-01-31"}


@pytest.mark.parametrize("source", samples("docs/reference/python.md", "python"), ids=["async", "batch"])
async def test_the_manuals_samples_print_what_they_say(tmp_path, source):
    (tmp_path / "tools.yaml").write_text(*samples("docs/reference/python.md", "yaml"))
    printed = (await run(sys.executable, "-c", source, cwd=tmp_path)).stdout
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", source)


def test_the_manual_lists_every_reason_that_the_source_names():
    rows = re.findall(r"^\| `(\w+)` \| (`.*?`) \|", (ROOT / "docs/reference/python.md").read_text(), re.MULTILINE)
    listed = {(status, reason) for status, reasons in rows for reason in re.findall(r"`(\w+)`", reasons)}
    implied = {"denied": ["denied"], "unavailable": ["unavailable"], "failed": ["error"], "_busy": ["limited"]}
    implied |= {"Halt": [], "Result": [], "Denial": []}

    def constant(node):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "Reason":
            return Reason[node.attr]
        return node.value if isinstance(node, ast.Constant) else None

    named = set()
    for file in (ROOT / "runtime/toolcrib").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and (start := implied.get(getattr(node.func, "id", ""))) is not None:
                named.add((*start, *map(constant, node.args))[:2])
    only_in_the_audit = ("error", "cancelled")
    assert {pair for pair in named if len(pair) == 2 and all(pair)} - listed == {only_in_the_audit}
    assert set(Reason) - {reason for _, reason in listed} == {"cancelled"}
