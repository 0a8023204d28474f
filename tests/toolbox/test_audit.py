import asyncio
import contextlib
import dataclasses
import json
import logging
import threading

import pytest
from aiohttp import web
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import REGISTRY, generate_latest
from redis.asyncio import Redis

from tests.harness import answers, inline, names, policy, secret, tool, until
from toolcrib import Caller
from toolcrib.core import tracing
from toolcrib.toolbox.telemetry import sink

CAROL = Caller(user="carol", groups=["support"])


@pytest.fixture
def spans(monkeypatch):
    """Leaves the global provider alone, since it can be set only once in a process."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.setattr(tracing, "_TRACER", provider.get_tracer("toolcrib"))
    return exporter.get_finished_spans


async def stream(space):
    async with Redis.from_url(space.system.local.redis_url) as client:
        return [json.loads(fields[b"record"]) for _, fields in await client.xrange(f"toolcrib:{space.name}:audit")]


def logged(caplog):
    return [json.loads(record.getMessage()) for record in caplog.records if record.name == "toolcrib.audit"]


async def test_every_call_has_one_record_in_the_log_and_in_redis_by_shutdown(space, caplog):
    caplog.set_level(logging.INFO, "toolcrib.audit")
    await space.approvers("alice")
    rules = {"action": "Deny", "when": "has(args.bad)"}, {"action": "RequireApproval", "when": "has(args.risky)"}
    trial = policy("trial", mode="DryRun")
    await space.put(
        policy("p", *rules), trial, tool("t"), tool("slow", builtin={}), tool("grab", builtin={}, parameters={})
    )
    async with space.connect() as box:
        box.register(lambda items: items.clear(), "grab")
        box.register(asyncio.Event().wait, "slow")
        await box.call("t", {"text": "é\u202e\n%s" * 5000}, CAROL)
        await box.call("grab", {"items": [1]})
        for name, arguments in (("t", {"bad": 1}), ("t", "{\ud800"), ("no\ud800\n", None), ("t", {"x": object()})):
            await box.call(name, arguments)
        pending = await box.call("t", {"risky": 1}, CAROL)
        await space.decide(pending.approval, "alice")
        await box.resume(pending.approval, CAROL)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(box.call("slow"), 0.05)
    records = await stream(space)
    assert records == logged(caplog)
    assert [record["reason"] for record in records] == [
        *("ok", "ok", "policy", "arguments", "unknown_tool", "arguments", "approval", "ok", "cancelled")
    ]
    large, grabbed, denied, *_, approved, _ = records
    assert large["caller"] == {"agent": "bot", "user": "carol", "groups": ["support"]} and large["revision"]
    assert len(large["result"]) == 1024 and len(large["arguments"]) <= 8192
    assert large["dryRun"] == [{"rule": "trial/rules[0]", "action": "Deny"}]
    assert grabbed["arguments"] == {"items": [1]}
    assert (denied["status"], denied["rule"], denied["arguments"]) == ("denied", "p/rules[0]", {"bad": 1})
    assert (approved["approvers"], approved["rule"]) == (["alice"], "p/rules[1]")


async def test_a_record_says_all_that_is_needed_to_judge_the_call_again(offline, caplog):
    caplog.set_level(logging.INFO, "toolcrib.audit")
    schema = {"type": "object", "properties": {"pin": {}, "text": {"type": "string"}}}
    rules = [{"action": "Deny", "when": "has(args.text) && args.text == 'no'"}] * 2
    limit = {"action": "RateLimit", "rateLimit": {"calls": 99, "per": "1h"}}
    tools = tool("t", parameters=schema), tool("hides", parameters=schema, sensitive=["pin"])
    box = await offline(*tools, policy("p", *rules, limit), policy("trial", rules[0], mode="DryRun"))
    cases = [
        ("t", {"text": "***…"}, set()),
        ("t", {"text": "no"}, set()),
        ("t", {"text": 1.5, "pin": 1}, set()),
        ("t", {"text": "é" * 5000}, {"cut"}),
        ("t", {"other": 1}, {"masked"}),
        ("hides", {"text": "a"}, set()),
        ("hides", {"pin": 1}, {"masked"}),
        ("hides", {"pin": 1, "text": "a" * 9000}, {"masked", "cut"}),
        ("unknown", {}, {"masked"}),
    ]
    caller = Caller("u", "acme", ["g"], ["pay"], "s")
    for name, arguments, _ in cases:
        await box.call(name, arguments, caller)
    await (await offline(*tools, policy("p", limit))).call("t")
    await until(lambda: len(logged(caplog)) > len(cases))
    *records, other = sorted(logged(caplog), key=lambda record: record["time"])
    assert [record.keys() & {"masked", "cut"} for record in records] == [marks for *_, marks in cases]
    allowed, denied, *_ = records
    assert Caller(**allowed["caller"]) == dataclasses.replace(caller, agent="bot")
    assert allowed["rules"] == ["p/rules[2]"] and denied["rules"] == ["p/rules[0]", "p/rules[1]", "p/rules[2]"]
    assert "dryRun" not in allowed and denied["dryRun"] == [{"rule": "trial/rules[0]", "action": "Deny"}]
    assert [record["number"] for record in (*records, other)] == [*range(1, len(cases) + 1), 1]
    for field in ("writer", "policies"):
        assert len({record[field] for record in records} - {other[field]}) == 1


async def test_records_wait_for_redis_to_come_back(space, box):
    await space.put(tool("t"))
    await until(lambda: names(box))
    async with space.system.without("redis"):
        for n in range(3000):
            assert (await box.call("t", {"n": n})).status == "ok"

    async def arrived():
        with contextlib.suppress(Exception):
            return [record["arguments"]["n"] for record in await stream(space)] == list(range(3000))

    await until(arrived)


async def test_a_stuck_sink_blocks_no_call_and_every_drop_is_counted_and_reported(offline, caplog, monkeypatch):
    monkeypatch.setattr(sink, "BACKLOG_BYTES", 10_000)
    caplog.set_level(logging.INFO, "toolcrib.audit")
    released = threading.Event()
    monkeypatch.setattr(logging.getLogger("toolcrib.audit"), "filters", [lambda _: released.wait(30)])

    def dropped():
        return REGISTRY.get_sample_value("toolcrib_audit_dropped_total", {"sink": "log"}) or 0

    box, before = await offline(tool("t")), dropped()
    for _ in range(500):
        await box.call("t")
    lost = int(dropped() - before)
    await until(lambda: f"{lost} audit records never reached log" in caplog.text)
    assert lost and not logged(caplog)
    released.set()
    await until(lambda: len(logged(caplog)) == 500 - lost)


async def test_a_span_carries_the_trace_to_the_upstream_and_into_the_record(offline, upstream, spans, caplog):
    caplog.set_level(logging.INFO, "toolcrib.audit")
    box = await offline(tool("traced", http={"url": upstream.url}))
    await box.call("traced")
    await box.call("made-up")
    span, unknown = spans()
    assert span.name == "execute_tool traced" and span.attributes["gen_ai.tool.name"] == "traced"
    assert unknown.attributes["error.type"] == "unknown_tool"
    (record, _) = await until(lambda: logged(caplog)[1:] and logged(caplog))
    assert f"00-{record['traceId']}-{span.context.span_id:016x}" in upstream.requests[0]["headers"]["traceparent"]
    assert REGISTRY.get_sample_value("toolcrib_calls_total", {"tool": "traced", "status": "ok", "reason": "ok"}) == 1
    assert REGISTRY.get_sample_value("toolcrib_call_seconds_count", {"tool": "traced"}) == 1
    assert b"made-up" not in generate_latest()


async def test_planted_values_appear_nowhere(space, upstream, spans, caplog):
    caplog.set_level(logging.DEBUG)
    pin = 'PLANTED pin"é'
    schema = {"type": "object", "properties": {"pin": {"type": "string", "maxLength": 20}, "n": {"type": "integer"}}}
    hidden = {"parameters": schema, "sensitive": ["pin"]}
    header = {"name": "Authorization", "valueFrom": {"secretKeyRef": {"name": "key", "key": "token"}}}
    http = {"url": upstream.url, "headers": [header]}
    source = "def execute(ctx, pin: str): ctx.logger.warning(pin); print(pin); raise ValueError([pin, ctx.secrets])"
    await space.approvers("alice")
    await space.grant_secret("key")
    await space.put(
        secret("key", token="PLANTED-token"),
        policy("p", {"action": "RequireApproval", "when": "{'a': true}[args.pin]"}, tools={"names": ["asks"]}),
        *(tool("asks", **hidden), tool("off", enabled=False, **hidden), tool("raises", builtin={}, **hidden)),
        *(tool("web", http=http, **hidden), tool("echoes", http=http)),
        inline("boxed", source, {"secrets": ["key"]}, sensitive=["pin"]),
    )

    async def echo(request):
        return web.Response(status=200 if not request.query else 500, text=f"{request.headers} {request.raw_path}")

    upstream.answer, results = echo, []
    async with space.connect() as box:
        box.register(lambda pin: int(pin), "raises")
        await answers(box, "echoes", "ok")
        for name in ("asks", "off", "raises", "web", "boxed", "gone"):
            for sent in ({"pin": pin}, {"pin": pin * 9}, {"pin": [pin]}, {"pin": pin, "n": "x"}, f'{{"pin": "{pin}'):
                results.append(await box.call(name, sent, CAROL))
        await space.decide(results[0].approval, "alice")
        assert (await box.resume(results[0].approval, CAROL, arguments={"pin": pin})).value == {"pin": pin}
    assert {result.status for result in results} == {"pending", "invalid", "denied", "error"}
    places = {
        "results": repr(results),
        "resources": (await space.kubectl("get", "toolcrib,events,configmaps", "-o", "yaml")).stdout,
        "logs": "\n".join(record.getMessage() for record in caplog.records),
        "operator": (space.system.folder / "logs/operator.log").read_text(),
        "audit": json.dumps(await stream(space)),
        "metrics": generate_latest().decode(),
        "spans": "".join(span.to_json() for span in spans()),
    }
    for place, text in places.items():
        assert len(text) > 100 and "PLANTED" not in text, place
