"""An upstream's response reaches the model undamaged."""

import base64
import json
import random
from decimal import Decimal

import pytest
from aiohttp import web

from tests.harness import tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PDF = b"%PDF-1.7\nonly ASCII\n%%EOF"


@pytest.fixture
async def fetched(offline, upstream):
    box = await offline(tool("t", http={"url": upstream.url}))

    async def call(body, media_type, status=200):
        async def answer(_):
            return web.Response(body=body, headers={"Content-Type": media_type}, status=status)

        upstream.answer = answer
        return await box.call("t")

    return call


@pytest.mark.parametrize(
    ("body", "declared", "kind", "media_type"),
    [
        (PNG, "image/png", "image", "image/png"),
        (PNG, "application/octet-stream", "image", "image/png"),
        (PNG, "text/plain; charset=utf-8", "image", "image/png"),
        (b"ID3", "audio/mpeg", "audio", "audio/mpeg"),
        (PDF, "application/pdf", "resource", "application/pdf"),
        (b"PK\x03\x04\0\0", "application/zip; charset=binary", "resource", "application/zip"),
        (b"\x1f\x8b\x08\0", "text/plain", "resource", "application/octet-stream"),
    ],
    ids=range(7),
)
async def test_a_binary_body_becomes_a_block_that_holds_every_byte(fetched, body, declared, kind, media_type):
    result = await fetched(body, declared)
    assert result.status == "ok" and result.text == f"[{kind} {media_type}, {len(body)} bytes]"
    (block,) = result.content
    inner = block.get("resource", block)
    assert (block["type"], inner["mimeType"]) == (kind, media_type)
    assert base64.b64decode(inner.get("data") or inner["blob"]) == body


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        ("<svg>é</svg>", "utf-8", "image/svg+xml"),
        ("café", "utf-8", "application/octet-stream"),
        ("café 5 €", "cp1252", "text/csv"),
        ("日本語", "shift_jis", "text/plain; charset=shift_jis"),
        ("café", "utf-16", "text/csv"),
        ("café", "utf-8", "text/plain; charset=none-such"),
        ("", "utf-8", "image/png"),
    ],
)
async def test_text_stays_text(fetched, text, encoding, declared):
    result = await fetched(text.encode(encoding), declared)
    assert (result.status, result.text, result.content) == ("ok", text, None)


async def test_a_binary_error_is_described_and_not_shown(fetched):
    result = await fetched(PNG, "image/png", 404)
    assert result.reason == "http_404" and "\ufffd" not in result.text


async def test_numbers_are_in_the_text_as_the_upstream_wrote_them(fetched):
    body = rb'{ "total": 12345678901234567.89, "fee": [1.10, 1E-400], "note": "caf\u00e9 \/ \" 1.5" }'
    result = await fetched(body, "application/json")
    assert result.text == r'{"total":12345678901234567.89,"fee":[1.10,1E-400],"note":"café / \" 1.5"}'
    assert result.value["fee"][0] == 1.1 and result.content is None


async def test_any_json_reads_back_the_same_from_the_text(fetched):
    chance = random.Random(12)

    def text():
        return json.dumps("".join(chance.choices(' "\\/\n1.e,é😀\u2028', k=5)), ensure_ascii=chance.random() < 0.5)

    def number():
        return f"{chance.randrange(-(10**30), 10**30)}{chance.choice(['', '.10', 'e-7', '.123456789012345678901'])}"

    for _ in range(50):
        body = "{\n" + " ,\t".join(f"{text()} : [ {number()}, {text()}, null ]" for _ in range(4)) + "}"
        result = await fetched(body.encode(), "application/json")
        assert json.loads(result.text, parse_float=Decimal) == json.loads(body, parse_float=Decimal)
