import asyncio
import contextlib
import gzip
import json
import random
import signal

import duckdb
import pytest
from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.audit.rig import DAY, START
from tests.harness import toolcrib, until
from toolcrib.admin.audit import archiver, keys, seals
from toolcrib.admin.audit.archive import Archive
from toolcrib.admin.audit.archiver import Archiver
from toolcrib.clients.audit_streams import Stream
from toolcrib.core.errors import ToolcribError

KEY = "toolcrib:a:audit"


def story(records):
    return [record.get("number") or (record["cause"], record["count"]) for record in records]


async def test_duckdb_and_gzip_read_the_files_as_they_are_by_namespace_and_day(site):
    site.add(3, "a", START + DAY - 0.001, arguments={"n": 2**70 + 1})
    site.add(2, "a", START + DAY)
    site.add(1, "b", START)
    await site.flush()
    rows = duckdb.sql(
        f"""SELECT namespace, day::text, caller.user, count(DISTINCT id)
        FROM read_ndjson('{site.files}/records/*/*/*.jsonl.gz', hive_partitioning = true, union_by_name = true)
        WHERE event = 'call' GROUP BY ALL ORDER BY ALL"""
    ).fetchall()
    assert rows == [("a", "2024-03-01", "carol", 3), ("a", "2024-03-02", "carol", 2), ("b", "2024-03-01", "carol", 1)]
    first = json.loads(gzip.decompress(site.segments()[0].read_bytes()).splitlines()[0])
    assert first["arguments"] == {"n": 2**70 + 1} and first["id"] == "w-a-1"


class Flaky:
    """Fails some calls of a client, either before they act or after, as when an answer is lost."""

    def __init__(self, client, chance):
        self._client, self._chance = client, chance

    def __getattr__(self, name):
        if not asyncio.iscoroutinefunction(method := getattr(self._client, name)):
            return method

        async def call(*arguments):
            fate = self._chance.random()
            answer = await method(*arguments) if fate > 0.04 else None
            if fate < 0.08:
                raise ToolcribError("failed")
            return answer

        return call


async def test_racing_archivers_that_fail_at_any_step_neither_lose_nor_double_a_record(site, monkeypatch):
    monkeypatch.setattr(archiver, "KEPT_IN_REDIS", 0)
    monkeypatch.setattr(seals, "SEGMENT_BYTES", 5000)
    site.redis.client.config_set("stream-node-max-entries", 1)
    chance, added = random.Random(1), []

    def new():
        return Archiver(Flaky(site.streams, chance), Flaky(site.archive, chance), site.key, 0)

    pair = [new(), new()]
    for step in range(120):
        added += site.add(chance.randrange(40), at=START + step * DAY / 4)
        pair = [each if chance.random() < 0.8 else new() for each in pair]
        rounds = (each.round() for each in pair if chance.random() < 0.7)
        for result in await asyncio.gather(*rounds, return_exceptions=True):
            assert isinstance(result, bool) or str(result) == "failed"
    await site.flush()
    assert story(await site.archived()) == added and await site.problems() == []
    assert site.redis.client.xlen(KEY) < 100


@pytest.mark.parametrize("kept", [0, 100])
async def test_an_archiver_that_was_overtaken_neither_overwrites_nor_sees_a_loss(site, monkeypatch, kept):
    monkeypatch.setattr(archiver, "KEPT_IN_REDIS", kept)
    site.redis.client.config_set("stream-node-max-entries", 1)
    site.add(3, at=START)
    overtaken = site.archiver()
    assert not await overtaken.round()
    site.add(3, at=START + DAY)
    await site.flush()
    before = {file: file.read_bytes() for file in site.segments()}
    site.add(3, at=START + DAY)
    await site.flush(overtaken)
    assert before == {file: file.read_bytes() for file in before}
    assert story(await site.archived()) == list(range(1, 10)) and await site.problems() == []


async def test_redis_keeps_what_is_not_archived_and_the_latest_of_what_is(site, monkeypatch):
    monkeypatch.setattr(archiver, "KEPT_IN_REDIS", 200)
    monkeypatch.setattr(seals, "SEGMENT_BYTES", 50_000)
    site.add(2000)
    one = site.archiver()
    await one.round(hurry=True)
    done = len(await site.archived())
    assert 200 < done < 500 and 2000 - done <= site.redis.client.xlen(KEY) < 2000
    await site.flush(one)
    assert 200 <= site.redis.client.xlen(KEY) < 300


async def test_a_record_waits_for_others_unless_there_are_many_or_its_stream_is_short_of_room(site):
    one = site.archiver(delay=3600)
    site.add(10)
    assert not await one.round()
    site.add(5000)
    assert await one.round()
    site.add(10)
    site.redis.client.xtrim(KEY, 100, approximate=False)
    assert not await one.round()
    site.redis.client.xtrim(KEY, 15, approximate=False)
    assert await one.round() and await site.problems() == []


@pytest.mark.parametrize(
    ("harm", "later", "expected"),
    [
        (("XTRIM", KEY, "MAXLEN", 1), 1, [("removed", 2), 6, 7]),
        (("XTRIM", KEY, "MAXLEN", 1), 1500, [("removed", 2), *range(6, 1507)]),
        (("XTRIM", KEY, "MAXLEN", 0), 0, [("removed", 3)]),
        (("XDEL", KEY, f"{int(START * 1000)}-4"), 0, [("removed", 1), 4, 6]),
        (("FLUSHALL",), 0, [("reset", None)]),
        (("FLUSHALL",), 3, [("reset", None), 7, 8, 9]),
        (("FLUSHALL",), 1500, [("reset", None), *range(7, 1507)]),
    ],
)
async def test_records_that_leave_redis_too_soon_are_recorded_as_a_loss_once(site, harm, later, expected):
    site.add(3, at=START)
    await site.flush()
    site.add(3, at=START)
    site.redis.client.execute_command(*harm)
    site.add(later)
    await site.flush()
    last = site.add(1)
    await site.flush()
    assert story(await site.archived()) == [1, 2, 3, *expected, *last]
    assert "before they were archived" in (said := str(await site.problems())) or "Redis lost its data" in said


async def test_the_stream_of_an_earlier_release_begins_the_trail_without_a_loss(site):
    old = {"time": "2024-03-01T00:00:00Z", "tool": "t", "status": "ok", "caller": {}, "seconds": 0}
    for _ in range(5):
        site.redis.client.xadd(KEY, {"record": json.dumps(old)}, maxlen=2, approximate=False)
    site.add(5, "b")
    site.redis.client.xtrim("toolcrib:b:audit", 2, approximate=False)
    await site.flush()
    assert [record["event"] for record in await site.archived("a")] == ["call", "call"]
    assert story(await site.archived("b")) == [("removed", 3), 4, 5]


async def test_what_is_no_call_in_an_agents_stream_is_kept_as_text_and_stops_nothing(site):
    good = {"time": "2024-03-01T00:00:00Z", "tool": "t", "status": "ok", "caller": {}, "seconds": 0}
    changes = {"event": "decision"}, {"namespace": "b"}, {"position": "1-1"}, {"caller": 1}, {"time": "2024-03-01"}
    texts = [json.dumps(good | change) for change in (*changes, {"x": "x" * 2**22}, {"rules": 1})]
    texts += ["", "[]", "{", json.dumps(good, indent=1), json.dumps(good) + " ", "[" * 99_999, b'{"\xff": 1}']
    for text in texts:
        site.redis.client.xadd(KEY, {"record": text})
    site.redis.client.xadd(KEY, {"other": "field"})
    site.redis.client.xadd(KEY, {"record": json.dumps(good)}, f"{2**64 - 1}-{2**64 - 1}")
    site.add(1, "b")
    await site.flush()
    *bad, last = await site.archived()
    assert story(bad) == [("unreadable", 1)] * (len(texts) + 1) and "decision" in bad[0]["text"]
    assert last["event"] == "call" and story(await site.archived("b")) == [1]


async def test_one_streams_trouble_holds_up_no_other(site):
    site.add(1, "a", START)
    site.add(1, "b", START)
    (planted := site.files / str(seals.Name(Stream("a", "calls"), "2024-03-01", 1))).parent.mkdir(parents=True)
    planted.write_text("not a segment")
    with pytest.raises(ToolcribError, match=r"calls-0+1\.jsonl\.gz was changed"):
        await site.flush()
    assert story(await site.archived("b")) == [1] and site.redis.client.xlen(KEY) == 1


async def test_an_archive_is_not_continued_with_another_key(site):
    site.add(1)
    await site.flush()
    before, site.key = (site.files / "checkpoint").read_bytes(), keys.from_folder(site.folder / "other")
    with pytest.raises(ToolcribError, match="signed with another key"):
        await site.flush()
    assert (site.files / "checkpoint").read_bytes() == before


async def test_the_key_is_made_once_in_an_empty_secret(space, monkeypatch, tmp_path):
    config = json.loads(space.system.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = space.name
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    with pytest.raises(ToolcribError, match="there is no Secret"):
        await keys.from_secret("key", kubeconfig)
    await space.kubectl("create", "secret", "generic", "key")
    one, two = [(await keys.from_secret("key", kubeconfig)).public_key() for _ in range(2)]
    shown = await space.kubectl("get", "secret/key", "-o", 'go-template={{index .data "audit.pub" | base64decode}}')
    (tmp_path / "public").write_text(shown.stdout)
    assert one == two == keys.public(tmp_path / "public")


@pytest.mark.parametrize("address", ["/tmp/audit", "file://audit", "https://example.com/a", "s3://me:PLANTED@bucket"])
def test_a_bad_address_is_refused_without_being_quoted(address):
    with pytest.raises(ToolcribError, match="must be s3://") as refusal:
        Archive(address)
    assert "PLANTED" not in str(refusal.value)


async def test_the_program_outlasts_redis_sends_opentelemetry_logs_and_archives_the_rest_as_it_stops(site):
    logs = []

    async def collect(request):
        (resource,) = ExportLogsServiceRequest.FromString(await request.read()).resource_logs
        logs.extend(resource.scope_logs[0].log_records)
        return web.Response()

    await (runner := web.ServerRunner(web.Server(collect))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await site.redis.stop()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{runner.addresses[0][1]}"}
        program = await stack.enter_async_context(site.program(**endpoint))
        assert b"records wait in Redis" in await program.stderr.readline()
        await site.redis.start()
        await until((site.files / "checkpoint").exists)
        site.add(3, at=START)
        program.send_signal(signal.SIGTERM)
        assert await program.wait() == 0
    assert [json.loads(log.body.string_value) for log in logs] == await site.archived() and len(logs) == 3
    assert (logs[0].event_name, logs[0].time_unix_nano) == ("toolcrib.call", START * 1e9)
    assert "either --key-folder or" in (await toolcrib("archiver", check=False)).stderr
