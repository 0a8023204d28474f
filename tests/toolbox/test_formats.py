import ast
import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import CORPUS, corpus_tools, names, needs_corpus, publish, samples, tool
from toolcrib import Caller, ToolcribError
from toolcrib.core.names import MCP, alias, exported, is_alias
from toolcrib.schemas.check import validator
from toolcrib.schemas.plain import flat, tidy
from toolcrib.schemas.strict import strict
from toolcrib.schemas.walk import locate, subschemas
from toolcrib.state.compile import compile_tool
from toolcrib.toolbox.lists.providers import FORMATS

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ACCEPTED = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def opened(entry):
    inner = entry.get("function") or entry.get("toolSpec") or entry
    schema = next(inner[k] for k in ("parameters", "input_schema", "parametersJsonSchema", "inputSchema") if k in inner)
    return inner, json.loads(json.dumps(schema.get("json", schema)))


def acceptable(entry, format):
    """Holds an entry to its provider's rules, and returns its name and schema."""
    inner, schema = opened(entry)
    assert re.fullmatch(r"[A-Za-z0-9_.-]{1,128}" if format == "mcp" else ACCEPTED, inner["name"])
    assert inner["description"].strip() and schema["type"] == "object"
    assert ("strict" in inner) == format.startswith("openai")
    assert format == "mcp" or not schema.keys() & {"anyOf", "oneOf", "allOf", "$ref", "not", "enum"}
    validator(schema)
    if format in ("anthropic", "bedrock"):
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema["properties"])
    for _, part in subschemas(schema):
        assert part.get("type") != "array" or "items" in part
        if inner.get("strict"):
            assert not part.keys() & {"allOf", "oneOf", "not", "if", "dependentRequired", "default"}
            assert part.keys() & {"type", "anyOf"} or part.keys() == {"$ref"}
            if part.get("type") == "object":
                assert part["additionalProperties"] is False and part["required"] == list(part["properties"])
    return inner["name"], schema


async def test_each_format_has_its_providers_shape(offline):
    schema = record("a", a=TEXT)
    box = await offline(tool("t", parameters=schema, returns=record(n=NUMBER)))
    about = {"name": "t", "description": "A tool."}
    function = about | {"parameters": schema, "strict": False}
    assert {format: box.tools(format=format) for format in FORMATS} == {
        "openai": [{"type": "function", "function": function}],
        "openai-responses": [{"type": "function", **function}],
        "anthropic": [about | {"input_schema": schema}],
        "gemini": [about | {"parametersJsonSchema": schema}],
        "bedrock": [{"toolSpec": about | {"inputSchema": {"json": schema}}}],
        "mcp": [about | {"inputSchema": schema, "outputSchema": record(n=NUMBER)}],
    }


@pytest.mark.parametrize(
    ("returns", "listed"),
    [
        ({"type": "array"}, False),
        ({"type": ["object", "null"]}, False),
        ({"$ref": "#/$defs/a", "$defs": {"a": record()}}, True),
    ],
)
async def test_only_an_object_is_an_output_schema(offline, returns, listed):
    box = await offline(tool("t", returns=returns))
    assert ("outputSchema" in box.tools(format="mcp")[0]) == listed


@pytest.mark.parametrize("format", FORMATS)
async def test_refused_names_get_distinct_aliases_that_map_back(offline, format):
    real = ["mail.send", "mail_send", "mail/send", "x" * 70, "x" * 71, "y" * 200, "3d", alias("mail.send")]
    box = await offline(
        *(
            tool(f"t{index}", name=name, parameters=record(me=TEXT | {"default": name}))
            for index, name in enumerate(real)
        )
    )
    listed = [acceptable(entry, format)[0] for entry in box.tools(format=format)]
    assert [(await box.call(name)).value["me"] for name in listed] == sorted(real)
    assert set(listed) & {"mail.send", "mail_send"} == (
        {"mail.send", "mail_send"} if format == "mcp" else {"mail_send"}
    )


def test_an_alias_never_changes():
    assert alias("mail.send") == "mail_send_w4usplwgrpan7bid"


async def test_the_alias_of_an_absent_tool_does_not_reach_a_tool_of_that_name(offline):
    box = await offline(tool("other", name=alias("mail.send")), tool("alike", name="mail_send_" + "a" * 16))
    assert (await box.call(alias("mail.send"))).reason == "unknown_tool" and not box.ran
    assert (await box.call("mail_send_" + "a" * 16)).status == "ok"
    publish(box, tool("mail", name="mail.send", enabled=False))
    assert (await box.call(alias("mail.send"))).reason == "disabled"


@given(st.from_regex(r"[A-Za-z0-9_./:-]{1,253}", fullmatch=True))
def test_any_name_exports_acceptably(name):
    assert re.fullmatch(ACCEPTED, exported(name)) and MCP.fullmatch(exported(name, MCP))
    assert is_alias(alias(name)) and exported(alias(name)) != alias(name)


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "mcp"])
async def test_a_union_at_the_root_is_a_plain_object_and_calls_are_held_to_the_original(offline, format):
    by_name = record("kind", "name", kind={"const": "b"}, name={"$ref": "#/anyOf/0/properties/id"})
    box = await offline(tool("t", parameters={"anyOf": [record("kind", "id", kind={"const": "a"}, id=TEXT), by_name]}))
    _, schema = acceptable(box.tools(format=format)[0], format)
    assert schema["properties"].keys() == {"kind", "id", "name"} and schema["required"] == ["kind"]
    assert '["id"] or ["name"]' in schema["description"]
    jsonschema.validate({"kind": "b", "name": "n"}, schema)
    assert (await box.call("t", {"kind": "a", "name": "n"})).status == "invalid"


@pytest.mark.parametrize("format", FORMATS)
async def test_an_array_gets_items_and_an_odd_argument_keeps_its_name(offline, format):
    parameters = record("$top", **{"$top": NUMBER, "ids[]": TEXT}, tags={"type": "array"})
    box = await offline(tool("t", description=" ", parameters=parameters | {"additionalProperties": False}))
    _, schema = acceptable(box.tools(format=format)[0], format)
    assert schema["properties"]["tags"] == {"type": "array", "items": {}}
    assert validator(schema).is_valid({"$top": 1, "ids[]": "a"}) and not validator(schema).is_valid({"$top": "a"})


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": "object"},
        record(a={"type": "object"}),
        record(a=record(b=TEXT) | {"additionalProperties": TEXT}),
        record(a={}),
        record(a={"type": "array"}),
        record("undeclared", a=TEXT),
        record(a=TEXT | {"not": {"const": ""}}),
        record(assignee={"type": ["string", "null"]}),
        record(a={"enum": [f"v{index}" for index in range(1001)]}),
        {"anyOf": [record("a", a=TEXT), record("b", b=TEXT)]},
    ],
)
async def test_what_strict_mode_cannot_say_is_exported_as_not_strict(offline, parameters):
    box = await offline(tool("a", parameters=parameters), tool("b", parameters=record(a=TEXT)))
    listed = box.tools(strict=True)
    assert [entry["function"]["strict"] for entry in listed] == [False, True]
    assert listed[0] == box.tools()[0]


async def test_the_nulls_of_a_strict_call_are_dropped(offline):
    node = record("id", id=NUMBER, next={"$ref": "#/definitions/node", "description": "The next."})
    parameters = record("head", head={"$ref": "#/definitions/node"}, size=NUMBER | {"default": 20}, by={"enum": ["a"]})
    box = await offline(tool("t", parameters=parameters | {"definitions": {"node": node}}))
    [entry] = box.tools(strict=True)
    sent = {"head": {"id": 1, "next": {"id": 2, "next": None}}, "size": None, "by": None}
    jsonschema.validate(sent, schema := acceptable(entry, "openai")[1])
    assert entry["function"]["strict"] and "default: 20" in schema["properties"]["size"]["description"]
    assert (await box.call("t", sent)).value == {"head": {"id": 1, "next": {"id": 2}}, "size": 20}


@pytest.mark.parametrize(("format", "most"), [("openai", 128), ("gemini", 512)])
async def test_too_many_tools_is_an_error_that_says_how_to_narrow(offline, format, most):
    box = await offline(tool("extra"))
    publish(box, *(tool(f"t{index}", group="g") for index in range(most)))
    with pytest.raises(ToolcribError, match=rf"{most + 1} tools.*takes {most}.*group=.*query="):
        box.tools(format=format)
    assert len(box.tools(format=format, group="g")) == most


def least(schema, root):
    """What a model in strict mode sends when it says as little as it can."""
    if "$ref" in schema:
        return least(locate(root, schema["$ref"])[1], root)
    if "anyOf" in schema:
        return None if {"type": "null"} in schema["anyOf"] else least(schema["anyOf"][0], root)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
    if kind == "object":
        return {name: least(below, root) for name, below in schema["properties"].items()}
    if kind == "array":
        return [least(schema["items"], root)] * schema.get("minItems", 1)
    return {"string": "abc", "boolean": True, "null": None}.get(kind, schema.get("minimum", 1))


@needs_corpus
async def test_every_ready_corpus_tool_exports_in_every_format_and_takes_a_strict_call(offline):
    box = await offline(tool("first"))
    ready = [resource for resource in corpus_tools() if compile_tool(resource).state]
    for index, resource in enumerate(ready):
        resource["spec"]["group"] = f"g{index // 128}"
    publish(box, *ready)
    called = 0
    for format, is_strict in [*((format, False) for format in FORMATS), ("openai", True), ("openai-responses", True)]:
        entries = [e for group in range(4) for e in box.tools(format=format, group=f"g{group}", strict=is_strict)]
        listed = dict(acceptable(entry, format) for entry in entries)
        assert set(map(box.catalogue.resolve, listed)) == {resource["spec"]["name"] for resource in ready}
        for name in (entry["name"] for entry in entries if entry.get("strict")):
            if validator(schema := listed[name]).is_valid(sent := least(schema, schema)):
                result = await box.call(name, sent)
                assert result.status == "ok", result.text
                called += 1
    assert len(ready) > 300 and called > 200


@needs_corpus
def test_an_exported_schema_allows_every_value_that_the_original_does():
    checked = 0
    for file in sorted(CORPUS.glob("json-schema-test-suite/tests/*/*.json")):
        draft = {"$schema": "http://json-schema.org/draft-07/schema#"} if file.parent.name == "draft7" else {}
        for case in json.loads(file.read_text()):
            if not isinstance(case["schema"], dict) or "localhost:1234" in json.dumps(case["schema"]):
                continue
            nested = {"type": "object", "properties": {"v": {"$id": "https://example.test/v"} | case["schema"]}}
            for original, wrap in ((case["schema"], lambda data: data), (nested, lambda data: {"v": data})):
                if not (state := compile_tool(tool("t", parameters=json.dumps(draft | original))).state):
                    continue
                original = state.stable.definition.parameters
                strict(tidy(original))
                for value in (wrap(test["data"]) for test in case["tests"]):
                    if isinstance(value, dict) and validator(original).is_valid(value):
                        assert validator(tidy(original)).is_valid(value), (file.name, case["description"])
                        assert validator(flat(tidy(original))).is_valid(value), (file.name, case["description"])
                        checked += 1
    assert checked > 1000


async def test_the_sample_in_the_manual_runs(offline):
    box = await offline(tool("mail", name="mail.send", description="Send an email."), tool("other"))
    [sample], scope = samples("docs/reference/tool-lists.md", "python"), {"box": box, "Caller": Caller}
    await eval(compile(sample, "sample", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
    assert scope["result"].value == {"to": "ops@example.com"} and names(box) == ["mail.send", "other"]


async def test_an_output_schema_is_adapted_as_an_input_schema_is(offline):
    pair = {"type": "array", "items": [NUMBER, TEXT], "additionalItems": False}
    written = record(pair={"$ref": "#/definitions/pair", "type": "null"}, tags={"type": "array"}, any=True)
    written |= {"$schema": "http://json-schema.org/draft-07/schema#", "$id": "https://example.test/one"}
    written |= {"definitions": {"pair": pair, "unused": TEXT}}
    [entry] = (await offline(tool("t", parameters=written, returns=written))).tools(format="mcp")
    assert entry["outputSchema"] == entry["inputSchema"]
    client = jsonschema.Draft202012Validator(json.loads(json.dumps(entry["outputSchema"])))
    assert client.is_valid({"pair": [1, "a"]}) and not client.is_valid({"pair": [1, "a", 2]})


@pytest.mark.parametrize(
    ("draft", "part", "good", "bad"),
    [
        (7, {"type": "array", "prefixItems": [TEXT], "unevaluatedItems": False}, [1, 2], "a"),
        (7, {"contains": TEXT, "minContains": 2}, ["a"], [1]),
        (7, {"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, {"a": 1, "b": 2}, {"c": 1}),
        (7, {"not": {"dependencies": {"a": ["b"]}}}, {"a": 1}, {"a": 1, "b": 2}),
        (4, {"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}, 2, 1),
    ],
)
async def test_a_client_judges_a_result_of_an_older_draft_as_toolcrib_does(offline, draft, part, good, bad):
    returns = record("v", v=part) | {"$schema": f"http://json-schema.org/draft-0{draft}/schema#"}
    box = await offline(tool("t", returns=returns))
    listed = json.loads(json.dumps(box.tools(format="mcp")[0]["outputSchema"]))
    jsonschema.Draft202012Validator.check_schema(listed)
    for value, valid in ((good, True), (bad, False)):
        assert jsonschema.Draft202012Validator(listed).is_valid({"v": value}) == valid
        assert ((await box.call("t", {"v": value})).status == "ok") == valid
