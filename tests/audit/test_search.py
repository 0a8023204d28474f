import csv
import io
import json
import math
import random
import time

import pytest

from tests.audit.rig import DAY, START
from tests.harness import toolcrib
from toolcrib.admin.audit import Entry, Query, Trail, archiver, moment, seals
from toolcrib.cli import audit as command
from toolcrib.cli.audit_output import Printer
from toolcrib.core.errors import RedisUnavailable, ToolcribError

USERS = ["carol", "carol2", 'É"\\', "Ünï"]


@pytest.fixture
async def trail(site, monkeypatch):
    """Its archiver writes small segments, and leaves next to nothing in Redis."""
    monkeypatch.setattr(archiver, "KEPT_IN_REDIS", 20)
    monkeypatch.setattr(seals, "SEGMENT_BYTES", 4000)
    site.redis.client.config_set("stream-node-max-entries", 1)
    async with Trail.open() as opened:
        yield opened


async def paged(trail, query, limit, **options):
    found, cursor = [], None
    while True:
        entries, cursor = await trail.page(query, limit, cursor, **options)
        assert len(entries) <= limit
        found += entries
        if cursor is None:
            return found[::-1]


async def test_any_query_gives_what_a_plain_filter_would_from_archive_and_stream_alike(site, trail):
    chance, made = random.Random(1), []
    for step in range(150):
        at = START + step * DAY / 30
        for namespace in chance.sample("abc", chance.randint(1, 3)):  # Streams get records at the same position.
            user, late = chance.choice(USERS), chance.choice([0, 0, 0, 3 * DAY])
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at - late))
            fields = {"time": when, "caller": {"user": user}, "arguments": {"user": "carol"}, "tool": f"x{step % 2}"}
            for index, number in enumerate(site.add(chance.randint(1, 4), namespace, at, **fields)):
                made.append((at, index, namespace, f"w-{namespace}-{number}", user, fields["tool"], at - late))
        if step in (40, 120):
            await site.flush()
    assert await trail.namespaces() == ["a", "b", "c"] and site.redis.client.xlen("toolcrib:a:audit") < 100
    for _ in range(20):
        namespaces, user = chance.sample("abc", chance.randint(1, 3)), chance.choice([None, *USERS])
        tool, text = chance.choice([None, "x1"]), chance.choice(["", "", "üNÏ X0", "user"])
        since, until = (chance.choice([end, START + chance.randrange(150) * DAY / 30]) for end in (-math.inf, math.inf))
        query = Query(namespaces, chance.choice([[], ["call"]]), tool, user, text=text, since=since, until=until)
        expected = [
            id
            for _, _, namespace, id, its_user, its_tool, when in sorted(made)
            if namespace in namespaces and user in (None, its_user) and tool in (None, its_tool)
            if since <= when < until and (not text or (text != "user" and (its_user, its_tool) == ("Ünï", "x0")))
        ]
        scanned = [entry async for entry in trail.scan(query)]
        assert [entry.record["id"] for entry in scanned] == expected
        assert await paged(trail, query, chance.choice([37, 500]), patience=chance.choice([0.005, 99, 99])) == scanned


async def test_a_search_misses_and_repeats_nothing_when_records_move_to_the_archive_under_it(site, trail, monkeypatch):
    monkeypatch.setattr(seals, "SEGMENT_BYTES", 100_000)
    numbers, query = site.add(2500, at=START), Query(["a"], ["call"])
    search = trail.scan(query)
    first, (newest, cursor) = await anext(search), await trail.page(query, 100)
    await site.flush()
    assert [entry.record["number"] for entry in (first, *[entry async for entry in search])] == numbers
    older, _ = await trail.page(query, 9999, cursor)
    assert [entry.record["number"] for entry in newest + older] == numbers[::-1]


async def test_the_archive_is_believed_over_the_stream(site, trail):
    site.add(3, at=START)
    await site.flush()
    site.redis.client.xdel("toolcrib:a:audit", f"{int(START * 1000)}-1")
    assert len([entry async for entry in trail.scan(Query(["a"]))]) == len(await paged(trail, Query(["a"]), 9)) == 3


async def test_following_goes_on_from_where_a_search_ends(site, trail):
    query = Query(["a", "b"])
    site.add(2)
    ends = await trail.ends(query)
    site.add(1)
    await site.flush()
    assert (
        len((await trail.page(query, ends=ends)).entries) == len([e async for e in trail.scan(query, ends=ends)]) == 2
    )
    assert [entry.record["number"] for entry in await anext(trail.follow(query, ends, print))] == [3]


async def test_a_page_reads_only_the_segments_near_it(site, trail, monkeypatch):
    for day in range(3):
        site.add(200, at=START + day * DAY)
    await site.flush()
    fetched, read = [], type(site.archive).read
    monkeypatch.setattr(type(site.archive), "read", lambda self, name: fetched.append(name) or read(self, name))
    (entry,), _ = await trail.page(Query(["a"]), 1, f"{int(START + DAY) * 1000}-100/a/calls")
    assert entry.record["number"] == 300 and len(fetched) < 4
    fetched.clear()
    assert len(await site.archived(since=START + DAY + 999, until=START + 2 * DAY)) == 0
    assert {name.day for name in fetched} == {"2024-03-02"}
    nothing, cursor = await trail.page(Query(["a"], user="nobody"), patience=0)
    assert not nothing and cursor
    for cursor in ("", "1-1/a/x", "1/a/calls", f"{2**64}-0/a/calls"):
        with pytest.raises(ToolcribError, match="not a cursor"):
            await trail.page(Query(["a"]), 1, cursor)


async def test_with_redis_away_the_command_reads_the_archive_and_says_what_it_leaves_out(site, trail):
    site.add(150, at=time.time() - 80 * DAY)
    await site.flush()
    await site.redis.stop()
    with pytest.raises(RedisUnavailable):
        await trail.page(Query(["a"]))
    done = await toolcrib("audit", "-A", "--since=90d")
    assert len(done.stdout.splitlines()) == 151 and done.stderr.count("not yet archived are left out") == 1
    await site.redis.start()


def test_an_age_may_be_in_days():
    assert round(time.time() - moment("1d1h5m")) == 90_300
    for text in ("yesterday", "0d", "d"):
        with pytest.raises(ToolcribError, match="neither an age"):
            moment(text)


def test_text_stays_text_in_a_spreadsheet(capsys):
    marked = ["=1+1", "+1", "-1", "@a", " =1", "\t=1", "＝1", "007", "1e5", "'a", "TRUE", "MARCH1", '"=1']  # noqa: RUF001
    plain = ["carol", "maria1", "a,b;c", "Émile", "{}"]
    record = {"time": "2024-03-01T00:00:00Z", "event": "call", "seconds": 0.5, "result": "a\r\n=1"}
    entries = [Entry("", "", record | {"caller": {"user": user}}) for user in marked + plain]
    Printer("csv", namespaces=False).print(entries)
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["user"] for row in rows] == [f"'{user}".replace("\t", "\\t") for user in marked] + plain
    assert (rows[0]["time"], rows[0]["seconds"], rows[0]["result"]) == (record["time"], "0.5", r"a\r\n=1")


async def test_a_long_search_shows_progress_apart_from_its_records(site, trail, monkeypatch, capsys):
    monkeypatch.setattr(command, "_QUIET_SECONDS", 0)
    site.add(2, at=START)
    await site.flush()
    await command._print(trail, Query(["a"]), None, Printer("json", namespaces=False), follow=False)
    printed, said = capsys.readouterr()
    assert said == "Reading 2024-03-01\n" and len([*map(json.loads, printed.splitlines())]) == 2
