"""Parses SQL with sqlglot, and reads the facts from its tree."""

import contextvars
import itertools
import logging
import re
import string
from collections.abc import Iterator
from typing import Any

from sqlglot import Dialect, Token, TokenType, exp

from toolcrib.policy.sql.functions import is_pure

_MAX_NODES = 20_000  # Counts abandoned attempts too, so it also bounds the parser's backtracking.
_QUERIES = (exp.Query, exp.Values)
_CHANGES = (exp.DML, exp.Create, exp.Drop, exp.Alter, exp.TruncateTable)
_EFFECTS = (*_CHANGES, exp.Into, exp.Lock, exp.NextValueFor)
_SUBSCRIPTED = (TokenType.VAR, TokenType.IDENTIFIER, TokenType.ARRAY, TokenType.R_BRACKET, TokenType.R_PAREN)
_EXPLAIN = re.compile(r"\A\s*+EXPLAIN\s++(?:QUERY\s++PLAN\s|ANALYZE\s)?", re.IGNORECASE)
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_ASCII_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)

# These need no brackets: `sequence.nextval` in Oracle and Snowflake, `(42).pg_cancel_backend` in Postgres.
_ACTING_ATTRIBUTE = re.compile(
    r"nextval|setval|set_config|setseed|dblink\w*|(query|cursor|table|schema|database)_to_xml\w*|ts_stat|ts_rewrite"
    r"|lo_(import|export|creat|create|unlink|put|from_bytea|open|truncate|truncate64)|lowrite|txid_current"
    r"|brin_(de)?summarize\w+|gin_clean_pending_list|pg_(terminate|cancel|reload|rotate|switch|promote|create|drop"
    r"|copy|advisory|try_advisory|notify|sleep|backup|start|stop|wal_replay|replication|logical|log|import|export"
    r"|file|read|ls|stat_reset|stat_statements_reset|current_xact_id|truncate|restore|clear)(_\w+)?"
)
# The columns of the built-in functions that give rows, such as `jsonb_each` and SQLite's `pragma_table_info`.
_FUNCTION_COLUMNS = {
    *("*", "key", "value", "ordinality", "type", "atom", "id", "parent", "fullkey", "path", "index"),
    *("cid", "name", "notnull", "dflt_value", "pk"),
}
# Any other function in FROM may read data (in SQLite it may be a table), so it counts as a table.
_ROWS_FROM_ARGUMENTS = re.compile(
    r"generate_series|unnest|range|flatten|string_split|regexp_split_to_table"
    r"|jsonb?_(each|tree|array_elements|object_keys|to_record|to_recordset|table)(_text)?"
)
# SQL Server needs no semicolon, and sqlglot reads `SELECT 1 DELETE FROM t` as a column with an alias.
_STARTS_STATEMENT = re.compile(
    r"alter|backup|begin|checkpoint|commit|create|dbcc|declare|delete|deny|drop|exec|execute|grant|insert|kill|merge"
    r"|reconfigure|restore|revert|revoke|rollback|set|setuser|shutdown|truncate|update|use|waitfor"
)

# sqlglot's warnings quote the SQL. Those that the host program's own use of it causes are left alone.
_parsing = contextvars.ContextVar("parsing", default=False)
logging.getLogger("sqlglot").addFilter(lambda record: not _parsing.get())


def read(text: str, dialect: str, pure: frozenset[str]) -> dict[str, Any] | None:
    """The facts of text that has no comments, or None if it is not understood. `pure` is as for `sql.facts`."""
    grammar = Dialect.get_or_raise(dialect)
    try:
        tokens, trees = _parse(_EXPLAIN.sub("", text), grammar)
    except Exception:  # Odd input makes sqlglot raise all kinds, RecursionError among them.
        return None
    nodes = [node for tree in trees for node in tree.walk()]
    if not trees or not all(isinstance(tree, _QUERIES + _CHANGES) for tree in trees) or _misread(tokens, nodes):
        return None
    if not dialect and _may_quote_a_name(tokens):
        return None
    functions = set(_functions(tokens, nodes, grammar))
    called = functions.union(_field_calls(nodes, pure)) if dialect in ("", "postgres") else functions
    acts = not all(is_pure(name, dialect) for name in called - pure)
    tables, depth = _sources(trees, dialect)
    if "" in tables:  # Rows come from something that has no name.
        return None
    acts = acts or "pragma_optimize" in {name.rpartition(".")[2].lower() for name in tables}
    return {
        "readOnly": len(trees) == 1 and not acts and not any(_acts(node, dialect) for node in nodes),
        "tables": sorted(tables),
        "hasUnion": any(isinstance(node, exp.Union) for node in nodes),
        "depth": depth,
        "functions": sorted(functions),
    }


def _parse(text: str, grammar: Dialect) -> tuple[list[Token], list[exp.Expr]]:
    mark = _parsing.set(True)
    try:
        tokens = grammar.tokenize(text)
        for token in tokens:
            if token.token_type is TokenType.R_PAREN:  # Keeps each call's own name, and all of its arguments.
                token.comments.append(exp.SQLGLOT_ANONYMOUS)
        return tokens, [tree for tree in grammar.parser(max_nodes=_MAX_NODES).parse(tokens, text) if tree]
    finally:
        _parsing.reset(mark)


def _misread(tokens: list[Token], nodes: list[exp.Expr]) -> bool:
    """Whether sqlglot gave up on a part, dropped a subquery, or took the query `TABLE t` for a name."""
    selects = sum(token.token_type is TokenType.SELECT for token in tokens)
    return (
        any(isinstance(node, exp.Command) or (type(node) is exp.Dot and not node.expression) for node in nodes)
        or selects > sum(isinstance(node, exp.Select) for node in nodes)
        or any(
            isinstance(node, exp.Identifier)
            and not node.quoted
            and node.name.lower() == "table"
            and not (node.parent and node.parent.args.get("table"))
            for node in nodes
        )
    )


def _may_quote_a_name(tokens: list[Token]) -> bool:
    """Brackets that are no subscript, as in `1 IN [t]`, are a list to some databases and a name to others."""
    return any(
        token.token_type is TokenType.L_BRACKET and before.token_type not in _SUBSCRIPTED
        for before, token in itertools.pairwise(tokens)
    )


def _acts(node: exp.Expr, dialect: str) -> bool:
    match node:
        case exp.Column() | exp.Dot():
            qualified = isinstance(node, exp.Dot) or len(node.parts) > 1
            return qualified and bool(_ACTING_ATTRIBUTE.fullmatch(node.name.lower()))
        case exp.PropertyEQ():  # MySQL's `@name := value`, but not a named argument.
            return dialect in ("", "mysql") or isinstance(node.this, exp.Parameter)
        case exp.EQ() if dialect == "tsql":
            return isinstance(node.this, exp.Parameter) and isinstance(node.parent, exp.Select)
        case exp.WithTableHint():
            return any(hint.name.lower() != "nolock" for hint in node.expressions)
        case exp.Identifier(quoted=False, parent=exp.Alias() | exp.TableAlias()) if dialect in ("", "tsql"):
            return node.arg_key in ("alias", "this") and bool(_STARTS_STATEMENT.fullmatch(node.name.lower()))
    return isinstance(node, _EFFECTS)


def _functions(tokens: list[Token], nodes: list[exp.Expr], grammar: Dialect) -> Iterator[str]:
    starts = {node.meta.get("start") for node in nodes if isinstance(node, exp.Anonymous)}
    special = {*grammar.parser_class.FUNCTION_PARSERS, "IF", "UNNEST"}  # They have a syntax of their own.
    for index, (token, following) in enumerate(itertools.pairwise(tokens)):
        if following.token_type is TokenType.L_PAREN and (token.start in starts or token.text.upper() in special):
            cast = tokens[index - 1].token_type in (TokenType.ALIAS, TokenType.DCOLON)
            if cast and token.token_type in grammar.parser_class.TYPE_TOKENS:  # As in `AS CHAR(3)`.
                continue
            first = index
            while first >= 2 and tokens[first - 1].token_type is TokenType.DOT:
                first -= 2
            yield "".join(part.text for part in tokens[first : index + 1]).translate(_ASCII_LOWER)


def _field_calls(nodes: list[exp.Expr], pure: frozenset[str]) -> Iterator[str]:
    """The names that look like fields but may be functions, since Postgres reads `(x).f` as `f(x)`.

    It reads `x.f` so too, where `x` is a function in FROM that gives plain values. A function that the rule names is
    left out of that, because nothing here knows its columns.
    """
    columns: dict[str, set[str]] = {}
    named = {name.rpartition(".")[2] for name in pure}
    for node in nodes:
        if (function := _function_in_from(node)) and function not in named:
            alias = node.alias.lower() or function
            listed = {alias, *map(str.lower, node.alias_column_names), *_FUNCTION_COLUMNS}
            columns[alias] = columns.get(alias, listed) & listed  # Two subqueries may use one alias.
    for node in nodes:
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier) and _is_value(node.this):
            yield node.name.lower()
        elif isinstance(node, exp.Column) and node.table.lower() in columns:
            yield from {node.name.lower()} - columns[node.table.lower()]


def _function_in_from(node: exp.Expr) -> str | None:
    """The unqualified name, if the node takes its rows from a function."""
    if not isinstance(node, exp.Table | exp.Lateral | exp.Unnest):
        return None
    if several := node.args.get("rows_from"):
        return _function_in_from(several[0])
    source = node if isinstance(node, exp.Unnest) else node.this
    source = source.expression if isinstance(source, exp.Dot) else source
    if not isinstance(source, exp.Func):
        return None
    return (source.name if isinstance(source, exp.Anonymous) else source.sql_name()).lower()


def _is_value(node: exp.Expr) -> bool:
    """Whether it is more than the start of a dotted name."""
    return _is_value(node.this) if isinstance(node, exp.Dot) else not isinstance(node, exp.Identifier | exp.Column)


def _sources(trees: list[exp.Expr], dialect: str) -> tuple[set[str], int]:
    """The tables, and how deeply queries nest."""
    tables, deepest = set(), 0
    pending: list[tuple[exp.Expr, frozenset[str], int]] = [(tree, frozenset(), 0) for tree in trees]
    while pending:
        node, ctes, depth = pending.pop()
        if isinstance(node, exp.Select):
            deepest = max(deepest, depth)
        clause = next((child for child in node.iter_expressions() if isinstance(child, exp.With)), None)
        if clause:
            names = [_cte_key(cte.args["alias"].this, dialect) for cte in clause.expressions]
            everywhere = ctes.union(names)
            for cte, name in zip(clause.expressions, names, strict=True):
                recursive = clause.args.get("recursive")
                sees_all = dialect == "sqlite" or (recursive and dialect == "postgres")
                sees_itself = dialect == "tsql" or (recursive and isinstance(cte.this.unnest(), exp.Union))
                pending.append((cte, everywhere if sees_all else ctes | {name} if sees_itself else ctes, depth + 1))
                ctes |= {name}
        if parts := _source(node):
            written = node.arg_key == "this" and isinstance(node.parent, (*_CHANGES, exp.Schema, exp.Into))
            if written or len(parts) > 1 or _cte_key(parts[0], dialect) not in ctes:
                tables.add(".".join(_folded(part, dialect) for part in parts))
        depth += isinstance(node, (exp.Select, exp.DML))
        pending += [(child, ctes, depth) for child in node.iter_expressions() if child is not clause]
    return tables, deepest


def _source(node: exp.Expr) -> list[exp.Expr]:
    """The parts of the name, if the node names something to take rows from."""
    parts: list[exp.Expr]
    if isinstance(node, exp.Table):
        parts = list(node.parts)
    elif (node.arg_key, type(node.parent)) in (("field", exp.In), ("this", exp.Lateral)):  # SQLite has `x IN table`.
        if isinstance(node, (exp.Query, exp.Unnest)):
            return []
        parts = list(
            node.parts if isinstance(node, exp.Column) else node.flatten() if type(node) is exp.Dot else [node]
        )
    else:
        return []
    if len(parts) == 1 and isinstance(parts[0], exp.Func):
        name = parts[0].name if isinstance(parts[0], exp.Anonymous) else parts[0].sql_name()
        return [] if _ROWS_FROM_ARGUMENTS.fullmatch(name.lower()) else [exp.Identifier(this=name, quoted=False)]
    return parts


def _folded(part: exp.Expr, dialect: str) -> str:
    quoted = part.args.get("quoted")
    if dialect in ("mysql", "bigquery") or (quoted and dialect in ("", "postgres", "snowflake")):
        return part.name
    return part.name.translate(_ASCII_UPPER if dialect == "snowflake" else _ASCII_LOWER)


def _cte_key(name: exp.Expr, dialect: str) -> str:
    """With no dialect, only the very same spelling is sure to mean the CTE."""
    return _folded(name, dialect) if dialect else f"{bool(name.args.get('quoted'))} {name.name}"
