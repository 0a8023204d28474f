import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import answers, inline, policy, tool, until
from tests.schemas.test_accept import BOOLEAN, DRAFT7, INTEGER, NULL, OBJECT, STRING, closed, of
from toolcrib import Caller
from toolcrib.core.result import Halt
from toolcrib.resources.kinds import APPROVAL
from toolcrib.schemas.arguments import Schema

FORCE = of(force=BOOLEAN)
OPEN = {"additionalProperties": True}
A, B = ({"kind": {"const": kind}} for kind in "ab")


def same(value):
    return value


def under(name):
    return lambda value: {name: value}


# Each schema describes, at the place where its function puts a value, an object that lists `force`.
PLACES = {
    "root": (FORCE, same),
    "nested": (of(a=of(b=FORCE)), lambda value: {"a": {"b": value}}),
    "items": (of(a={"items": FORCE}), lambda value: {"a": [{}, value]}),
    "tuple": (of(a={"prefixItems": [OBJECT, FORCE]}), lambda value: {"a": [{"any": 1}, value]}),
    "map": ({"additionalProperties": FORCE}, under("any")),
    "pattern": (of(a=STRING) | {"patternProperties": {"^x": FORCE}}, under("x1")),
    "unevaluated": (of(a=STRING) | {"unevaluatedProperties": FORCE}, under("any")),
    "ref": (of(a={"$ref": "#/$defs/f"}) | {"$defs": {"f": FORCE}}, under("a")),
    "recursive": (of(force=BOOLEAN, next={"$ref": "#"}), lambda value: {"next": {"next": value}}),
    "allOf": ({"allOf": [FORCE, of(b=INTEGER), OBJECT]}, lambda value: value | {"b": 1}),
    "nullable": (of(a={"anyOf": [FORCE, NULL]}), under("a")),
    "anyOf": ({"anyOf": [of(a=FORCE), of(b=STRING)]}, under("a")),
    "either": (FORCE | {"anyOf": [{"required": ["force"]}, {"required": ["b"]}]}, lambda value: value | {"b": 1}),
    "oneOf": ({"oneOf": [of(**A, force=BOOLEAN), of(**B) | OPEN]}, lambda value: value | {"kind": "a"}),
    "below oneOf": ({"oneOf": [of(**A, o=FORCE), of(**B, o=OBJECT)]}, lambda value: {"kind": "a", "o": value}),
    "other branch": ({"oneOf": [of(**A, o=FORCE), of(**B)]}, lambda value: {"kind": "b", "o": value}),
    "then": (of(kind=STRING) | {"if": of(**A), "then": FORCE, "else": OPEN}, lambda value: value | {"kind": "a"}),
    "else": ({"if": of(**A), "else": of(o=FORCE)}, lambda value: {"kind": "b", "o": value}),
    "dependent": (of(a=INTEGER) | {"dependentSchemas": {"a": FORCE}}, lambda value: value | {"a": 1}),
    "with defaults": (of(force=BOOLEAN, n={"default": 1}), same),
    "in a string": (of(a=FORCE), lambda value: {"a": json.dumps(value)}),
    "draft 7 ref": (DRAFT7 | of(a={"$ref": "#/definitions/f"} | OPEN) | {"definitions": {"f": FORCE}}, under("a")),
    "draft 7 tuple": (DRAFT7 | of(a={"items": [{}], "additionalItems": FORCE}), lambda value: {"a": [1, value]}),
    "draft 7 has no unevaluated": (DRAFT7 | FORCE | {"unevaluatedProperties": True}, same),
    "closed": (closed(FORCE), same),
    "closed late": ({"if": FORCE, "then": FORCE, "unevaluatedProperties": False}, same),
}


@pytest.fixture
async def audited(offline, caplog):
    """Makes one call, and gives its result and its audit record."""

    async def call(parameters, arguments, *policies, **spec):
        caplog.set_level(logging.INFO, "toolcrib.audit")
        box = await offline(tool("t", parameters=parameters, **spec), *policies)
        result = await box.call("t", arguments)
        [record] = await until(lambda: [each for each in caplog.records if each.name == "toolcrib.audit"])
        return result, record.getMessage()

    return call


@pytest.mark.parametrize("place", PLACES)
async def test_an_undeclared_name_is_refused_wherever_it_is_and_the_nearest_is_named(offline, place):
    schema, put = PLACES[place]
    box = await offline(tool("t", parameters=schema))
    for name in ("Force", "forse"):
        result = await box.call("t", put({name: "hunter2"}))
        assert result.status == "invalid" and not box.ran
        assert f'{name}: not allowed; did you mean "force"?' in result.text and "hunter2" not in result.text
    assert (await box.call("t", put({"force": True}))).status == "ok"


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (OBJECT, {"a": 1, "A": {"b": 2}}),
        (of(), {"a": 1}),
        (of(a=OBJECT), {"a": {"b": {"c": 1}}}),
        (OBJECT | {"required": ["a"]}, {"a": 1, "b": 2}),
        (FORCE | OPEN, {"b": {"Force": 1}}),
        (FORCE | {"additionalProperties": INTEGER}, {"b": 1}),
        (FORCE | {"unevaluatedProperties": INTEGER}, {"b": 1}),
        (FORCE | {"patternProperties": {"^x-": {}}}, {"x-b": 1}),
        (FORCE | {"dependentRequired": {"force": ["why"]}}, {"force": True, "why": 1}),
        ({"allOf": [FORCE, OPEN]}, {"b": 1}),
        ({"anyOf": [FORCE, OBJECT]}, {"b": 1}),
        ({"anyOf": [of(a=INTEGER), of(b=INTEGER)]}, {"a": 1, "b": 2}),
        ({"oneOf": [of(**A), of(**B) | OPEN]}, {"kind": "b", "c": 1}),
        (of(kind=STRING) | {"if": of(**A), "then": OPEN}, {"kind": "a", "c": 1}),
        (of(a={"anyOf": [STRING, FORCE]}), {"a": '{"Force": true}'}),
        (of(n=INTEGER, N=INTEGER), {"n": 1, "N": 2}),
        (of(a=of(b=FORCE) | {"default": {"b": {"c": 1}}}), {"a": {"b": {"c": 1}}}),
    ],
)
async def test_other_names_pass_where_the_schema_asks_for_them(offline, schema, sent):
    assert (await (await offline(tool("t", parameters=schema))).call("t", sent)).value == sent


@pytest.mark.parametrize(
    "schema",
    [
        of(ask=BOOLEAN) | OPEN,
        of(ask=BOOLEAN) | {"patternProperties": {"": {}}},
        {"anyOf": [of(ask=BOOLEAN), OBJECT]},
        {"required": ["ask"]},
    ],
)
async def test_a_declared_name_in_another_case_is_refused_even_where_others_are_asked_for(offline, schema):
    box = await offline(tool("t", parameters=schema), tool("u", parameters=of(a=schema)))
    for name in ("ASK", "a\N{LATIN SMALL LETTER LONG S}k", "as\N{KELVIN SIGN}"):
        sent = {"ask": False, name: True}
        assert 'did you mean "ask"?' in (await box.call("t", sent)).text
        assert (await box.call("u", {"a": sent})).status == "invalid" and not box.ran


def test_a_name_that_only_another_revision_calls_sensitive_cannot_come_in_another_case():
    assert Schema(OBJECT).accept({"pin": 1, "b": 2}, ["pin"])
    with pytest.raises(Halt, match='PIN: not allowed; did you mean "pin"'):
        Schema(OBJECT).accept({"PIN": 1}, ["pin"])


async def test_undeclared_names_are_listed_with_the_other_faults(offline):
    box = await offline(tool("t", parameters=of("amount", amount=INTEGER, n=INTEGER)))
    assert (await box.call("t", {"ammount": 5, "n": "x", "zzz": None})).text.splitlines()[1:-1] == [
        "- amount: missing; expected integer",
        '- n: got "x"; expected integer',
        '- ammount: not allowed; did you mean "amount"? The known names are "amount", "n"',
        '- zzz: not allowed; the known names are "amount", "n"',
    ]


async def test_a_result_may_hold_what_returns_does_not_list(offline):
    box = await offline(tool("t", returns=FORCE))
    assert (await box.call("t", {"Force": 1, "b": 2})).status == "ok"


LOGIN = of(user=STRING, password=STRING)


@pytest.mark.parametrize(
    ("schema", "sent", "sensitive"),
    [
        (LOGIN, {"Password": "hunter2"}, ["password"]),
        (LOGIN | OPEN, {"Password": "hunter2"}, ["password"]),
        (LOGIN, {"Password": "hunter2"}, []),
        (closed(of()), '{"Password": "hunter2"}', []),
        (LOGIN | {"additionalProperties": INTEGER}, {"Password": "hunter2"}, []),
        (of(a={"items": LOGIN, "maxItems": 0}), {"a": [{"token": "hunter2"}]}, []),
        (of(a=LOGIN | {"maxProperties": 0}), dict.fromkeys(map(str, range(2000)), 1) | {"a": {"b": "hunter2"}}, []),
        (of(a=LOGIN | {"minProperties": 2}), {"a": '{"token": "hunter2"}'}, []),
    ],
)
async def test_the_value_of_an_undeclared_argument_is_in_neither_the_text_nor_the_audit(
    audited, schema, sent, sensitive
):
    result, record = await audited(schema, sent, sensitive=sensitive)
    assert result.status == json.loads(record)["status"] == "invalid"
    assert "hunter2" not in result.text + record


async def test_json_text_inside_json_text_is_searched_only_to_the_nesting_limit(audited):
    text = "{}"
    for _ in range(20):
        text = '{"a":' * 60 + '"' + text.replace("\\", "\\u005c").replace('"', "\\u0022") + '"' + "}" * 60
    result, _ = await audited(of(a={"$ref": "#"}), text)
    assert "limit of 64" in result.text


async def test_a_call_that_is_denied_unread_is_audited_with_only_its_declared_values(audited):
    result, record = await audited(LOGIN, {"user": "carol", "Password": "hunter2"}, policy("p"))
    assert result.status == "denied"
    assert json.loads(json.loads(record)["arguments"]) == {"user": "carol", "Password": "***"}


@pytest.mark.parametrize(
    ("http", "sent"),
    [
        ({"url": "/x?role=user"}, {"Role": "admin"}),
        ({"url": "/x?r%6Fle=user"}, {"role": "admin"}),
        ({"url": "/x?role={who}"}, {"role": "admin"}),
        ({"url": "/x", "place": [{"argument": "who", "in": "query", "name": "role"}]}, {"ROLE": "admin"}),
        ({"url": "/x?role=user", "place": [{"argument": "more", "in": "query"}]}, {"more": {"Role": "admin"}}),
        ({"url": "/x", "place": [{"argument": "more", "in": "query"}]}, {"who": "me", "more": {"Who": "admin"}}),
    ],
)
async def test_no_argument_poses_as_a_query_parameter_that_is_set_elsewhere(offline, upstream, http, sent):
    http = http | {"url": upstream.url + http["url"]}
    box = await offline(tool("t", parameters=of(who=STRING, more=OBJECT) | OPEN, http=http))
    assert (await box.call("t", sent)).status == "invalid" and not upstream.requests
    assert (await box.call("t", {"other": 1})).status == "ok"


async def test_an_inline_function_with_kwargs_asks_for_others_unless_a_schema_is_written(offline):
    source = "def execute(force: bool = False, **rest):\n    return rest"
    box = await offline(inline("derived", source), inline("written", source, parameters=FORCE))
    assert (await box.call("derived", {"b": 1})).value == {"b": 1}
    assert (await box.call("derived", {"Force": True})).status == "invalid"
    assert (await box.call("written", {"b": 1})).status == "invalid"


@pytest.mark.parametrize("sensitive", [[], ["pin"]])
async def test_an_edit_with_an_undeclared_name_is_refused_before_it_is_final_and_never_runs(space, box, sensitive):
    carol, pay = Caller(user="carol"), of(amount=INTEGER, pin=INTEGER)
    await space.approvers("alice")
    await space.put(policy("p", {"action": "RequireApproval"}), tool("pay", parameters=pay, sensitive=sensitive))
    sent = {"amount": 500, "pin": 1234}
    name = (await answers(box, "pay", "pending", sent, carol)).approval
    refused = await space.toolcrib("approve", name, "-y", "--arguments", '{"ammount": 5}', check=False)
    assert refused.returncode and 'did you mean "amount"?' in " ".join(refused.stderr.split())
    assert not (await space.cluster.get(APPROVAL, name))["spec"].get("decisions")
    await space.decide(name, "alice", arguments={"ammount": 5})
    assert (await box.resume(name, carol, arguments=sent)).reason == "invalid_edit" and not box.ran


def wrapped(inner):
    def wrap(how, pair):
        schema, put = pair
        return {
            "object": (of(a=schema), lambda value: {"a": put(value)}),
            "array": ({"type": "array", "items": schema}, lambda value: [put(value)]),
            "map": ({"additionalProperties": schema}, lambda value: {"k": put(value)}),
            "anyOf": ({"anyOf": [NULL, schema]}, put),
            "oneOf": ({"oneOf": [schema, STRING]}, put),
            "allOf": ({"allOf": [{}, schema]}, put),
            "then": ({"if": {}, "then": schema}, put),
        }[how]

    return st.builds(wrap, st.sampled_from(["object", "array", "map", "anyOf", "oneOf", "allOf", "then"]), inner)


@given(st.recursive(st.just((FORCE, same)), wrapped), st.text(max_size=6), st.sampled_from([{}, DRAFT7]))
def test_only_the_declared_name_passes_however_the_object_is_reached(pair, name, draft):
    schema, put = Schema(draft | of(x=pair[0])), pair[1]
    assert schema.accept({"x": put({"force": True})})
    if name != "force":
        with pytest.raises(Halt, match="not allowed"):
            schema.accept({"x": put({"force": True, name: True})})
