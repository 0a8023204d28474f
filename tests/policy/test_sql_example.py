import re
import runpy
import sqlite3
import sys
from contextlib import closing

import pytest
import yaml
from aiohttp import web

from tests.harness import ROOT, run, samples, tool
from toolcrib import Toolbox

EXAMPLE = ROOT / "examples/read-only-sql"
AGENT = runpy.run_path(str(EXAMPLE / "agent.py"))


async def test_the_example_reads_a_page_and_refuses_the_rest():
    output = (await run(sys.executable, EXAMPLE / "agent.py")).stdout
    assert re.findall(r"^  (\w+):", output, re.MULTILINE) == ["ok", "invalid", "denied", "denied", "denied"]
    for words in ("hammer", "Only one SELECT", "Only products and orders", "not on the allow-list"):
        assert words in output
    assert "drill" not in output


def test_the_query_tool_pages_and_cannot_write_even_with_no_policy(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(AGENT["SHOP"])
    query = AGENT["query_tool"](tmp_path / "shop.db")
    assert query("SELECT id FROM products", 1, 2) == {"columns": ["id"], "rows": [[1], [2]], "more": True}
    assert query("SELECT id FROM products", 2, 2) == {"columns": ["id"], "rows": [[3]], "more": False}
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        query("DELETE FROM orders", 1, 2)


async def test_fetch_reaches_only_the_listed_site_even_when_redirected(tmp_path, upstreams):
    listed, other = await upstreams(), await upstreams()
    host, port = listed.address.split(":")
    text = (EXAMPLE / "tools.yaml").read_text().replace("'https'", "'http'").replace("443", port)
    (tmp_path / "tools.yaml").write_text(text.replace("'docs.python.org', 'www.sqlite.org'", repr(host)))

    async def redirect(request):
        return web.Response(status=302, headers={"Location": other.url}, text="x" * 50_000)

    listed.answer = redirect
    async with Toolbox.from_files(tmp_path / "tools.yaml") as box:
        box.register(AGENT["fetch"])
        result = await box.call("fetch", {"url": listed.url})
        assert result.value == {"status": 302, "location": other.url, "text": "x" * 20_000}
        for url in (other.url, f"http://{listed.address}@{other.address}", f"{listed.url}\\@{other.address}"):
            assert (await box.call("fetch", {"url": url})).status == "denied"
    assert (len(listed.requests), other.requests) == (1, [])


async def test_the_rules_in_the_manual_allow_only_what_they_list(offline):
    policies = map(yaml.safe_load, samples("docs/reference/sql-and-url.md", "yaml"))
    box = await offline(tool("query"), tool("fetch"), *policies)
    for name, arguments, status in [
        ("query", {"sql": "SELECT count(*) FROM orders"}, "ok"),
        ("query", {"sql": "SELECT billing.net_total(id) FROM orders"}, "ok"),
        ("query", {"sql": "SELECT * FROM staff"}, "denied"),
        ("query", {"sql": "SELECT my_function() FROM orders"}, "denied"),
        ("query", {"sql": "DELETE FROM orders"}, "denied"),
        ("query", {"sql": "not SQL at all"}, "denied"),
        ("fetch", {"url": "https://Docs.Example.com/a"}, "ok"),
        ("fetch", {"url": "https://docs.example.com@other.example/"}, "denied"),
        ("fetch", {"url": "docs.example.com"}, "denied"),
    ]:
        assert (await box.call(name, arguments)).status == status, arguments
