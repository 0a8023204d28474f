import contextlib
import logging
import random
import sqlite3
import sys

import pytest

from tests.harness import run
from toolcrib.policy.sql.facts import MAX_LENGTH, check_dialect, facts
from toolcrib.policy.sql.text import DIALECTS

EVERY = ("", *DIALECTS)


def cases(table):
    return [(dialect, text) for dialect, texts in table.items() for text in texts]


@pytest.mark.parametrize("dialect", EVERY)
def test_every_dialect_tells_reads_from_writes(dialect):
    for text in [
        "SELECT 1;",
        "select 'it''s; DROP TABLE t' -- ; DELETE FROM t\r\n/* ' */".replace(
            "''", "" if dialect == "bigquery" else "''"
        ),
        "(SELECT a FROM t) UNION ALL (SELECT b FROM u)",
        "WITH c AS (SELECT a FROM t) SELECT count(*), replace(a, 'x', 'y') FROM c GROUP BY a",
        "SELECT CASE WHEN a THEN 1 END, CAST(b AS DECIMAL(9, 2)), sum(c) OVER (ORDER BY d) FROM t WHERE e LIKE 'é%'",
        "EXPLAIN SELECT 1",
    ]:
        assert facts(text, dialect)["readOnly"], text
    for text in [
        "SELECT 1; SELECT 2",
        "SELECT 1; DROP TABLE t",
        "INSERT INTO t SELECT 1",
        "UPDATE t SET a = 1",
        "REPLACE INTO t VALUES (1)",
        "CREATE TABLE t AS SELECT 1",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
        "WITH c AS (SELECT 1) DELETE FROM t",
        "SELECT * INTO u FROM t",
        "SELECT * FROM t INTO OUTFILE 'x'",
        "SELECT * FROM (SELECT * FROM t FOR UPDATE) x",
        "PRAGMA user_version = 1",
        "ATTACH 'x' AS y",
        "CALL p()",
        "SET a = 1",
        "VACUUM",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SELECT 1 /*! INTO OUTFILE 'x' */",
        "SELECT 1 /*M! INTO OUTFILE 'x' */",
        "SELECT NextVal('s')",
        "SELECT s.nextval",
        "SELECT NEXT VALUE FOR s",
        "SELECT pg_catalog.setval /**/ ('s', 1)",
        "SELECT (42).pg_terminate_backend",
        "SELECT ('s').nextval",
        "SELECT (1 + 1).pg_sleep",
        "SELECT 1 FROM t ORDER BY lo_import('x')",
        "SELECT * FROM dblink_exec('a', 'b')",
        "SELECT query_to_xml('DELETE FROM t', true, true, '')",
        "SELECT load_extension('x')",
        "SELECT * FROM pragma_optimize",
    ]:
        assert not facts(text, dialect)["readOnly"], text


@pytest.mark.parametrize(
    ("dialect", "text"),
    cases(
        {
            "": [
                r"SELECT 'a\'; DELETE FROM t; --'",
                r"SELECT 'a\''; DELETE FROM t; -- '",
                "SELECT 1 # '\n; DELETE FROM t; -- '",
                "SELECT 1 /* /* */ ; DELETE FROM t; -- */",
                "SELECT 1 /* /* */ ' */ ; DELETE FROM t; -- '",
                "SELECT $$'$$; DELETE FROM t; -- '",
                "SELECT a['], 1; DELETE FROM t; -- ']",
                "SELECT 1 --1; DELETE FROM t",
                "SELECT 1 -- \r; DELETE FROM t",
                "SELECT 1 -- \r'\n; DELETE FROM t; -- '",
                "SELECT 1 DELETE FROM t",
                "SELECT @a := 1",
            ],
            "postgres": [
                r"SELECT E'\''; DELETE FROM t; -- '",
                "SELECT E'a'\n'\\''; DELETE FROM t; -- '",
                r"""SELECT U&"nextv\0061l"('s')""",
                """SELECT "nextval"('s')""",
                "SELECT 1 AS a$$; DELETE FROM t; -- $$",
            ],
            "mysql": ["SELECT 1 --1; DELETE FROM t", "SELECT 1 INTO @a", "SELECT * FROM t LOCK IN SHARE MODE"],
            "sqlite": ["SELECT :a(');DELETE FROM t;--')", r"SELECT '\'; DELETE FROM t; --'"],
            "tsql": ["SELECT 1 SHUTDOWN", "SELECT * FROM t WITH (UPDLOCK)", "SELECT @a = 1"],
        }
    ),
)
def test_a_write_cannot_hide_in_what_databases_read_differently(dialect, text):
    assert not facts(text, dialect)["readOnly"]


@pytest.mark.parametrize(
    ("dialect", "text"),
    cases(
        {
            "": [r"SELECT a::numeric(9, 2), b[1], 'x\d#$$' FROM t WHERE c = :c AND d = ?", "VALUES (1)"],
            "postgres": [r"SELECT $x$'; DROP$x$, E'\'', '\', a #> '{b}', ARRAY['c'], t.sleep FROM t WHERE d = $1"],
            "mysql": [r"SELECT 'it\'s', `a b` FROM t # ; DROP TABLE t"],
            "sqlite": [r"SELECT [a b], `c` FROM t WHERE d LIKE 'x' ESCAPE '\' --note", "EXPLAIN QUERY PLAN SELECT 1"],
            "tsql": ["SELECT TOP 3 [delete] FROM t WITH (NOLOCK)"],
        }
    ),
)
def test_a_dialect_admits_its_own_syntax(dialect, text):
    assert facts(text, dialect)["readOnly"]


@pytest.mark.parametrize(
    "text",
    [
        *["", " ;", "-- nothing", "hello", "SELECT 'a", "SELECT (", "SELECT 1\0", "SHOW TABLES", "SELECT\xa01"],
        *["SELECT 1 IN [secrets]", "SELECT 1 NOT IN[secrets]", "SELECT * FROM [secrets]", "SELECT 1 IN c[1]"],
        pytest.param("SELECT " + "(" * 5000 + "1" + ")" * 5000, id="deep"),
    ],
)
def test_text_that_is_not_understood_has_no_other_fact(text):
    assert facts(text) == {"readOnly": False}


@pytest.mark.parametrize(
    ("dialect", "text", "tables"),
    [
        ("", 'SELECT * FROM B, Db.S.a JOIN "C" ON 1 = 1', ["C", "b", "db.s.a"]),
        ("", "WITH c AS (SELECT * FROM t) SELECT * FROM c, s.c", ["s.c", "t"]),
        ("", "WITH t AS (SELECT * FROM t) SELECT * FROM t", ["t"]),
        ("", "WITH T AS (SELECT 1) SELECT * FROM t", ["t"]),
        ("", "SELECT * FROM (WITH t AS (SELECT 1) SELECT * FROM t) x, t", ["t"]),
        ("", "WITH c AS (SELECT 1) SELECT * FROM c UNION SELECT * FROM c", []),
        ("", "WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c) SELECT * FROM c", []),
        ("", "WITH t AS (SELECT 1) DELETE FROM t", ["t"]),
        ("", "SELECT * FROM (TABLE secrets) s WHERE 1 IN (TABLE b)", ["b", "secrets"]),
        ("", "SELECT * FROM a; DROP TABLE b", ["a", "b"]),
        ("postgres", "WITH a AS (SELECT * FROM b), b AS (SELECT 1) SELECT * FROM a", ["b"]),
        ("postgres", "SELECT * FROM generate_series(1, 2), unnest(a), LATERAL report(1), s.f(2)", ["report", "s.f"]),
        ("sqlite", "WITH a AS (SELECT * FROM b), B AS (SELECT 1) SELECT * FROM a", []),
        ("sqlite", "SELECT 1 IN a, 1 IN main.b, 1 IN 'c' FROM \"D\", [E], 'f'", ["a", "c", "d", "e", "f", "main.b"]),
        ("sqlite", "SELECT * FROM pragma_table_info('t'), json_each('[]')", ["pragma_table_info"]),
        ("mysql", "SELECT * FROM Orders, `a`.`B`", ["Orders", "a.B"]),
        ("snowflake", 'SELECT * FROM orders, "b"', ["ORDERS", "b"]),
        ("duckdb", "SELECT * FROM 'a.csv', read_csv('b.csv')", ["a.csv", "read_csv"]),
        ("bigquery", "SELECT * FROM `p.d.T`", ["p.d.T"]),
    ],
)
def test_tables_are_the_real_ones(dialect, text, tables):
    assert facts(text, dialect)["tables"] == tables


@pytest.mark.parametrize(
    ("text", "depth", "union"),
    [
        ("SELECT 'UNION'", 0, False),
        ("(SELECT 1) UNION ALL (SELECT 2)", 0, True),
        ("WITH c AS (SELECT 1) SELECT * FROM c", 1, False),
        ("SELECT (SELECT 1), (SELECT 2)", 1, False),
        ("SELECT * FROM (SELECT 1 WHERE EXISTS (SELECT 1 UNION SELECT 2)) x", 2, True),
    ],
)
def test_depth_counts_queries_inside_queries(text, depth, union):
    assert (facts(text)["depth"], facts(text)["hasUnion"]) == (depth, union)


def test_functions_keep_the_names_that_were_written():
    text = "WITH c(x) AS (SELECT IFNULL(a, 1), s.Lower(b), CAST(d AS CHAR(3)) FROM t) "
    text += "SELECT COUNT(*) FROM c WHERE x IN (1)"
    assert facts(text)["functions"] == ["cast", "count", "ifnull", "s.lower"]
    assert facts("SELECT char(65), a::char(2)")["functions"] == ["char"]


def test_limits_and_unknown_dialects_are_named():
    assert facts("SELECT 1".ljust(MAX_LENGTH))["readOnly"]
    with pytest.raises(ValueError, match="16,384 characters"):
        facts("SELECT 1".ljust(MAX_LENGTH + 1))
    for attempt in (check_dialect, lambda name: facts("SELECT 1", name)):
        with pytest.raises(ValueError, match="mysql, postgres"):
            attempt("postgresql")


def test_changing_an_answer_does_not_change_the_next():
    facts("SELECT * FROM t")["tables"].clear()
    assert facts("SELECT * FROM t")["tables"] == ["t"]


def test_the_sql_is_never_logged(caplog):
    with caplog.at_level(logging.DEBUG):
        facts("CALL hunter2()")
        facts("SELECT a -> '$[hunter2' FROM t", "sqlite")
        logging.getLogger("sqlglot").warning("the host's own")
    assert caplog.messages == ["the host's own"]


async def test_sqlglot_is_imported_only_when_it_is_needed():
    program = "import sys, toolcrib.policy.sql.facts as s; s.check_dialect('mysql'); print('sqlglot' in sys.modules)"
    assert (await run(sys.executable, "-c", program)).stdout == "False\n"


def random_sql(choose):
    def name():
        return choose(["{}", "{}", "{}", '"{}"', "[{}]", "`{}`", "'{}'", "main.{}"]).format(choose("abcAB"))

    def noise():
        marks = ["'", '"', "\\", "--", "/*", "*/", "#", "\r", "\n", "]", "`", ")", ";", " ", ",(SELECT x FROM c)"]
        return "".join(choose([*marks, ";DELETE FROM a;"]) for _ in range(choose(range(4))))

    def value(depth):
        plain = [lambda: "1", lambda: choose(["'{}'", "1/*{}*/", "1 -- {}\n", "1 [{}]", ":p({})"]).format(noise())]
        nested = [
            lambda: f"({query(depth - 1)})",
            lambda: f"1 {choose(['IN', 'NOT IN'])} {name()}",
            lambda: choose(["coalesce(NULL, {})", "trim({})", "CAST({} AS TEXT)", "-{}"]).format(value(depth - 1)),
        ]
        return choose(plain + nested * (depth > 0))()

    def query(depth):
        source = f"({query(depth - 1)})" if depth > 0 and choose([0, 0, 1]) else name()
        text = f"SELECT {value(depth)} FROM {source}"
        text += choose(["", "", f", {name()} j", f" JOIN ({name()}) k", f" UNION SELECT x FROM {name()}"])
        if depth > 0 and choose([0, 0, 1]):
            ctes = ", ".join(f"{cte}(x) AS ({query(depth - 1)})" for cte in choose(["a", "B", "ab", "cb"]))
            text = f"WITH {choose(['', 'RECURSIVE '])}{ctes} {text}"
        return text

    start = choose([""] * 8 + ["INSERT INTO a ", "CREATE TABLE d AS ", "DELETE FROM b; "])
    return start + query(choose([0, 1, 2])) + choose(["", "", noise()])


@pytest.mark.parametrize("dialect", ["", "sqlite"])
def test_sqlite_agrees_with_every_query_that_is_judged_read_only(dialect):
    choose, completed, seen = random.Random(4).choice, 0, []
    reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}

    def authorize(action, table, column, database, inside):
        seen.append((action, table, column))
        return sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE a(x); CREATE TABLE b(x); CREATE TABLE c(x)")
        # A table that gives no column is reported just as a CTE is, so the query's program says what it opens.
        pages = dict(database.execute("SELECT rootpage, name FROM sqlite_master"))
        database.set_authorizer(authorize)
        database.set_progress_handler(lambda: True, 10_000)
        for text in (random_sql(choose) for _ in range(3000)):
            if not (found := facts(text, dialect))["readOnly"]:
                continue
            seen.clear()
            opened = set()
            with contextlib.suppress(sqlite3.Error):
                database.executescript(text)
                opened = {pages[row[3]] for row in database.execute(f"EXPLAIN {text}") if row[1] == "OpenRead"}
                completed += 1
            assert {action for action, _, _ in seen} <= reading, text
            read = {table for action, table, column in seen if action == sqlite3.SQLITE_READ and column}
            assert read | opened <= {table.lower().removeprefix("main.") for table in found["tables"]}, text
    assert completed > 100
