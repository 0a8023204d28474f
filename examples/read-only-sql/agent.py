"""Makes the calls that a model might, and prints what it would be told."""

import asyncio
import itertools
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import aiohttp

from toolcrib import Toolbox

SHOP = """
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price REAL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, product_id INTEGER, quantity INTEGER);
CREATE TABLE staff (name TEXT, salary INTEGER);
INSERT INTO products VALUES (1, 'hammer', 12.5), (2, 'saw', 20), (3, 'drill', 89);
INSERT INTO orders VALUES (1, 1, 2), (2, 3, 1);
"""
CALLS = [
    ("database_query", {"sql": "SELECT name FROM products ORDER BY price", "page_size": 2}),
    ("database_query", {"sql": "SELECT * FROM orders", "page_size": 5000}),
    ("database_query", {"sql": "SELECT 1; DROP TABLE orders"}),
    ("database_query", {"sql": "SELECT * FROM staff"}),
    ("fetch", {"url": "https://docs.python.org@localhost/"}),
]


def query_tool(file: Path):
    def database_query(sql: str, page: int, page_size: int) -> dict:
        # The policy explains a refusal to the model. The connection is what makes a write impossible.
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            deadline = time.monotonic() + 5
            database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
            database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            cursor = database.execute(sql)
            rows = [list(row) for row in itertools.islice(cursor, (page - 1) * page_size, page * page_size + 1)]
            columns = [column[0] for column in cursor.description]
        return {"columns": columns, "rows": rows[:page_size], "more": len(rows) > page_size}

    return database_query


async def fetch(url: str) -> dict:
    # The policy saw only this URL, so a redirect goes back to the model, whose next call is checked in turn.
    async with aiohttp.ClientSession() as session, session.get(url, allow_redirects=False) as response:
        body = b""
        while chunk := await response.content.read(20_000 - len(body)):
            body += chunk
    location = response.headers.get("Location")
    return {"status": response.status, "location": location, "text": body.decode(errors="replace")}


async def main(file: Path) -> None:
    with closing(sqlite3.connect(file)) as database:
        database.executescript(SHOP)
    async with Toolbox.from_files(Path(__file__).with_name("tools.yaml"), agent="analyst") as box:
        box.register(query_tool(file))
        box.register(fetch)
        for name, arguments in CALLS:
            result = await box.call(name, arguments)
            print(f"{name} {arguments}\n  {result.status}: {result.text}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "shop.db")))
