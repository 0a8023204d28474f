import json
import random

from tests.toolbox.own_redis import own_redis
from toolcrib.admin.audit import Query, Trail


async def test_pages_and_scans_agree(tmp_path, monkeypatch):
    chance, made = random.Random(1), []
    async with own_redis(tmp_path) as server:
        monkeypatch.setenv("TOOLCRIB_REDIS_URL", server.url)
        for n in range(2500):
            namespace, user = chance.choice("ab"), chance.choice(["carol", "dave", 'é"'])
            record = {"time": "2020-01-01T00:00:00Z", "tool": "t", "status": "ok", "caller": {"user": user}}
            server.client.xadd(f"toolcrib:{namespace}:audit", {"record": json.dumps(record | {"seconds": n})}, f"1-{n}")
            made.append((n, user))
        async with Trail.open() as trail:
            assert await trail.namespaces() == ["a", "b"]
            for wanted in ({"user": 'é"'}, {"text": 'É"'}):
                query, paged, cursor = Query(["a", "b"], ["call"], **wanted), [], None
                while True:
                    entries, cursor = await trail.page(query, 300, cursor)
                    paged += entries
                    if not cursor:
                        break
                assert [entry async for entry in trail.scan(query)] == paged[::-1]
                assert [entry.record["seconds"] for entry in paged[::-1]] == [n for n, user in made if user == 'é"']
