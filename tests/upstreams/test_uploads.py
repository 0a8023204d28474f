"""Multipart and binary bodies, from the document to a Starlette server that parses them."""

import asyncio
import base64
import json
import random
import socket

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.harness import tool, until
from tests.upstreams.servers import _Uvicorn
from tests.upstreams.test_openapi import BASE, TEXT, body, document, one, record, ref
from toolcrib.core.errors import SpecError
from toolcrib.resources.http import Http
from toolcrib.upstreams.openapi import offer

MULTIPART, BINARY = "multipart/form-data", {"type": "string", "format": "binary"}
BYTES = bytes(range(256)) + b"\r\n--\r\n"
ENCODED = base64.b64encode(BYTES).decode()


@pytest.fixture
async def parser():
    """Its `seen` holds, for each request, the parts of its form, or else its media type and bytes."""

    async def app(scope, receive, send):
        request = Request(scope, receive)
        if request.headers["content-type"].startswith(MULTIPART):
            async with request.form() as form:
                seen = [
                    (name, each)
                    if isinstance(each, str)
                    else (name, each.filename, each.content_type, await each.read())
                    for name, each in form.multi_items()
                ]
        else:
            seen = request.headers["content-type"], await request.body()
        server.seen.append(seen)
        await JSONResponse({})(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = _Uvicorn(uvicorn.Config(app, log_config=None, access_log=False, ws="none", lifespan="off"))
        server.seen, server.url = [], f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        yield server
        server.should_exit = server.force_exit = True
        await task


@pytest.fixture
def uploader(offline, parser):
    """Imports the operation `t`, and gives a function from arguments to what arrived, or to the refusal's text."""

    async def open_(content):
        spec = offer(content, None, parser.url).definitions["t"]
        box = await offline(tool("t", **spec | {"parameters": json.dumps(spec["parameters"])}))

        async def call(**arguments):
            result = await box.call("t", arguments)
            assert (result.status, len(parser.seen)) in (("ok", 1), ("invalid", 0)), result.text
            return parser.seen.pop() if parser.seen else result.text

        return call

    return open_


def form(schema, version="3.0.3", schemas=None, **fields):
    return document(one(requestBody=body(schema, MULTIPART, **fields)), version, schemas)


async def test_a_form_arrives_with_its_fields_first_and_its_files_whole(uploader):
    schema = record(
        ["scan"], scan=BINARY, pages={"type": "array", "items": BINARY}, n={}, tags={}, ids={}, meta={}, js={}
    )
    encoding = {
        "pages": {"contentType": "text/csv"},
        "ids": {"explode": False},
        "js": {"contentType": "application/json"},
    }
    call = await uploader(form(schema, encoding=encoding))
    pages = [{"filename": "a.csv", "text": "é", "contentType": "image/png"}, {"filename": "d/b.csv", "text": ""}]
    scan = {"filename": "résumé 1.png", "base64": ENCODED, "contentType": "image/png"}
    assert await call(scan=scan, pages=pages, n=True, tags=["a", 2], ids=[1, "a b"], meta={"k": [1]}, js=["x"]) == [
        *[("n", "true"), ("tags", "a"), ("tags", "2"), ("ids", "1,a b"), ("meta", '{"k":[1]}'), ("js", '["x"]')],
        ("scan", "résumé 1.png", "image/png", BYTES),
        *[("pages", "a.csv", "text/csv", "é".encode()), ("pages", "d/b.csv", "text/csv", b"")],
    ]


async def test_files_are_found_through_references_and_among_alternatives(uploader):
    either = {"oneOf": [ref("File"), {"type": "object"}, TEXT]}
    schemas = {"File": {"contentMediaType": "image/png"}, "Form": {"allOf": [record(a=either, next=ref("Form"))]}}
    call = await uploader(form(ref("Form"), "3.1.0", schemas))
    assert await call(a={"filename": "f", "text": "x"}) == [("a", "f", "application/octet-stream", b"x")]
    assert await call(a={"id": 7}) == [("a", '{"id":7}')]
    assert await call(a="/etc/hostname") == [("a", "/etc/hostname")]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ({}, "either"),
        ({"text": "a", "base64": "YQ=="}, "either"),
        ({"base64": "not base64!"}, "not base64"),
        ({"text": "a", "contentType": "a/b\r\nX: y"}, "media type"),
        ({"text": "a", "filename": "../a"}, '".."'),
        ({"text": "a", "filename": "/a"}, '".."'),
        ({"text": "a", "filename": 'a"; name="role'}, "no quote"),
        ({"text": "a", "filename": "a\\"}, "no quote"),
        ({"text": "a", "filename": "a\r\nb"}, "no quote"),
        ({"path": "a.txt"}, "path"),
    ],
)
async def test_a_bad_file_is_refused_and_nothing_is_sent(uploader, file, cause):
    assert cause in await (await uploader(form(record(f=BINARY))))(f={"filename": "f"} | file)


async def test_any_names_and_content_arrive_as_they_were_given_or_are_refused(uploader):
    call = await uploader(form(record(f=BINARY) | {"additionalProperties": True}))
    chance, sent = random.Random(19), 0
    for _ in range(150):
        name, filename = ("".join(chance.choices('abc é;=%[]-"\\\n', k=3)) for _ in range(2))
        text = "".join(chance.choices(["\r\n", "--", "é", "\0", "Content-Disposition: form-data; name=x"], k=6))
        seen = await call(body={name: text, "f": {"filename": filename, "text": text}})
        if not set(name + filename) & set('"\\\n'):
            sent += 1
            assert seen == [(name, text), ("f", filename, "application/octet-stream", text.encode())]
        else:
            assert "no quote" in seen
    assert sent > 20


@pytest.mark.parametrize(
    ("content", "given", "arrives"),
    [
        ({"application/octet-stream": {"schema": BINARY}}, {"base64": ENCODED}, ("application/octet-stream", BYTES)),
        ({"image/png": {}}, {"base64": ENCODED}, ("image/png", BYTES)),
        ({"image/png": {}, "image/gif": {}}, {"text": "GIF", "contentType": "image/gif"}, ("image/gif", b"GIF")),
        ({"*/*": {"schema": BINARY}}, {"text": "a,b", "contentType": "text/csv"}, ("text/csv", b"a,b")),
        ({"text/markdown": {"schema": TEXT}}, "# é", ("text/markdown", "# é".encode())),
    ],
)
async def test_a_binary_or_text_body_arrives_byte_for_byte(uploader, content, given, arrives):
    call = await uploader(document(one("put", requestBody={"required": True, "content": content})))
    assert await call(body=given) == arrives


async def test_swaggers_files_and_binary_bodies_arrive(uploader):
    def swagger(*parameters, **fields):
        return json.dumps({"swagger": "2.0", "paths": one(parameters=parameters)} | fields).encode()

    fields = {"name": "f", "in": "formData", "type": "file"}, {"name": "n", "in": "formData", "type": "integer"}
    call = await uploader(swagger(*fields))
    assert await call(f={"filename": "f", "text": "x"}, n=1) == [
        ("n", "1"),
        ("f", "f", "application/octet-stream", b"x"),
    ]
    archive = {"name": "tar", "in": "body", "schema": BINARY}
    call = await uploader(swagger(archive, consumes=["application/json", "application/x-tar"]))
    assert await call(body={"base64": ENCODED}) == ("application/x-tar", BYTES)


def test_an_operation_that_also_takes_json_is_still_sent_as_json():
    for media in ("application/json", "*/*"):
        content = {MULTIPART: {"schema": record(f=BINARY)}, "text/plain": {}, media: {"schema": record(a=TEXT)}}
        definition = offer(document(one(requestBody={"content": content})), None, BASE).definitions["t"]
        assert definition["http"] == {"method": "POST", "url": f"{BASE}/x"}


@pytest.mark.parametrize(
    ("http", "cause"),
    [({"encoding": "binary"}, "puts in the body"), ({"fields": [{"name": "f", "file": True}]}, "encoding multipart")],
)
def test_settings_that_would_do_nothing_are_refused(http, cause):
    with pytest.raises(SpecError, match=cause):
        Http.read({"method": "POST", "url": BASE} | http)
