import json

import pytest

from tests.harness import samples
from toolcrib.core.result import Halt
from toolcrib.schemas.arguments import Schema

INTEGER, NUMBER, STRING, BOOLEAN, OBJECT, NULL = (
    {"type": name} for name in ("integer", "number", "string", "boolean", "object", "null")
)
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INVALID = object()


def of(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(schema):
    return schema | {"additionalProperties": False}


def refusal(schema, sent, sensitive=()):
    with pytest.raises(Halt) as caught:
        Schema(schema).accept(sent, sensitive)
    assert caught.value.result.status == "invalid"
    return caught.value.result.text


def gives(schema, sent, right):
    if right is INVALID:
        return bool(refusal(schema, sent))
    return json.dumps(Schema(schema).accept(sent), sort_keys=True) == json.dumps(right, sort_keys=True)


@pytest.mark.parametrize(
    ("schema", "sent", "right"),
    [
        (INTEGER | {"maximum": 200}, "50", 50),
        (INTEGER | {"maximum": 200}, 99999, INVALID),
        (INTEGER | {"maximum": 200}, "99999", INVALID),
        (OBJECT, '{"age": 30}', {"age": 30}),
        (of(age=INTEGER), '{"age": "30"}', {"age": 30}),
        (of(age=INTEGER), '{"age": "old"}', INVALID),
        (STRING, '{"age": 30}', '{"age": 30}'),
        (INTEGER, "7234567890123456789", 7234567890123456789),
        (INTEGER, "9007199254740993.0", 9007199254740993),
        ({"type": ["string", "null"]}, None, None),
        (STRING | {"pattern": "^.+=.+$"}, "", INVALID),
        (INTEGER, 100.0, 100.0),
        *((INTEGER, text, INVALID) for text in ("007", "", "1.5", "1_000", "٣", "true", "null", "+1", True)),
        *((NUMBER, text, INVALID) for text in ("NaN", "1e999", "1e-999", "0.12345678901234567891", "0e" + "9" * 30)),
        (NUMBER, "1.10", 1.1),
        (STRING, 1.10, INVALID),
        (STRING, 12345, "12345"),
        (STRING, True, INVALID),
        (STRING, {"a": 1}, INVALID),
        ({"enum": ["true", "false"]}, True, "true"),
        ({"enum": [1, 2]}, "2", 2),
        ({"const": {"a": 1}}, '{"a": 1}', {"a": 1}),
        (BOOLEAN, "False", False),
        (BOOLEAN, 1, INVALID),
        (BOOLEAN, "yes", INVALID),
        (OBJECT, '{"a": 1, "a": 2}', INVALID),
        ({"type": "array"}, "a,b", INVALID),
        ({"anyOf": [INTEGER, STRING]}, "5", "5"),
        ({"anyOf": [INTEGER | {"maximum": 200}, STRING]}, 99999, INVALID),
        ({"oneOf": [INTEGER, BOOLEAN]}, "5", 5),
        ({"oneOf": [INTEGER, NUMBER]}, "5", INVALID),
        ({"anyOf": [of(a=INTEGER, b=STRING), of(a=STRING, b=INTEGER)]}, {"a": "1", "b": "2"}, INVALID),
        ({"allOf": [of(a=INTEGER), of(b=BOOLEAN)]}, {"a": "1", "b": "true"}, {"a": 1, "b": True}),
        ({"prefixItems": [INTEGER, STRING], "items": BOOLEAN}, ["1", "2", "true"], [1, "2", True]),
        ({"items": INTEGER}, [1, None], INVALID),
        (
            {"patternProperties": {"^n": INTEGER}, "additionalProperties": BOOLEAN},
            {"n": "1", "b": "true"},
            {"n": 1, "b": True},
        ),
        ({"additionalProperties": STRING}, {"label": None}, INVALID),
        ({"anyOf": [of(a=STRING), NULL]}, {"a": None}, {}),
        ({"anyOf": [closed(of("a", a=STRING)), closed(of("b", b=STRING))]}, {"a": None, "b": "x"}, {"b": "x"}),
        ({"anyOf": [of(a=STRING), of(b=STRING)]}, {"a": None, "b": None}, {}),
        (of("a", a=STRING), {"a": None}, INVALID),
        (of(k=INTEGER) | {"if": of(k={"const": 1}), "then": of(n=INTEGER)}, {"k": "1", "n": "2"}, {"k": 1, "n": 2}),
        (of(k=INTEGER) | {"if": of(k={"const": 1}), "then": of(n=INTEGER)}, {"k": "0", "n": "2"}, {"k": 0, "n": "2"}),
    ],
)
def test_a_value_is_converted_only_when_one_reading_fits_and_nothing_is_lost(schema, sent, right):
    assert gives(of(x=schema), {"x": sent}, right if right is INVALID else {"x": right})


@pytest.mark.parametrize(
    ("schema", "sent", "right"),
    [
        (of(), "", {}),
        (of(), "[]", INVALID),
        (of(), "{", INVALID),
        (of(a=INTEGER), json.dumps('{"a": "1"}'), {"a": 1}),
        (of(), '{"a": {"b": 1, "b": 2}}', INVALID),
        (of(), '{"a": "x:\\u003a"}', {"a": "x::"}),
        (of(cursor=STRING), {"cursor": None}, {}),
        (of(unit=STRING | {"default": None}), {}, {}),
        (of(size=INTEGER | {"default": 20}), {"size": None}, {"size": 20}),
        (of("size", size=INTEGER | {"default": 20}), {}, {"size": 20}),
        (of(a={"default": 1}, b={"default": 2}, c={}) | {"not": {"required": ["a", "c"]}}, {"c": 0}, {"b": 2, "c": 0}),
        (of(a=of(b={"default": 1})), {}, {}),
        (of(a=of(b={"default": 1}) | {"default": {}}), {}, {"a": {"b": 1}}),
        (of(a={"items": of(b={"default": 1})}), {"a": [{}, {"b": 2}]}, {"a": [{"b": 1}, {"b": 2}]}),
        (of(next={"$ref": "#", "default": {}}, n={"default": 1}), {}, {"n": 1}),
        ({"anyOf": [of(a={"default": 1}), of(a={"default": 2})]}, {}, {}),
        ({"anyOf": [of("k", a={"default": 1}), of(a={"default": 2})]}, {}, {"a": 2}),
        (of(a={"default": 1}) | {"if": of("a"), "then": of(b={"default": 2})}, {}, {"a": 1, "b": 2}),
        (of(n=INTEGER, next={"$ref": "#"}), {"next": '{"next": {"n": "1"}}'}, {"next": {"next": {"n": 1}}}),
        (DRAFT7 | of(a={"items": [INTEGER], "additionalItems": BOOLEAN}), {"a": ["1", "true"]}, {"a": [1, True]}),
        (DRAFT7 | of(a={"$ref": "#n", "type": "null"}, b={"$id": "#n"} | INTEGER), {"a": "1"}, {"a": 1}),
        (of(a={"$ref": "inner"}, b={"$id": "inner"} | of(n=INTEGER)), {"a": {"n": "1"}}, {"a": {"n": 1}}),
        (of(**{"a/b é%25~": INTEGER}), {"a/b é%25~": "1"}, {"a/b é%25~": 1}),
    ],
)
def test_whole_arguments_are_read_and_given_their_defaults(schema, sent, right):
    assert gives(schema, sent, right)


def test_defaults_are_copied():
    schema = Schema(of(tags={"default": []}))
    schema.accept({})["tags"].append("mine")
    assert schema.accept({}) == {"tags": []}


def test_defaults_cannot_swell_the_arguments_without_bound():
    assert "16 MiB" in refusal(of(a={"items": of(b={"default": "x" * 100_000})}), {"a": [{}] * 200})


@pytest.mark.parametrize("inner", [{"type": "array"}, {"type": "array", "items": {"$ref": "#/properties/a"}}])
def test_the_nesting_limit_holds_after_strings_are_parsed(inner):
    assert Schema(of(a=inner)).accept({"a": "[" * 63 + "]" * 63})
    for depth in (64, 65, 5000):
        assert "limit of 64" in refusal(of(a=inner), {"a": "[" * depth + "]" * depth})


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_sixty_nested_unions_are_repaired_and_explained(union):
    branches = [of("op", "a", a={"$ref": "#"}, op={"const": op}, n={"default": 1}) for op in "xy"]
    schema = {union: [*branches, INTEGER]}

    def nested(leaf, **more):
        for _ in range(60):
            leaf = {"a": leaf, "op": "y", **more}
        return leaf

    assert gives(schema, nested("1"), nested(1, n=1))
    assert "a." * 59 + 'a: got "z"' in refusal(schema, nested("z"))


def test_the_text_names_every_wrong_field_and_none_that_can_be_repaired():
    rows = {"type": "array", "items": of(unit={"enum": ["c", "f"]}), "maxItems": 1}
    schema = closed(of("sql", sql=STRING, size=INTEGER | {"maximum": 200}, page=INTEGER, rows=rows, filter=OBJECT))
    sent = {"size": 99999, "page": "2", "rows": '[{}, {"unit": "k"}]', "filter": "{", "sort": 1}
    assert refusal(schema, sent).splitlines()[1:-1] == [
        "- sql: missing; expected string",
        "- size: got 99999; expected integer, at most 200",
        '- rows: got [{},{"unit":"k"}]; expected array, at most 1 items',
        '- rows[1].unit: got "k"; expected one of "c", "f"',
        '- filter: got "{"; it cannot be read as JSON: EOF while parsing an object at line 1 column 1; expected object',
        '- sort: not allowed; the known names are "sql", "size", "page", "rows", "filter"',
    ]


def test_a_tag_picks_the_branch_that_is_explained():
    schema = {"oneOf": [of("r", kind={"const": "circle"}), of("w", "h", kind={"const": "box"})]}
    text = refusal(schema, {"kind": "box"})
    assert "w: missing" in text and "h: missing" in text and "r: missing" not in text
    text = refusal(schema, {"kind": "star"})
    assert 'kind: got "star"; expected "circle"; or "box"' in text and "missing" not in text


def test_a_wrong_tag_behind_a_reference_does_not_blame_the_fields_of_another_branch():
    branches = [closed(of(kind={"$ref": f"#/$defs/{name}"}, **{name: INTEGER})) for name in "ab"]
    schema = {"oneOf": branches, "$defs": {name: {"const": name} for name in "ab"}}
    text = refusal(schema, {"kind": "c", "b": 1})
    assert 'expected "a"; or "b"' in text and "not allowed" not in text


def test_the_text_is_bounded_and_counts_the_rest():
    text = refusal(of(a={"items": INTEGER}), {"a": ["x" * 1000] * 500})
    assert len(text) < 4300
    assert f"and {500 - text.count('expected')} more" in text


@pytest.mark.parametrize("secret", ["hunter2", {"hunter2": "hunter2"}, '{"hunter2": 1}', '{"hunter2', ["hunter2"]])
@pytest.mark.parametrize(
    "inner", [INTEGER, closed(of()), {"additionalProperties": NULL, "items": NULL, "maxLength": 1}]
)
def test_nothing_of_a_sensitive_argument_is_in_the_text(secret, inner):
    for schema in (of(key=inner), {"anyOf": [of("a", key=inner), of("b", key=inner)]}, {"not": {}}):
        assert "hunter2" not in refusal(schema, {"key": secret}, ["key"])
        assert "hunter2" not in refusal(schema, json.dumps({"key": secret})[:-1], ["key"])


def test_a_result_is_never_repaired_or_quoted():
    schema = Schema(of("total", total={"default": 0}, rows={"items": INTEGER}))
    assert schema.faults({"total": 1}) is None
    assert schema.faults({"rows": ["42"]}) == "total: missing; expected a value\nrows[0]: got string; expected integer"
    assert schema.faults("42") == 'the result: got string; expected object with "total"'


def test_the_example_in_the_manual_is_true():
    schema, repairable, repaired, wrong = map(json.loads, samples("docs/reference/arguments.md", "json"))
    assert gives(schema, repairable, repaired)
    assert [refusal(schema, wrong) + "\n"] == samples("docs/reference/arguments.md", "text")
