import pytest

from tests.harness import policy, tool


@pytest.fixture
def allowed(offline):
    """Those of the queries that a rule on `readOnly` lets run. `more` is what the rule passes after the text."""

    async def ask(more, *queries):
        box = await offline(tool("t"), policy("p", {"action": "Deny", "when": f"!sql(args.sql{more}).readOnly"}))
        return tuple([query for query in queries if (await box.call("t", {"sql": query})).status == "ok"])

    return ask


@pytest.mark.parametrize("dialect", ["", "bigquery", "duckdb", "mysql", "postgres", "snowflake", "sqlite", "tsql"])
async def test_a_function_is_read_only_only_if_it_is_known(allowed, dialect):
    pure = (
        "SELECT COUNT(*), round(avg(a), 2), coalesce(max(b), 0), lower(trim(c)), nullif(d, '') FROM t",
        "SELECT row_number() OVER (ORDER BY a), substring(b, 1, 2), CAST(c AS DECIMAL(9, 2)), date(d) FROM t",
        "WITH c(x) AS (SELECT abs(-1)) SELECT x FROM c WHERE EXISTS (SELECT 1) AND x IN (1, 2)",
    )
    unknown = (
        "SELECT drop_chunks('metrics', '2020-01-01')",
        "SELECT DropGeometryTable('roads')",
        "SELECT cron.schedule('* * * * *', 'DELETE FROM t')",
        "SELECT mine.lower(a) FROM t",
        "SELECT * FROM drop_chunks('metrics')",
        "SELECT * FROM t, LATERAL purge(t.a) p",
        "SELECT count(purge(a)) FROM t",
        "SELECT 1 FROM t ORDER BY (SELECT purge())",
        "SELECT * FROM t LIMIT purge(1)",
        "SELECT a -> purge(1) FROM t",
    )
    assert await allowed(f", '{dialect}'", *pure, *unknown) == pure


@pytest.mark.parametrize("more", ["", ", 'postgres'"])
async def test_postgres_cannot_call_an_unknown_function_as_if_it_were_a_field(allowed, more):
    fields = (
        "SELECT t.purge, s.t.purge, pg_catalog.now() FROM s.t",
        "SELECT e.key, e.value, (e).* FROM t, jsonb_each(t.a) e",
        "SELECT g.n, h.h FROM generate_series(1, 2) g(n), generate_series(1, 2) h",
    )
    calls = (
        "SELECT ('roads').dropgeometrytable",
        "SELECT (name).dropgeometrytable FROM t",
        "SELECT names[1].dropgeometrytable FROM t",
        "SELECT x.dropgeometrytable FROM unnest(ARRAY['roads']) x",
        "SELECT x.dropgeometrytable FROM t, LATERAL lower(t.name) X",
        "SELECT x.dropgeometrytable FROM t, LATERAL unnest(t.names) x",
        "SELECT x.dropgeometrytable FROM ROWS FROM (lower('roads')) x",
        "SELECT lower.dropgeometrytable FROM pg_catalog.lower('roads')",
    )
    assert await allowed(more, *fields, *calls) == fields


@pytest.mark.parametrize("more", [", 'postgres', ['Score', 'geo.distance']", ", ['Score', 'geo.distance']"])
async def test_a_rule_can_name_more_functions(allowed, more):
    named = ("SELECT score(a), GEO.distance(a, b), count(*) FROM t", "SELECT s.total, (a).score FROM score(1) s")
    others = ("SELECT distance(a, b)", "SELECT other.score(a)", "SELECT score(purge())", "DELETE FROM t WHERE score(a)")
    assert await allowed(more, *named, *others) == named
    assert await allowed(", 'postgres'", *named) == ()


@pytest.mark.parametrize("more", ["", ", 'postgres'"])
async def test_the_distances_of_pgvector_are_read_only(allowed, more):
    signs = ("<->", "<#>", "<+>", "<=>", "<~>", "<%>")
    queries = tuple(f"SELECT id, (v {sign} '[1,2]') * -1 FROM items ORDER BY v{sign}'[1]'::vector\n" for sign in signs)
    assert await allowed(more, *queries, "SELECT v <#> purge()", "SELECT v <#> w; DELETE FROM t") == queries
    assert await allowed(", 'postgres'", "SELECT id FROM items ORDER BY v <#> $1::vector\nLIMIT 5")


async def test_a_write_cannot_hide_behind_a_distance_that_mysql_reads_as_a_comment(allowed):
    for more in ("", ", 'mysql'"):
        assert await allowed(more, "SELECT 1 <#> '\n2; DELETE FROM t; -- '") == ()
