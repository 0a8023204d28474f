import copy
import json
import re
from urllib.parse import parse_qsl, unquote

import jsonschema
import pytest
import yaml
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import CORPUS, answers, names, needs_corpus, samples, tool, until
from tests.toolbox.test_formats import opened
from toolcrib.core.errors import SpecError
from toolcrib.resources.http import Http
from toolcrib.resources.kinds import CONFIG_MAP, SERVER, TOOL
from toolcrib.toolbox.lists.providers import FORMATS
from toolcrib.upstreams.openapi import InvalidDocument, offer

BASE = "http://api.test"
TEXT, FORM = {"type": "string"}, "application/x-www-form-urlencoded"


def document(paths, version="3.0.3", schemas=None, **fields):
    return json.dumps({"openapi": version, "paths": paths, "components": {"schemas": schemas or {}}} | fields).encode()


def one(method="post", path="/x", **operation):
    return {path: {method: {"operationId": "t"} | operation}}


def parameter(name, where="query", schema=TEXT, **fields):
    return {"name": name, "in": where, "schema": schema} | fields


def body(schema, media="application/json", required=True, **fields):
    return {"required": required, "content": {media: {"schema": schema} | fields}}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


@pytest.fixture
def imported(offline, upstream):
    async def open_(content):
        definitions = offer(content, None, upstream.url + "/").definitions.items()
        return await offline(
            *(
                tool(f"t{index}", name=name, **spec | {"parameters": json.dumps(spec["parameters"])})
                for index, (name, spec) in enumerate(definitions)
            )
        )

    return open_


@pytest.fixture
def send(imported, upstream):
    """The request that arrives, or None if the arguments are refused."""

    async def call(paths, arguments, **options):
        result = await (await imported(document(paths, **options))).call("t", arguments)
        assert result.status in ("ok", "invalid"), result.text
        return upstream.requests.pop() if upstream.requests else None

    return call


def followed(spec, node):
    while "$ref" in node:
        pointer, node = node["$ref"], spec
        for step in pointer.split("/")[1:]:
            node = node[step]
    return node


def candidates(spec, node, depth=0):
    """Values that may fit one of the document's own schemas."""
    node = followed(spec, node)
    if "const" in node or "enum" in node:
        yield from node.get("enum") or [node["const"]]
    elif branches := node.get("oneOf") or node.get("anyOf"):
        for branch in branches:
            shared = next(candidates(spec, {"properties": node.get("properties", {})}, depth))
            yield from (shared | v if isinstance(v, dict) else v for v in candidates(spec, branch, depth))
    elif node.get("type", "object") == "object":
        wanted = {k: v for k, v in node.get("properties", {}).items() if depth < 2 or k in node.get("required", ())}
        yield {name: example(spec, child, depth + 1) for name, child in wanted.items()}
    elif node["type"] == "array":
        yield [example(spec, node.get("items", TEXT), depth + 1)] * (1 if node.get("uniqueItems") else 2)
    else:
        kind = node["type"] if isinstance(node["type"], str) else node["type"][0]
        number = min(max(node.get("minimum", 1), 1), node.get("maximum", 2**60))
        yield {"string": "a/b &é=?", "boolean": True, "null": None, "number": number, "integer": int(number)}[kind]


def example(spec, node, depth=0):
    check = jsonschema.Draft202012Validator(node | {"components": spec["components"]})
    return next(value for value in candidates(spec, node, depth) if check.is_valid(value))


def plain(value):
    return value if isinstance(value, str) else json.dumps(value)


@needs_corpus
@pytest.mark.parametrize(
    ("file", "count", "uploads"), [("petstore.yaml", 18, 1), ("notion.json", 24, 0), ("qdrant.json", 67, 2)]
)
async def test_each_operation_of_a_real_document_arrives_as_it_specifies(imported, upstream, file, count, uploads):
    content = (CORPUS / "openapi" / file).read_bytes()
    spec = yaml.safe_load(content) if file.endswith("yaml") else json.loads(content)
    offered, box = offer(content, None, BASE), await imported(content)
    with_files = {
        n for n, each in offered.definitions.items() if each["http"].get("encoding") in ("multipart", "binary")
    }
    assert (len(offered.definitions), len(with_files), offered.skipped) == (count + uploads, uploads, {})
    for path, method, operation in [(p, m, o) for p, item in spec["paths"].items() for m, o in item.items()]:
        if (name := operation["operationId"]) in with_files:
            continue
        declared = [followed(spec, each) for each in operation.get("parameters", ())]
        declared = [each for each in declared if each["name"] != "api_key"]
        values = {each["name"]: example(spec, each["schema"]) for each in declared}
        arguments, sent = dict(values), None
        if "requestBody" in operation:
            sent = example(spec, operation["requestBody"]["content"]["application/json"]["schema"])
            arguments |= {"body": sent} if "body" in offered.definitions[name]["parameters"]["properties"] else sent
        result = await box.call(name, arguments)
        assert result.status == "ok", (name, result.text)
        seen = upstream.requests[-1]
        route, _, query = seen["target"].partition("?")
        assert seen["method"] == method.upper()
        assert [unquote(step) for step in route.split("/")] == [step.format(**values) for step in path.split("/")]
        assert parse_qsl(query) == [
            (each["name"], plain(item))
            for each in declared
            if each["in"] == "query"
            for item in (values[each["name"]] if each["schema"].get("type") == "array" else [values[each["name"]]])
        ]
        assert all(seen["headers"][each["name"]] == values[each["name"]] for each in declared if each["in"] == "header")
        assert json.loads(seen["body"] or "null") == sent, name
        assert (seen["headers"].get("Content-Type") == "application/json") == (sent is not None)
    assert len(upstream.requests) == count


COLOURS = ["", "blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150}]
STYLES = """
path matrix false ;color ;color=blue ;color=blue,black,brown ;color=R,100,G,200,B,150
path matrix true ;color ;color=blue ;color=blue;color=black;color=brown ;R=100;G=200;B=150
path label false . .blue .blue,black,brown .R,100,G,200,B,150
path label true . .blue .blue.black.brown .R=100.G=200.B=150
path simple false - blue blue,black,brown R,100,G,200,B,150
path simple true - blue blue,black,brown R=100,G=200,B=150
header simple false - blue blue,black,brown R,100,G,200,B,150
header simple true - blue blue,black,brown R=100,G=200,B=150
query form false color= color=blue color=blue,black,brown color=R,100,G,200,B,150
query form true color= color=blue color=blue&color=black&color=brown R=100&G=200&B=150
cookie form false color= color=blue color=blue,black,brown color=R,100,G,200,B,150
query spaceDelimited false - - color=blue%20black%20brown color=R%20100%20G%20200%20B%20150
query pipeDelimited false - - color=blue%7Cblack%7Cbrown color=R%7C100%7CG%7C200%7CB%7C150
query deepObject true - - - color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150
"""


@pytest.mark.parametrize("row", STYLES.strip().splitlines())
async def test_parameters_and_form_fields_follow_the_table_of_styles(send, row):
    where, style, explode, *cells = row.split()
    how = {"style": style, "explode": explode == "true"}
    paths = one("get", "/x{color}" if where == "path" else "/x", parameters=[parameter("color", where, {}, **how)])
    form = one(requestBody=body(record(color={}), FORM, encoding={"color": how}))
    for value, cell in zip(COLOURS, cells, strict=True):
        if cell != "-":
            seen = await send(paths, {"color": value})
            headers = seen["headers"]
            assert headers.get("color", headers.get("Cookie", seen["target"][2:].removeprefix("?"))) == cell
            assert where != "query" or (await send(form, {"color": value}))["body"] == cell


async def test_a_body_has_its_media_type_and_is_sent_only_when_there_is_one(send):
    patch = one("patch", requestBody=body(record(a=TEXT, gone={"default": True}), "application/merge-patch+json"))
    seen = await send(patch, {"a": "b"})
    assert (seen["body"], seen["headers"]["Content-Type"]) == ('{"a":"b"}', "application/merge-patch+json")
    optional = one(requestBody=body(record(["a"], a=TEXT), required=False))
    assert (await send(optional, {}))["body"] == (await send(one(), {}))["body"] == ""
    assert await send(optional, {"body": {}}) is None
    assert (await send(one("delete", requestBody=body(record(a=TEXT))), {"body": {"a": "b"}}))["body"] == '{"a":"b"}'
    form = one(requestBody=body(record(a={}, b={}, c={}), FORM, encoding={"c": {"contentType": "application/json"}}))
    seen = await send(form, {"a": [1, 2], "b": {"k": 1}, "c": [1]})
    assert parse_qsl(seen["body"]) == [("a", "1"), ("a", "2"), ("b", '{"k":1}'), ("c", "[1]")]


async def test_one_name_in_several_places_gives_several_arguments(send):
    own = [parameter("id", schema={"type": "integer"}), parameter("id", "header"), parameter("page[size]")]
    paths = one(path="/x/{id}", parameters=own, requestBody=body(record(id=TEXT)))
    paths["/x/{id}"]["parameters"] = [parameter("id", "path"), parameter("id", schema={"type": "boolean"})]
    seen = await send(paths, {"id": "p", "query_id": 7, "header_id": "h", "page_size": "2", "body": {"id": "b"}})
    assert (seen["target"], seen["headers"]["id"], seen["body"]) == ("/x/p?id=7&page%5Bsize%5D=2", "h", '{"id":"b"}')


@pytest.mark.parametrize(
    "arguments", [{"admin": 1}, {"closed": {"admin": 1}}, {"free": {"role": "admin"}}, {"words": ["a b"]}]
)
async def test_nothing_undeclared_reaches_the_request(send, arguments):
    declared = [parameter("role"), parameter("closed", schema=record(a=TEXT)), parameter("free", schema={})]
    declared.append(parameter("words", schema={}, style="spaceDelimited"))
    paths = one(parameters=declared, requestBody=body(record(b=TEXT)))
    assert await send(paths, arguments) is None
    assert (await send(paths, {"closed": {"a": "1"}, "free": {"c": 2}}))["target"] == "/x?a=1&c=2"


@pytest.mark.parametrize("name", ["Authorization", "HOST", "content_length", "Transfer-Encoding", "X-Forwarded-For"])
def test_no_argument_can_be_a_reserved_header(name):
    content = document(one(parameters=[parameter(name, "header", required=True)]))
    assert offer(content, None, BASE).definitions["t"]["parameters"]["properties"] == {}
    with pytest.raises(SpecError, match="cannot be the header"):
        Http.read({"url": BASE, "place": [{"argument": "a", "in": "header", "name": name}]})


SCHEMAS = {
    "Text": TEXT,
    "Id": TEXT | {"readOnly": True},
    "Tree": record(["id"], id=ref("Id"), children={"type": "array", "items": ref("Tree")}),
    "Unused": {"$ref": "other.yaml"},
}


@pytest.mark.parametrize(
    ("version", "schema", "good", "bad"),
    [
        ("3.0.3", {"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ("3.0.3", {"allOf": [ref("Text")], "nullable": True}, None, 1),
        ("3.0.3", {"anyOf": [TEXT, {"nullable": True}]}, None, 1),
        ("3.0.3", {"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}, 2, 1),
        ("3.0.3", ref("Text") | {"maxLength": 1}, "long", 1),
        ("3.1.0", ref("Text") | {"maxLength": 1}, "a", "long"),
        ("3.1.0", ref("Tree"), {"children": [{"children": []}]}, {"children": [{"children": 1}]}),
        ("3.1.0", {"allOf": [ref("Tree"), {"required": ["id", "children"]}]}, {"children": []}, {}),
        ("3.1.0", record(nullable=TEXT, default=TEXT), {"default": "a"}, {"nullable": 1}),
        ("3.1.0", TEXT | {"pattern": "^(?!a)"}, "a", 1),
    ],
)
def test_schemas_are_translated(version, schema, good, bad):
    content = document(one(requestBody=body(record(v=schema))), version, SCHEMAS)
    parameters = offer(content, None, BASE).definitions["t"]["parameters"]
    jsonschema.Draft202012Validator.check_schema(parameters)
    assert [jsonschema.Draft202012Validator(parameters).is_valid({"v": v}) for v in (good, bad)] == [True, False]
    assert set(parameters.get("$defs", ())) == set(re.findall(r"schemas/(\w+)", json.dumps(schema)))


PETS = """\
openapi: 3.0.3
servers: [{url: "../{version}", variables: {version: {default: v1}}}]
x-shared: &shared {in: query, name: replaced}
paths:
  /pets/{id}:
    get:
      operationId: getPet
      parameters:
        - {name: on, <<: *shared, schema: {type: string, enum: [2024-01-01, no, 12:30]}}
      responses: {200: {description: A pet.}}
    delete: {operationId: deletePet}
    post:
      requestBody: {content: {application/x-www-form-urlencoded: {encoding: {body: {style: deepObject}}}}}
    put:
      requestBody: {content: {application/xml: {schema: {type: object}}}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_documents_are_read_as_people_save_them(encoding):
    pet = offer(PETS.replace("\n", "\r\n").encode(encoding), f"{BASE}/a/docs/api.yaml", None).definitions["getPet"]
    assert pet["parameters"]["properties"]["on"]["enum"] == ["2024-01-01", "no", "12:30"]
    assert pet["http"]["url"] == BASE + "/a/v1/pets/{id}"
    assert list(offer(document(one()).decode().encode(encoding), None, BASE).definitions) == ["t"]


def test_the_nearest_server_counts_unless_a_base_url_is_given():
    paths = {"/a": {"get": {}, "put": {"servers": [{"url": "http://own.test"}]}, "servers": [{"url": "/path/"}]}}
    content = document(paths | {"/b": {"get": {}}}, servers=[{"url": "wss://no.test"}, {"url": "http://root.test"}])
    urls = [[each["http"]["url"] for each in offer(content, BASE, base).definitions.values()] for base in (None, BASE)]
    assert urls[0] == [f"{BASE}/path/a", "http://own.test/a", "http://root.test/b"]
    assert urls[1] == [f"{BASE}/a", f"{BASE}/a", f"{BASE}/b"]


def test_names_are_distinct_and_do_not_depend_on_order():
    ids = {"/a": "same", "/b": "same", "/c": "List all (v2)", "/d/{e}": None, "/d/e": None, "/f": "x" * 300}
    paths = [(path, {"get": {"operationId": name}}) for path, name in ids.items()]
    forwards, backwards = (offer(document(dict(each)), None, BASE).definitions for each in (paths, paths[::-1]))
    assert forwards == backwards and len(forwards) == 6 and {"get_a", "get_b", "List_all_v2"} < forwards.keys()


BOMB = "openapi: 3.1.0\na0: &a0 [private]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('swagger: "1.2"', "version is not"),
        ("<html>private</html>", "not OpenAPI"),
        ("", "not OpenAPI"),
        ('{"private": [', "not valid JSON or YAML"),
        ("a: &private [*private]", "not valid JSON or YAML"),
        ("openapi: private", "version is not"),
        ("openapi: 3.1.0", "no `paths`"),
        (PETS, "set baseUrl"),
        (BOMB, "aliases expand"),
        ("[" * 500, "nesting"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unusable_document_is_refused_without_being_quoted(content, cause):
    with pytest.raises(InvalidDocument, match=cause) as error:
        offer(content.encode(), None, None)
    assert "private" not in str(error.value)


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        (one(requestBody=body({"$ref": "other.yaml#/Pet"})), "never fetched"),
        (one(requestBody=body(ref("Missing"))), "not a JSON pointer to anything"),
        (one(requestBody={"$ref": "#/paths/~1x/post/requestBody"}), "circle"),
        (one(requestBody=body({}, "multipart/related")), "not supported"),
        (one(requestBody=body({"description": "x" * 300_000})), "200 KiB"),
        (one(parameters=[parameter("a", style="matrix")]), "style"),
        (one(parameters=[parameter("a\r\nb", "header")]), "cannot be the header"),
        (one(path=".other.test/x"), "must start with"),
        (one(path="/%2e%2e/x"), "must start with"),
        (one("trace"), "TRACE"),
    ],
)
def test_an_unsupported_operation_is_skipped_alone(paths, reason):
    offered = offer(document(paths | {"/ok": {"get": {}}}), None, BASE)
    assert list(offered.definitions) == ["get_ok"] and reason in offered.skipped["t"]


def test_references_that_double_at_each_level_are_not_expanded():
    schemas = {f"S{n}": record(a=ref(f"S{n + 1}"), b=ref(f"S{n + 1}")) for n in range(1500)} | {"S1500": TEXT}
    offered = offer(document(one(requestBody=body(ref("S0"))), schemas=schemas), None, BASE)
    assert len(offered.definitions["t"]["parameters"]["$defs"]) == 1500


def slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from slots(child)


@given(st.data(), st.sampled_from([None, True, 1.5, "", "x", [], [[]], [None], {}, {"$ref": 1}, {"a": []}]))
def test_a_wrong_value_anywhere_in_an_operation_spoils_only_that_one(data, wrong):
    schema = record(["a"], a={"allOf": [ref("Tree")], "nullable": True}, b={"enum": [1], "nullable": True})
    operation = one(
        parameters=[parameter("q", schema=TEXT | {"pattern": "a", "default": "a"}, style="form")],
        requestBody=body(schema, FORM, encoding={"a": {"contentType": "application/json"}}),
        servers=[{"url": "http://{h}", "variables": {"h": {"default": "api.test"}}}],
    )
    paths = copy.deepcopy(operation)
    node, key = data.draw(st.sampled_from(list(slots(paths["/x"]))))
    node[key] = wrong
    offered = offer(document(paths | {"/ok": {"get": {}}}, schemas=SCHEMAS), BASE, None)
    assert "get_ok" in offered.definitions and len(offered.definitions) + len(offered.skipped) == 2


@pytest.mark.parametrize("source", ["url", "configMapKeyRef"])
async def test_a_tool_server_serves_a_document(space, box, upstream, upstreams, source):
    async def pets(request):
        return web.Response(text=PETS)

    (host := await upstreams()).answer = pets
    server = yaml.safe_load(samples("docs/how-to/openapi.md", "yaml")[0])
    server["spec"]["openapi"] = {"url": host.url, "baseUrl": f"{upstream.url}/v1"}
    if source == "configMapKeyRef":
        await space.apply(CONFIG_MAP.new({"name": "pets"}, data={"api": PETS}))
        server["spec"]["openapi"] = {source: {"name": "pets", "key": "api"}, "baseUrl": f"{upstream.url}/v1"}
    await space.apply(server)
    await space.reason("pets", "Discovered", SERVER)
    assert (await answers(box, "pets_getPet", "ok", {"id": "7", "on": "no"})).value["target"] == "/v1/pets/7?on=no"
    posted = await answers(box, "pets_post_pets_id", "ok", {"id": "7", "body": {"body": {"a": [1]}}})
    assert posted.value["body"] == "body%5Ba%5D%5B0%5D=1" and "pets_deletePet" not in names(box)
    assert [each["name"] for each in (await space.cluster.get(SERVER, "pets"))["status"]["skipped"]] == ["put_pets_id"]
    stored = {each["spec"]["name"]: each["spec"]["http"] for each in await space.all(TOOL)}
    offered = offer(PETS.encode(), None, f"{upstream.url}/v1").definitions
    assert stored == {f"pets_{name}": offered[name]["http"] for name in ("getPet", "post_pets_id")}


RENAMED = document(
    one(
        path="/x/{id}",
        parameters=[
            *(parameter(name, description="The price.") for name in ("price>=", "price<=")),
            *(parameter(name) for name in ("id", "body", "plain")),
        ],
        requestBody=body(TEXT),
    )
)


@pytest.mark.parametrize("options", [{"format": format} for format in FORMATS] + [{"strict": True}], ids=str)
async def test_a_renamed_argument_is_listed_with_the_name_that_it_stands_for(imported, upstream, options):
    box = await imported(RENAMED)
    listed = opened(box.tools(**options)[0])[1]["properties"]
    assert {name: schema["description"] for name, schema in listed.items() if "description" in schema} == {
        "price": 'Sent as the query parameter "price>=". The price.',
        "query_price": 'Sent as the query parameter "price<=". The price.',
        "query_id": 'Sent as the query parameter "id".',
        "request_body": "Sent as the request's body.",
    }
    await box.call("t", {"id": "7", "price": "1", "query_price": "9", "request_body": ""})
    assert unquote(upstream.requests[0]["target"]) == "/x/7?price>==1&price<==9"


async def test_a_digest_that_was_accepted_for_renamed_arguments_stays_valid(space, box):
    source = {"configMapKeyRef": {"name": "shop", "key": "api"}, "baseUrl": BASE}
    server = SERVER.new(
        {"name": "shop"}, spec={"openapi": source, "accepted": {"t": "c1ba153d4fe627d81dfc65274bf174e8"}}
    )
    await space.apply(CONFIG_MAP.new({"name": "shop"}, data={"api": RENAMED.decode()}), server)
    [entry] = await until(lambda: box.tools(format="mcp"))
    assert "price<=" in entry["inputSchema"]["properties"]["query_price"]["description"]
