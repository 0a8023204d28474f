"""Every copy of a call's result is redacted, wherever it goes."""

import base64
import dataclasses
import json
import logging
import re

import jsonschema
import pydantic
import pytest
import yaml
from aiohttp import web
from prometheus_client import REGISTRY

from tests.executors.test_mcp_calls import misbehave
from tests.gateway.conftest import alone as alone
from tests.gateway.conftest import issuer as issuer
from tests.gateway.rig import LEGACY, MODERN
from tests.harness import ANY_OBJECT, condition, inline, policy, samples, secret, tool, until
from tests.redaction.test_finding import CARD, EVERYTHING
from tests.toolbox.test_masking import KEY, PIN
from tests.toolbox.test_masking import records as records
from toolcrib import Caller
from toolcrib.admin.lint import lint
from toolcrib.core.errors import ClusterError
from toolcrib.executors.base import Executor, Progress
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import APPROVAL, SERVER

SSN = "078-05-1120"
RULE = {"action": "Redact", "redact": EVERYTHING}
MASKING = policy("masking", RULE)
BROKEN = {"action": "Redact", "redact": {"patterns": ["ok", "(?<=a)b"]}}
PNG = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\n\xff").decode()}


def clean(*things):
    """The start of the card number counts too, but not the same digits in a time."""
    return not re.search(f"(?<![0-9.])4111|1111 1111|{SSN}|ada@", repr(things))


@pytest.fixture
def returning(offline):
    """Calls a built-in tool that returns `value`, or raises it."""

    async def call(value, masking=MASKING, arguments=None, **spec):
        async def act(**_):
            if isinstance(value, Exception):
                raise value
            return value

        box = await offline(tool("act", builtin={}, **{"parameters": ANY_OBJECT} | spec), masking)
        box.register(act)
        return await box.call("act", arguments)

    return call


@pytest.fixture
def from_mcp(offline, upstream):
    async def call(result, masking=MASKING):
        misbehave(upstream, {"result": result})
        server = SERVER.new({"name": "up"}, spec={"mcp": {"url": upstream.url}})
        box = await offline(server, tool("act", mcp={"server": "up", "tool": "act"}, parameters=ANY_OBJECT), masking)
        return await box.call("act")

    return call


@dataclasses.dataclass
class Person:
    ssn: str
    cards: tuple


class Account(pydantic.BaseModel):
    id: int
    ssn: str = pydantic.Field(exclude=True)


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        (f"Paid by {CARD}", "Paid by ***"),
        (4111111111111111, "***"),
        (CARD.encode(), "***"),
        ({CARD}, ["***"]),
        (Person(SSN, (CARD, 1.5)), {"ssn": "***", "cards": ["***", 1.5]}),
        (Account(id=1, ssn=SSN), {"id": 1}),
        (None, None),
    ],
)
async def test_any_python_value_is_masked_in_the_result_and_the_audit(returning, records, value, masked):
    before = repr(value)
    result = await returning(value)
    assert (result.status, result.value, repr(value)) == ("ok", masked, before)
    (record,) = await records()
    assert clean(result, record) and record["redacted"] == ("***" in result.text)


async def test_the_tool_gets_the_arguments_and_the_audit_does_not(offline, records):
    def counted():
        return REGISTRY.get_sample_value("toolcrib_redacted_results_total", {"tool": "a"}) or 0

    box, before = await offline(tool("a"), MASKING), counted()
    await box.call("a", sent := {"ssn": SSN, "note": f"{SSN} pays by {CARD}"})
    assert box.ran == [sent] and counted() == before + 1
    assert (await records())[0]["arguments"] == {"ssn": "***", "note": "*** pays by ***"}


async def test_an_argument_is_masked_in_the_audit_if_the_result_shows_what_it_is(returning, records):
    await returning({"ssn": SSN}, arguments={"query": SSN})
    assert (await records())[0]["arguments"] == {"query": "***"}


async def test_mcp_content_is_masked_in_every_kind_of_block(from_mcp):
    csv = base64.b64encode(f"name,card\nAda,{CARD}".encode()).decode()
    blocks = [
        {"type": "text", "text": f"Ada has {SSN}.", "_meta": {"ssn": SSN}},
        {"type": "resource", "resource": {"uri": "mailto:ada@example.com", "text": json.dumps({"card": CARD})}},
        {"type": "resource", "resource": {"uri": "file:///a.csv", "mimeType": "text/csv", "blob": csv}},
        {"type": "resource_link", "name": CARD, "uri": "a:" + "x" * 485 + CARD.replace(" ", "")},
        PNG,
    ]
    result = await from_mcp({"content": blocks, "structuredContent": {"ssn": SSN, "age": 3}})
    assert clean(result) and result.value == {"ssn": "***", "age": 3}
    assert result.content[0] == {"type": "text", "text": "Ada has ***.", "_meta": {"ssn": "***"}}
    assert base64.b64decode(result.content[2]["resource"]["blob"]) == b"name,card\nAda,***"
    assert "withheld" in result.content[4]["text"] and "withheld" in result.text


async def test_files_can_be_kept_and_no_rule_breaks_a_block(from_mcp):
    keeping = policy("p", {"action": "Redact", "redact": {"fields": ["type", "text", "data"], "keepFiles": True}})
    blocks = [{"type": "text", "text": "A pixel."}, PNG]
    result = await from_mcp({"content": blocks}, keeping)
    assert result.content == result.value == blocks


@pytest.mark.parametrize("before", [0, 985, 3965, 3985])
async def test_an_error_is_masked_before_it_is_clipped(returning, records, caplog, before):
    result = await returning(ValueError("x" * before + f" {CARD} of {SSN}"), arguments={"ssn": SSN})
    assert result.status == "error" and clean(result, await records(), caplog.text)


async def test_an_input_that_pydantic_shortened_is_masked(returning):
    with pytest.raises(pydantic.ValidationError) as raised:
        Account(id="Ada pays by " + CARD + " each month, on the first day", ssn="")
    assert "4111" in str(raised.value) and clean(await returning(raised.value))


async def test_an_upstreams_error_loses_its_secrets_too(offline, upstream):
    async def answer(request):
        return web.Response(status=402, text=f"{CARD} refused for {request.headers['X-Key']}")

    upstream.answer = answer
    paying = tool("pay", http={"url": upstream.url, "headers": [KEY]}, **PIN)
    box = await offline(paying, secret("s", k="a@example.com:PLANTED"), MASKING)
    assert (await box.call("pay", {"pin": "11"})).text.endswith("\n*** refused for ***")


async def test_an_inline_tools_logs_and_errors_are_masked(offline, caplog):
    caplog.set_level(logging.INFO)
    source = """
        import logging
        def execute(card: str):
            logging.warning("charging %s", card)
            raise ValueError("x" * 975 + " " + card)
    """
    result = await (await offline(inline("pay", source), MASKING)).call("pay", {"card": CARD})
    assert "charging ***" in caplog.text and result.status == "error" and clean(result, caplog.text)


async def test_progress_is_masked(offline):
    class Reporting(Executor):
        async def run(self, job):
            job.report(Progress(1, 2, f"Charging {CARD}…"))

    box, seen = await offline(tool("a"), MASKING), []
    box.catalogue.executors["builtin"] = Reporting()
    await box.call("a", on_progress=seen.append)
    assert seen == [Progress(1, 2, "Charging ***…")]


@pytest.mark.parametrize(
    ("spec", "sent", "status"),
    [
        ({"enabled": False}, {"n": CARD}, "denied"),
        ({}, {"n": "x" * 65 + " " + CARD}, "invalid"),
        ({}, {"ssn": SSN}, "invalid"),
        ({}, f'{{"ssn": "{SSN}", "n": "{CARD}'.encode(), "invalid"),
        ({}, {"note": "x" * 8170 + " " + CARD}, "ok"),
    ],
    ids=["disabled", "quoted in part", "quoted", "not JSON", "clipped"],
)
async def test_the_audit_is_masked_however_early_the_call_ends(returning, records, spec, sent, status):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "ssn": {"type": "integer"}, "note": {}}}
    masking = policy("p", RULE | {"when": "has(args.note)"})
    assert (await returning("done", masking, sent, parameters=schema, **spec)).status == status
    assert clean(await records())


@pytest.mark.parametrize(("arguments", "text"), [({"staff": True}, CARD), ({"staff": False}, "***"), ({}, "***")])
async def test_a_rule_that_cannot_be_evaluated_redacts(returning, arguments, text):
    assert (await returning(CARD, policy("p", RULE | {"when": "!args.staff"}), arguments)).text == text


async def test_dry_run_changes_nothing_and_the_audit_says_what_it_found(returning, records):
    idle = {"action": "Redact", "redact": {"detect": ["iban"]}}
    result = await returning(person := Person(SSN, ()), policy("p", RULE, idle, mode="DryRun"), {"ssn": SSN})
    (record,) = await records()
    assert result.value is person and SSN in result.text and record["arguments"] == {"ssn": SSN}
    assert [(each["action"], each["redacted"]) for each in record["dryRun"]] == [("Redact", True), ("Redact", False)]


async def test_a_result_that_cannot_be_searched_is_withheld(returning):
    result = await returning(["a" * 100_100], policy("p", {"action": "Redact", "redact": {"patterns": ["a"]}}))
    assert (result.status, result.value) == ("error", None) and "ran, but its result is withheld" in result.text


@pytest.mark.parametrize(
    ("redact", "problem"),
    [
        (BROKEN["redact"], "patterns[1]: not a usable RE2 pattern: invalid perl operator"),
        ({"patterns": ["[0-9]*"]}, "matches where there is no text"),
        ({"fields": ["customer.ssn"]}, "not a path"),
        ({"keepFiles": True}, "at least one of"),
    ],
)
def test_lint_reports_a_rule_that_cannot_work(tmp_path, redact, problem):
    (tmp_path / "p.yaml").write_text(yamltext.dump([tool("a"), policy("p", {"action": "Redact", "redact": redact})]))
    report = lint([str(tmp_path)])
    assert report.errors == 1 and problem in "".join(map(str, report.problems))


async def test_a_bad_pattern_is_in_the_status_and_stops_the_tool(space, box):
    with pytest.raises((ClusterError, AssertionError), match="Redact needs redact"):
        await space.apply(policy("p", {"action": "Redact"}))
    await space.put(tool("a"), policy("trial", BROKEN, mode="DryRun"))
    await until(lambda: box.tools() and box.catalogue.snapshot.policies.all)
    assert (await box.call("a")).status == "ok"
    assert "redact.patterns[1]" in condition(await space.put(policy("p", BROKEN)))["message"]
    await until(lambda: not box.tools())
    result = await box.call("a")
    assert result.status == "denied" and "broken pattern" in result.text and len(box.ran) == 1


async def test_an_approval_keeps_nothing_of_the_result_and_an_edit_is_masked(space, box, records):
    await space.approvers("alice")
    await space.put(MASKING, tool("a", approval={"by": "Approver"}))
    await until(box.tools)
    asked = await box.call("a", {"card": "none"}, carol := Caller(user="carol"))
    await space.decide(asked.approval, "alice", arguments=json.dumps({"card": CARD}))
    result = await box.resume(asked.approval, carol, wait=30)
    assert box.ran == [{"card": CARD}] and "An approver changed" in result.text and clean(result.text, result.value)
    await space.reaches(asked.approval, "Succeeded")
    status = (await space.cluster.get(APPROVAL, asked.approval))["status"]
    assert CARD not in json.dumps([status, await records()])


RETURNS = {
    "type": "object",
    "required": ["ssn", "owner", "ada@example.com"],
    "additionalProperties": False,
    "properties": {
        "ssn": {"enum": [SSN], "description": "The number."},
        "owner": {"$ref": "#/$defs/owner"},
        "ada@example.com": {"const": 1},
        "cards": {"type": "array", "uniqueItems": True, "items": {"type": "integer", "minimum": 1}},
    },
    "$defs": {
        "owner": {
            "oneOf": [
                {"type": "object", "properties": {"mail": {"type": "string", "format": "email", "pattern": "@"}}},
                {"type": "object", "properties": {"mail": {"type": "integer"}}},
            ]
        }
    },
}


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_the_official_client_accepts_a_redacted_result(alone, issuer, version):
    value = {"ssn": SSN, "owner": {"mail": "ada@example.com"}, "ada@example.com": 1}
    value["cards"] = [4111111111111111, 5555555555554444]
    masking = policy("p", RULE, tools={"names": ["masked"]})
    gateway = await alone(tool("masked", returns=RETURNS), tool("plain", returns=RETURNS), masking)
    async with gateway.client(issuer.token(), version) as client:
        masked, plain = [each.output_schema for each in (await client.list_tools()).tools]
        result = await client.call_tool("masked", value)
    assert result.structured_content == {"ssn": "***", "owner": {"mail": "***"}, "***": 1, "cards": ["***", "***"]}
    assert clean(result) and not jsonschema.Draft202012Validator(plain).is_valid(result.structured_content)
    assert masked["properties"]["ssn"] == {"description": "The number."} and plain["required"] == RETURNS["required"]

    answer = await gateway.post(issuer.token(), "calls", name="masked", arguments=value)
    _, document = await gateway.ask(issuer.token(), "/v1/openapi.json")
    (listed,) = document["paths"]["/v1/calls"]["post"]["responses"]["200"]["content"].values()
    jsonschema.validate(answer, listed["schema"] | {"components": document["components"]})
    assert answer["value"] == result.structured_content


async def test_the_manuals_example(returning):
    page = "docs/reference/redaction.md"
    masking, (given, masked) = yaml.safe_load(samples(page, "yaml")[0]), map(json.loads, samples(page, "json"))
    masking["spec"].pop("tools")
    assert (await returning(given, masking)).value == masked
