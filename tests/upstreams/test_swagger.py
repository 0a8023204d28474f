"""Swagger 2, and what a ToolServer says and serves when its document could not be used."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import condition, names, until
from tests.upstreams.test_openapi import BASE, FORM, TEXT, one, record, slots
from tests.upstreams.test_openapi import imported as imported
from toolcrib.resources.kinds import SERVER, TOOL
from toolcrib.upstreams.openapi import offer


def swagger(paths, **fields):
    return json.dumps({"swagger": "2.0", "paths": paths} | fields).encode()


def parameter(name, where="query", **fields):
    return {"name": name, "in": where, "type": "string"} | fields


def several(name, where="query", **fields):
    return parameter(name, where, type="array", items={"type": "integer"}, **fields)


async def test_parameters_are_checked_and_sent_in_their_collection_formats(imported, upstream):
    formats = [several(name, collectionFormat=name) for name in ("multi", "ssv", "pipes")]
    paths = one(
        "get", "/x/{id}", parameters=[several("csv"), *formats, several("h", "header"), {"$ref": "#/parameters/n"}]
    )
    paths["/x/{id}"]["parameters"] = [several("id", "path"), parameter("n")]
    box = await imported(swagger(paths, parameters={"n": parameter("n", type="integer", maximum=5, required=True)}))
    arguments = dict.fromkeys(("id", "csv", "multi", "ssv", "pipes", "h"), (1, 2))
    assert [(await box.call("t", json.dumps(arguments | n))).status for n in ({}, {"n": 6}, {"n": 5})][1:] == [
        "invalid",
        "ok",
    ]
    [seen] = upstream.requests
    assert (
        seen["target"] == "/x/1,2?n=5&csv=1,2&multi=1&multi=2&ssv=1%202&pipes=1%7C2" and seen["headers"]["h"] == "1,2"
    )


async def test_a_body_follows_its_definition_and_a_form_is_url_encoded(imported, upstream):
    pet = record(["name"], name=TEXT, tag=TEXT | {"x-nullable": True}, mother={"$ref": "#/definitions/Pet"})
    whole = {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    fields = [parameter("a", "formData", required=True), several("b", "formData")]
    paths = one(parameters=[whole]) | one(path="/y", operationId="form", parameters=fields)
    box = await imported(swagger(paths, definitions={"Pet": pet}, consumes=["application/xml", "application/json"]))
    assert (await box.call("t", {"name": "a", "mother": {}})).status == (await box.call("form")).status == "invalid"
    await box.call("t", {"name": "a", "mother": {"name": "b", "tag": None}})
    await box.call("form", {"a": "x y", "b": [1, 2]})
    assert [(each["headers"]["Content-Type"], each["body"]) for each in upstream.requests] == [
        ("application/json", '{"name":"a","mother":{"name":"b","tag":null}}'),
        (FORM, "a=x%20y&b=1,2"),
    ]


@pytest.mark.parametrize(
    ("fields", "source", "url"),
    [
        ({"host": "a.test", "basePath": "/v1", "schemes": ["http", "wss", "https"]}, BASE, "https://a.test/v1/x"),
        ({"host": "a.test:81"}, BASE, "http://a.test:81/x"),
        ({"host": "a.test"}, None, "https://a.test/x"),
        ({"basePath": "/v1"}, f"{BASE}/docs/api.json", f"{BASE}/v1/x"),
    ],
)
def test_the_address_is_the_documents_or_else_where_it_came_from(fields, source, url):
    assert offer(swagger(one(), **fields), source, None).definitions["t"]["http"]["url"] == url


@pytest.mark.parametrize(("with_token", "left"), [(8, {"q"}), (4, {"q", "token"})])
def test_the_model_is_not_asked_for_credentials(with_token, left):
    schemes = {"o": {"type": "oauth2"}, "k": {"type": "apiKey", "in": "query", "name": "Key"}}
    declared = [parameter("q"), parameter("key"), parameter("token", required=True)]
    paths = {f"/{n}": {"get": {"parameters": declared if n < with_token else []}} for n in range(10)}
    definitions = offer(swagger(paths, securityDefinitions=schemes), None, BASE).definitions
    assert definitions["get_0"]["parameters"]["properties"].keys() == left


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [([several("a", collectionFormat="tsv")], "tsv"), ([parameter("a", "body"), parameter("b", "formData")], "both")],
)
def test_an_unsupported_operation_is_skipped(parameters, reason):
    assert reason in offer(swagger(one(parameters=parameters)), None, BASE).skipped["t"]


@given(st.data(), st.sampled_from([None, True, 1.5, "", "x", [], [[]], [None], {}, {"$ref": 1}, {"a": []}]))
def test_a_wrong_value_anywhere_in_an_operation_spoils_only_that_one(data, wrong):
    fields = [several("a", "formData", collectionFormat="multi"), parameter("f", "formData", type="file"), several("q")]
    paths = one(parameters=fields, consumes=[FORM], schemes=["https"])
    paths["/x"]["put"] = {"parameters": [{"name": "b", "in": "body", "schema": dict(TEXT)}], "consumes": ["text/plain"]}
    node, key = data.draw(st.sampled_from(list(slots(paths["/x"]))))
    node[key] = wrong
    offered = offer(swagger(paths, host="a.test", securityDefinitions={"o": {"type": "oauth2"}}), None, None)
    assert offered.definitions and len(offered.definitions) + len(offered.skipped) == 2


@pytest.fixture
def publish(upstream):
    def publish(content, status=200):
        async def answer(_):
            return web.Response(body=content, status=status)

        upstream.answer = answer

    return publish


async def test_a_document_that_cannot_be_used_stalls_its_server_until_it_is_mended(space, box, upstream, publish):
    publish(b"<html>Sign in</html>")
    await space.apply(SERVER.new({"name": "api"}, spec={"openapi": {"url": upstream.url}, "interval": "200ms"}))
    assert "not OpenAPI" in await space.reason("api", "InvalidDocument", SERVER, "Stalled")
    publish(b"", 503)
    await space.reason("api", "Unreachable", SERVER)
    assert not condition(await space.cluster.get(SERVER, "api"), "Stalled")
    publish(swagger(one()))
    await until(lambda: names(box) == ["api_t"])
    publish(b"{")
    await space.reason("api", "InvalidDocument", SERVER)
    assert names(box) == ["api_t"]


async def test_an_upgrade_holds_back_a_document_that_was_refused_before(space, box, upstream, publish):
    publish(swagger(one()))
    message = (
        "Cannot read the upstream, so its Tools stay as they are: "
        "the document is Swagger 2: convert it to OpenAPI 3.0 or 3.1"
    )
    stored = {"type": "Ready", "status": "False", "reason": "Unreachable", "message": message}
    stored |= {"lastTransitionTime": "2027-01-01T00:00:00Z", "observedGeneration": 1}
    async with space.system.without("operator"):
        await space.apply(SERVER.new({"name": "api"}, spec={"openapi": {"url": upstream.url}}))
        status = json.dumps({"status": {"conditions": [stored], "observedGeneration": 1}})
        await space.kubectl("patch", "toolserver", "api", "--subresource=status", "--type=merge", "-p", status)
    await space.reason("api", "Held", SERVER)
    assert await space.all(TOOL) == []
    await space.toolcrib("accept", "api")
    await until(lambda: names(box) == ["api_t"])
