"""No Secret reaches the model, and no Secret or sensitive value reaches an error, a log or the audit."""

import base64
import html
import json
import logging
import random
import re
import string
from urllib.parse import quote, quote_plus

import pydantic
import pytest
from aiohttp import web

from tests.harness import inline, secret, tool, until
from toolcrib.resources.kinds import SERVER

KEY = {"name": "X-Key", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
PIN = {"parameters": {"type": "object", "properties": {"pin": {}}}, "sensitive": ["pin"]}
TOKEN = "PLANTED/a&b+PLANTED=="


def utf16(char):
    digits = char.encode("utf-16-be").hex()
    return "".join(f"\\u{digits[at : at + 4]}" for at in range(0, len(digits), 4))


ENCODERS = {
    "json": lambda text: json.dumps(text)[1:-1],
    "php": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "go": lambda text: re.sub("[&<>]", lambda found: utf16(found[0]), json.dumps(text, ensure_ascii=False)[1:-1]),
    "every character": lambda text: "".join(map(utf16, text)),
    "repr": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "url": quote,
    "lower-case url": lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text, safe="")),
    "form": quote_plus,
    "html": html.escape,
    "numeric html": lambda text: re.sub(r"[^\w ]", lambda found: f"&#{ord(found[0])};", text),
}


@pytest.fixture
def records(caplog):
    caplog.set_level(logging.INFO)

    def written():
        return [json.loads(record.getMessage()) for record in caplog.records if record.name == "toolcrib.audit"]

    return lambda: until(written)


@pytest.fixture
async def echoed(offline, upstream):
    """Calls an http Tool that holds `value` as its Secret, and is answered with `body`."""

    async def call(value, body, status=200, media_type="application/json"):
        async def answer(_):
            return web.Response(body=body, status=status, content_type=media_type)

        upstream.answer = answer
        return await (
            await offline(tool("t", http={"url": upstream.url, "headers": [KEY]}), secret("s", k=value))
        ).call("t")

    return call


def with_secret(body):
    source = f"import json\ndef execute(ctx):\n    value = ctx.secrets['s']['k']\n    {body}"
    return inline("t", source, python={"secrets": ["s"]})


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("encoder", ["json", "php", "go", "lower-case url", "html"])
async def test_an_echoed_secret_is_masked_however_it_is_escaped(echoed, records, encoder, status):
    escaped = ENCODERS[encoder](TOKEN)
    result = await echoed(TOKEN, f'{{"key":"is {escaped}.","{escaped}":1.10}}'.encode(), status)
    assert result.text.endswith('{"key":"is ***.","***":1.10}') and "PLANTED" not in f"{result}{await records()}"
    assert status == 401 or result.value == {"key": "is ***.", "***": 1.1}


async def test_any_value_is_masked_under_any_two_layers_of_escapes(offline, caplog):
    chance, said = random.Random(15), []

    async def fails(pin):
        raise ValueError(said[-1])

    box = await offline(tool("t", builtin={}, **PIN))
    box.register(fails, "t")
    awkward = [*string.punctuation, " ", "é", "日", "😀", "\n", "%41", "&amp;", "\\n", "\\u0041"]
    for _ in range(1000):
        value = "QQ" + "".join(chance.choices(awkward, k=chance.randrange(1, 8))) + chance.choice(["", "ZZ"])
        text, names = f"({value})", chance.choices(list(ENCODERS), k=chance.randrange(3))
        for name in names:
            text = ENCODERS[name](text)
        said.append(f"before {text} after")
        result = await box.call("t", {"pin": value})
        assert re.search(r"before \S*\*\*\*\S* after", result.text), (value, names)
        assert "QQ" not in result.text and "ZZ" not in result.text, (value, names)
    assert "QQ" not in caplog.text


async def test_a_secret_in_a_binary_body_is_masked_in_place(echoed):
    result = await echoed(TOKEN, b"\0\xff" + TOKEN.encode() + b"\0", media_type="application/octet-stream")
    assert base64.b64decode(result.content[0]["resource"]["blob"]) == b"\0\xff" + b"*" * len(TOKEN) + b"\0"
    assert result.value == result.content


async def test_a_secret_that_an_mcp_server_echoes_is_masked_in_every_block(offline, upstream):
    async def server(request):
        blocks = [
            {"type": "text", "text": TOKEN},
            {"type": "resource", "resource": {"uri": f"x://y?{quote(TOKEN)}", "text": "kept"}},
        ]
        result = {"supportedVersions": ["2026-07-28"], "content": blocks, "structuredContent": {"a": [TOKEN, 1]}}
        return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "result": result})

    upstream.answer = server
    toolserver = SERVER.new({"name": "up"}, spec={"mcp": {"url": upstream.url, "headers": [KEY]}})
    result = await (await offline(toolserver, tool("t", mcp={"server": "up", "tool": "t"}), secret("s", k=TOKEN))).call(
        "t"
    )
    assert (result.text, result.value) == ("***\nkept", {"a": ["***", 1]}) and "PLANTED" not in repr(result)


@pytest.mark.parametrize(
    ("value", "body"),
    [
        ('{"db": {"password": "PLANTED\\u0021"}}', "raise ValueError(json.loads(value)['db']['password'])"),
        ('{"db": {"password": "PLANTED\\u0021"}}', "print(json.loads(value)); return json.loads(value)"),
        (
            "postgres://app:PLANTED%21@db/shop",
            "raise ValueError(value.split(':')[2].split('@')[0].replace('%21', '!'))",
        ),
        ("-----BEGIN-----\nPLANTED-0123456789\nmore\n-----END-----\n", "return value.split()[1]"),
        ("PLANTED-" * 40, "int(value)"),
    ],
    ids=["field raised", "field returned", "password", "line", "cut short"],
)
async def test_a_part_of_a_secret_is_masked(offline, caplog, records, value, body):
    result = await (await offline(with_secret(body), secret("s", k=value))).call("t")
    assert "***" in result.text and await records() and "PLANTED" not in f"{result}{caplog.text}"


async def test_what_pydantic_keeps_of_a_long_input_is_masked(offline, caplog):
    class Login(pydantic.BaseModel):
        user: str

    box = await offline(tool("t", builtin={}, **PIN))
    box.register(lambda pin: Login(name=pin), "t")
    result = await box.call("t", {"pin": "PLANTED-" + "x" * 50 + "-PLANTED"})
    assert "Field required" in result.text and "PLANTED" not in result.text + caplog.text


@pytest.mark.parametrize("value", ["1", "prod", '{"port": 5432, "region": "eu-west-1", "password": "x9-unseen"}'])
async def test_a_short_secret_or_a_setting_leaves_a_good_result_alone(echoed, value):
    body = '{"id":1,"name":"product 1 in prod","port":5432,"zone":"eu-west-1"}'
    result = await echoed(value, body.encode())
    assert (result.text, result.value) == (body, json.loads(body))


async def test_the_audit_masks_even_a_short_secret(echoed, records):
    assert (await echoed("prod", b"in prod", media_type="text/plain")).text == "in prod"
    assert (await records())[0]["result"] == "in ***"


async def test_the_model_gets_what_is_made_of_a_sensitive_value_and_the_audit_does_not(offline, records):
    box = await offline(tool("t", builtin={}, **PIN))
    box.register(lambda pin: [pin, pin[::-1]], "t")
    assert (await box.call("t", {"pin": "4711-0815"})).value == ["4711-0815", "5180-1174"]
    assert (await records())[0]["result"] == "***"
