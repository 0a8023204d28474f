import asyncio
import gc
import logging
import math

import psutil
import pytest
from aiohttp import web

from tests.harness import ROOT, alive, answers, inline, publish, secret, until
from toolcrib import Caller
from toolcrib.resources import yamltext
from toolcrib.state.compile import compile_tool

COUNTER = "import os\ncalls = []\ndef execute():\n calls.append(1)\n return [os.getpid(), len(calls)]"


async def test_editing_under_load_fails_no_call_and_calls_in_flight_finish_on_the_old_revision(space, box):
    def source(number):
        return f"import time\ndef execute(pause: float = 0):\n time.sleep(pause)\n return {number}"

    async def steady():
        while not seen or seen[-1] != 5:
            result = await box.call("t")
            assert result.status == "ok", result.text
            seen.append(result.value)

    await space.put(inline("t", source(0)))
    old, seen = (await answers(box, "t", "ok")).revision, []
    slow = asyncio.create_task(box.call("t", {"pause": 3}))
    load = asyncio.gather(*(steady() for _ in range(4)))
    for number in range(1, 6):
        await space.edit("t", python={"source": source(number)})
        await until(lambda number=number: number in seen or load.done())
    await load
    assert not slow.done() and ((await slow).value, (await slow).revision) == (0, old)


async def test_a_hundred_first_calls_load_once(offline):
    box = await offline(inline("t", "import time; time.sleep(0.3)\n" + COUNTER))
    results = await asyncio.gather(*(box.call("t") for _ in range(100)))
    assert sorted(result.value[1] for result in results) == list(range(1, 101))
    assert (box.sandbox.loads, box.sandbox.misses, box.sandbox.hits) == (1, 1, 99) and box.sandbox.load_seconds > 0.3


async def test_slow_calls_run_side_by_side(offline):
    box = await offline(inline("t", "import os, time\ndef execute():\n time.sleep(1)\n return os.getpid()"))
    assert len({result.value for result in await asyncio.gather(*(box.call("t") for _ in range(4)))}) == 4


async def test_a_failed_load_reaches_every_waiter_with_its_cause(offline):
    box = await offline(inline("t", "x = 1\nimport no_such_package\ndef execute(): pass"))
    for result in await asyncio.gather(*(box.call("t") for _ in range(30))):
        assert result.reason == "load" and "no_such_package" in result.text and "(line 2)" in result.text
    assert box.sandbox.loads == 1


async def test_globals_are_not_shared_between_tools_or_tenants(offline):
    box = await offline(inline("a", COUNTER), inline("b", COUNTER))
    calls = [("a", "x"), ("a", "x"), ("a", "y"), ("b", "x"), ("a", None)]
    assert [(await box.call(name, {}, Caller(tenant=tenant))).value[1] for name, tenant in calls] == [1, 2, 1, 1, 1]


async def test_eviction_ends_the_least_recently_used_worker_but_never_a_call(offline, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SANDBOX_CACHE_SIZE", "2")
    box = await offline(
        inline("slow", "import time\ndef execute(): time.sleep(1)"), *(inline(n, COUNTER) for n in "ab")
    )
    slow = asyncio.create_task(box.call("slow"))
    first = psutil.Process((await box.call("a")).value[0])
    await box.call("b")
    await until(lambda: not alive(first))
    assert (await slow).status == "ok" and box.sandbox.evictions == 1


async def test_workers_stay_within_the_memory_budget(offline, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SANDBOX_MEMORY", "300Mi")
    box = await offline(inline("t", "held = b'x' * 2**26\n" + COUNTER, limits={"memory": "128Mi"}))
    results = await asyncio.gather(*(box.call("t", {}, Caller(tenant=str(n % 8))) for n in range(24)))
    assert {result.status for result in results} == {"ok"}
    await until(lambda: sum(psutil.pid_exists(pid) for pid in {result.value[0] for result in results}) <= 4)


async def test_two_thousand_edits_leave_processes_descriptors_and_memory_flat(offline):
    box, me = await offline(), psutil.Process()

    async def footprint_after(numbers, settled=math.inf):
        for number in numbers:
            publish(box, inline("t", f"import os\ndef execute(): return {number}, os.getpid()"))
            value, worker = (await box.call("t")).value
            assert value == number
        zygote = psutil.Process(worker).parent()
        await until(lambda: len(zygote.children()) == 1)
        gc.collect()
        # The check of the last revision's source, or the poll of the files, may hold a descriptor for a moment.
        count = await until(lambda: (count := me.num_fds() + zygote.num_fds()) <= settled and count)
        return count, me.memory_info().rss + zygote.memory_info().rss

    descriptors, memory = await footprint_after(range(200))
    later = await footprint_after(range(200, 2200), descriptors)
    assert later[0] <= descriptors and later[1] < memory + 2**21


async def test_printing_is_logged_and_a_traceback_goes_to_the_author(offline, caplog):
    source = """
        import asyncio, decimal, os, sys, zoneinfo
        async def execute(n: int):
            print("hello\\x1b[2J"); os.write(1, b"raw"); print("oops", file=sys.stderr)
            await asyncio.to_thread(lambda: None)
            return {"part": decimal.Decimal(1) / 4, "n": 1 // n}
    """
    caplog.set_level(logging.INFO)
    box = await offline(inline("t", source))
    assert (await box.call("t", {"n": 1})).value == {"part": "0.25", "n": 1}
    result = await box.call("t", {"n": 0})
    assert "ZeroDivisionError" in result.text and "(line 5)" in result.text and "1 // n" not in result.text
    assert "1 // n" in caplog.text and "t: hello\\u001b[2J" in caplog.text


async def test_the_example_fetches_with_its_secret_and_nowhere_else(offline, upstream, upstreams, caplog):
    async def weather(request):
        return web.json_response({"celsius": 21})

    text = (ROOT / "examples/api-with-secret/weather.yaml").read_text()
    text = text.replace("https://weather.example.com", upstream.url).replace(
        "weather.example.com:443", upstream.address
    )
    source = """
        def execute(url: str, ctx):
            print(ctx.secrets)
            raise ValueError(ctx.fetch(url, headers={"Host": "other"}).status, ctx.secrets)
    """
    nosy = inline("nosy", source, python={"egress": [upstream.address], "secrets": ["weather"]})
    upstream.answer, elsewhere = weather, await upstreams()
    caplog.set_level(logging.INFO)
    box = await offline(next(yamltext.documents(text))[0], nosy, secret("weather", key="k-123"), secret("other", a="b"))
    assert (await box.call("weather", {"city": "São Paulo"})).value == {"city": "São Paulo", "celsius": 21}
    assert upstream.requests[0]["headers"]["Authorization"] == "Bearer k-123"
    assert "(200, {'weather': {'key': '***'}})" in (await box.call("nosy", {"url": upstream.url})).text
    assert upstream.requests[-1]["headers"]["Host"] == upstream.address and "k-123" not in caplog.text
    for url in (elsewhere.url, f"http://{upstream.address}@{elsewhere.address}"):
        assert "not among the tool's egress hosts" in (await box.call("nosy", {"url": url})).text
    assert elsewhere.requests == []


def test_the_schema_comes_from_the_signature_and_docstring():
    source = '''
        raise SystemExit("never run")
        def execute(sql: str, ctx, *, size: int = 20, mode: Literal["a", "b"] | None = None, tags: list[str] = []):
            """Runs it.

            Args:
                sql: The query.
            """
    '''
    schema = compile_tool(inline("t", source)).state.stable.definition.parameters
    assert schema["required"] == ["sql"] and schema["properties"] == {
        "sql": {"type": "string", "description": "The query."},
        "size": {"type": "integer", "default": 20},
        "mode": {"anyOf": [{"type": "string", "enum": ["a", "b"]}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}, "default": []},
    }


@pytest.mark.parametrize(
    ("source", "parameters", "message"),
    [
        ("x = 1\ndef execute(:", None, "line 2: SyntaxError"),
        ("def execute(): pass\nreturn 1", None, "line 2: SyntaxError"),
        ("def run(): pass", None, 'no top-level function "execute"'),
        ("x = 1\ndef execute(a: Path): pass", None, "line 2: Path has no JSON Schema"),
        ("def execute(): pass", {"properties": {"a": {}}}, 'line 1: the schema has "a"'),
        ("def execute(\n a): pass", {"properties": {"a": {}}}, 'line 2: execute needs "a"'),
        ("def execute(a: int = 1): pass", {"properties": {"a": {"type": "string"}}}, "the schema says string"),
    ],
)
async def test_a_fault_in_the_source_shows_in_status_with_its_line(space, source, parameters, message):
    await space.put(inline("t", source, **({"parameters": parameters} if parameters else {})))
    assert message in await space.reason("t", "InvalidSpec")
