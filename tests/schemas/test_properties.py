import json

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.core.result import Halt
from toolcrib.schemas.arguments import Schema

names = st.sampled_from("ab")
values = st.recursive(
    st.sampled_from([None, True, 0, 1, 7, 1.5, "", "x", "1", "7", "true", "null"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner) | inner.map(json.dumps),
    max_leaves=4,
)
leaves = st.sampled_from(
    [{"type": name} for name in ("integer", "number", "string", "boolean", "null", "array", "object")]
    + [{}, {"enum": [1, "x"]}, {"maximum": 1}, {"maxProperties": 1}, {"required": ["a"]}]
)


def schemas(defaults):
    def grown(inner):
        if defaults:
            inner |= st.builds(lambda schema, default: schema | {"default": default}, inner, values)
        return st.one_of(
            st.fixed_dictionaries(
                {"properties": st.dictionaries(names, inner, min_size=1)},
                optional={"required": st.lists(names, unique=True), "additionalProperties": st.just(False) | inner},
            ),
            st.fixed_dictionaries({"type": st.just("array"), "items": inner}),
            st.fixed_dictionaries({"if": inner, "then": inner}),
            st.dictionaries(st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=2)),
        )

    return st.recursive(leaves, grown, max_leaves=6).map(lambda schema: {"properties": {"a": schema}})


def assert_only_undeclared_names(halt):
    assert all("not allowed" in line or "several are wrong" in line for line in halt.cause.splitlines())


@given(schemas(defaults=False), values)
def test_a_valid_value_is_never_changed(schema, value):
    valid = jsonschema.Draft202012Validator(schema).is_valid({"a": value})
    assert (Schema(schema).faults({"a": value}) is None) == valid
    if valid:
        try:
            assert json.dumps(Schema(schema).accept({"a": value})) == json.dumps({"a": value})
        except Halt as halt:
            assert_only_undeclared_names(halt)


@settings(max_examples=400)
@given(schemas(defaults=True), values)
def test_what_is_accepted_is_valid_and_is_accepted_again_unchanged(schema, value):
    reference = jsonschema.Draft202012Validator(schema)
    try:
        accepted = Schema(schema).accept({"a": value})
    except Halt as halt:
        if reference.is_valid({"a": value}):
            assert_only_undeclared_names(halt)
        assert "expected" in halt.result.text or "allowed" in halt.result.text
    else:
        assert reference.is_valid(accepted)
        assert json.dumps(Schema(schema).accept(accepted)) == json.dumps(accepted)
