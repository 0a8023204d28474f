"""A rule's `when`: CEL over `args`, `caller`, `tool` and `now`."""

import functools
import re
from datetime import UTC, datetime
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings
from pydantic_core import to_json

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.policy import url
from toolcrib.policy.sql import facts as sql
from toolcrib.resources.tool import Restrictions

Outcome = bool | str
"""Whether a condition holds, or why that cannot be told."""

_FIELD = r"""(?:\.\??([A-Za-z_]\w*+)(?!\s*(?:\(|//))|\[\??(?:"([^"\\]+)"|'([^'\\]+)')\])"""
_USES = re.compile(rf"\bargs\b{_FIELD}?")
_READS = re.compile(rf"""(?<![\w.])args{_FIELD}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*""")
_DIALECT = re.compile(r"""\bsql\([\w.]+,\s*["'](\w+)["']\s*[,)]""")


@functools.cache
def _environment() -> Any:
    text, mapping = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    names = cel.Type.List(text)
    sql_forms = [
        cel.Overload("sql", mapping, [text]),
        cel.Overload("sql_in", mapping, [text, text]),
        cel.Overload("sql_with", mapping, [text, names]),
        cel.Overload("sql_in_with", mapping, [text, text, names]),
    ]
    return cel.NewEnv(
        variables={"args": mapping, "caller": mapping, "tool": mapping, "now": cel.Type.TIMESTAMP},
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()],
        functions=[cel.FunctionDecl("sql", sql_forms), cel.FunctionDecl("url", [cel.Overload("url", mapping, [text])])],
        function_impls={
            **dict.fromkeys(("sql", "sql_in", "sql_in_with"), sql.facts),
            "sql_with": lambda query, pure: sql.facts(query, "", pure),
            "url": url.facts,
        },
    )


def caller_facts(caller: Caller) -> Json:
    """An attribute that the caller lacks is left out, so that a rule which reads it fails closed."""
    named = {name: value for name in ("agent", "user", "tenant", "session") if (value := getattr(caller, name))}
    return named | {"groups": list(caller.groups), "permissions": list(caller.permissions)}


def tool_facts(restrictions: Restrictions) -> Json:
    return {"name": restrictions.name, "group": restrictions.group or "", "labels": restrictions.labels}


class Expression:
    """A compiled CEL condition. One that does not compile has a `problem`, and gives that as its outcome."""

    def __init__(self, source: str) -> None:
        self.problem: str | None = None
        self.variables = set(re.findall(r"\b(?:args|caller|tool|now)\b", source))
        self.arguments = {name for match in _READS.findall(source) if (name := "".join(match))}
        """The arguments that it reads by name."""
        # CEL converts all that it is given, so give it only what it reads, where the text leaves no doubt of that.
        uses = {"".join(match) for match in _USES.findall(source)}
        self._given = None if "" in uses else uses
        try:
            self._program = _environment().compile(source)
            if (kind := self._program.return_type().name().lower()) not in ("bool", "dyn"):
                raise ValueError(f"must give a boolean, not {kind}")
            for dialect in _DIALECT.findall(source):
                sql.check_dialect(dialect)
        except (RuntimeError, ValueError) as error:
            self.problem = _cause(str(error).replace("ERROR: <input>:", "at "))

    def may_read(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint(names if self._given is None else self._given)

    def test(self, arguments: Json, caller: Caller, tool: Json, now: datetime | None = None) -> Outcome:
        if self.problem:
            return f"it does not compile: {self.problem}"
        if self._given is not None:
            arguments = {name: arguments[name] for name in self._given if name in arguments}
        data: Json = {"args": arguments}
        if "caller" in self.variables:
            data["caller"] = caller_facts(caller)
        if b"\\u0000" in (text := to_json(data)) and b"\\u0000" in text.replace(b"\\\\", b""):
            return "a value holds a NUL character"  # CEL would see the text only up to it.
        if "tool" in self.variables:
            data["tool"] = tool
        if "now" in self.variables:
            data["now"] = now or datetime.now(UTC)
        try:
            result = self._program.eval(data=data)
            value = result.value()
        except RuntimeError as error:
            return _cause(str(error))
        if type(value) is bool:
            return value
        return _cause(value) if result.type() == cel.Type.ERROR else "it does not give a boolean"


def _cause(error: str) -> str:
    plain = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$| for '.*", "", error.partition("\n")[0])
    return jsontext.clip(plain, 300)
