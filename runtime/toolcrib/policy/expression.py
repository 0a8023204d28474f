"""One CEL expression of a policy, compiled."""

import functools
import re
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Protocol

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings
from pydantic_core import to_json

from toolcrib.core import clock, jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.policy import references, url
from toolcrib.policy.sql import facts as sql
from toolcrib.resources.tool import Restrictions

Outcome = bool | str
"""Whether a condition holds, or why that cannot be told."""
NOT_BOOLEAN = "it does not give a boolean"

_FIELD = r"""(?:\.\??([A-Za-z_]\w*+)(?!\s*(?:\(|//))|\[\??(?:"([^"\\]+)"|'([^'\\]+)')\])"""
_USES = re.compile(rf"\bargs\b{_FIELD}?")
_READS = re.compile(rf"""(?<![\w.])args{_FIELD}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*""")
_DIALECT = re.compile(r"""\bsql\([\w.]+,\s*["'](\w+)["']\s*[,)]""")


class Reader(Protocol):
    """Gives an expression what it reads beyond the call. A method that raises gives CEL an error value."""

    def variable(self, name: str) -> Any: ...

    def memory(self, name: str) -> list[Any]: ...

    def lookup(self, name: str, arguments: Json) -> Any: ...


reader: ContextVar[Reader] = ContextVar("reader")
"""CEL's functions are shared by all evaluations, so this tells them which one is under way."""


class Unevaluable(Exception):
    """An expression has no value. The text may quote anything that the expression read."""


@functools.cache
def _environment() -> Any:
    text, mapping = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    names, anything = cel.Type.List(text), cel.Type.DYN
    sql_forms = [
        cel.Overload("sql", mapping, [text]),
        cel.Overload("sql_in", mapping, [text, text]),
        cel.Overload("sql_with", mapping, [text, names]),
        cel.Overload("sql_in_with", mapping, [text, text, names]),
    ]
    # The library takes a timestamp or a duration from Python only where that type was declared.
    signatures = {
        "url": (mapping, [text]),
        "lookup": (anything, [text, mapping]),
        "read_variable": (anything, [text]),
        "read_timestamp_variable": (cel.Type.TIMESTAMP, [text]),
        "read_duration_variable": (cel.Type.DURATION, [text]),
        "read_memory": (cel.Type.List(anything), [text]),
    }
    functions = [cel.FunctionDecl(name, [cel.Overload(name, *types)]) for name, types in signatures.items()]
    return cel.NewEnv(
        variables={"args": mapping, "caller": mapping, "tool": mapping, "now": cel.Type.TIMESTAMP, "result": anything},
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional(), ext_bindings.ExtBindings()],
        functions=[cel.FunctionDecl("sql", sql_forms), *functions],
        function_impls={
            **dict.fromkeys(("sql", "sql_in", "sql_in_with"), sql.facts),
            "sql_with": lambda query, pure: sql.facts(query, "", pure),
            "url": url.facts,
            **dict.fromkeys(references.READERS, lambda name: reader.get().variable(name)),
            "read_memory": lambda name: reader.get().memory(name),
            "lookup": lambda name, arguments: reader.get().lookup(name, arguments),
        },
    )


def caller_facts(caller: Caller) -> Json:
    """An attribute that the caller lacks is left out, so that a rule which reads it fails closed."""
    named = {name: value for name in ("agent", "user", "tenant", "session") if (value := getattr(caller, name))}
    return named | {"groups": list(caller.groups), "permissions": list(caller.permissions)}


def tool_facts(restrictions: Restrictions) -> Json:
    """A hint that is not given has MCP's default, which is the more dangerous reading."""
    safe = restrictions.read_only
    assumed = {"readOnlyHint": safe, "destructiveHint": not safe, "idempotentHint": safe, "openWorldHint": True}
    hints = {"title": restrictions.title or "", "readOnly": safe, "annotations": assumed | restrictions.hints}
    return {"name": restrictions.name, "group": restrictions.group or "", "labels": restrictions.labels} | hints


def holds_nul(text: bytes) -> bool:
    """Whether this JSON text has a NUL character in it. CEL would see a string only up to there."""
    return b"\\u0000" in text and b"\\u0000" in text.replace(b"\\\\", b"")


def _no_variable(name: str) -> "Expression":
    raise ValueError(f'the policy has no variable "{name}"')


class Expression:
    """A compiled expression. One that does not compile has a `problem`, and never has a value."""

    def __init__(
        self,
        source: str,
        variable: Callable[[str], "Expression"] = _no_variable,
        *,
        condition: bool = True,
        after_run: bool = False,
    ) -> None:
        """`variable` gives the policy's variable of a name, or raises ValueError."""
        self.problem: str | None = None
        self.inputs = set(re.findall(r"\b(?:args|caller|tool|now)\b", source))
        self.arguments = {name for match in _READS.findall(source) if (name := "".join(match))}
        """The arguments that it reads by name."""
        # CEL converts all that it is given, so give it only what it reads, where the text leaves no doubt of that.
        uses = {"".join(match) for match in _USES.findall(source)}
        self._given = None if "" in uses else uses
        self.refers = references.References(source)
        self.needs_reader = self.private = False
        """`private` says that it may read what the model must not see: a lookup, memory, or the result unredacted."""
        self._reach: set[str] | None = self._given
        """The arguments that it or its variables may read. None stands for all."""
        self.type = "dyn"
        try:
            self.refers = references.scan(source)
            self._compile({name: variable(name) for name in sorted(self.refers.variables)})
            if condition and self.type not in ("bool", "dyn"):
                raise ValueError(f"must give a boolean, not {self.type}")
            if self.refers.result and not after_run:
                raise ValueError("only a Remember rule can read result")
            for dialect in _DIALECT.findall(source):
                sql.check_dialect(dialect)
            for zone in sorted(self.refers.zones):
                _check_zone(zone)
        except (RuntimeError, ValueError) as error:
            self.problem = _cause(str(error).replace("ERROR: <input>:", "at "))

    def _compile(self, variables: dict[str, "Expression"]) -> None:
        """Each variable and list is bound around the expression. CEL then asks for it once, and only if read."""
        refers = self.refers
        self.needs_reader = bool(variables or refers.memory or refers.lookups or refers.result)
        self.private = bool(refers.memory or refers.lookups or refers.result)
        bindings = [f"cel.bind(memory_{name}, read_memory('{name}'), " for name in sorted(refers.memory)]
        for name, each in variables.items():
            self.private |= each.private
            self._reach = None if self._reach is None or each._reach is None else self._reach | each._reach
            typed = f"{each.type}_" if each.type in ("timestamp", "duration") else ""
            bindings.append(f"cel.bind(variables_{name}, read_{typed}variable('{name}'), ")
        source = f"{''.join(bindings)}\n{refers.source}\n{')' * len(bindings)}" if bindings else refers.source
        try:
            self._program = _environment().compile(source)
        except RuntimeError as error:  # The line of bindings is none of the author's.
            text = re.sub(r"(?<=<input>:)\d+", lambda line: str(int(line[0]) - bool(bindings)), str(error))
            raise ValueError(text) from None
        self.type = self._program.return_type().name().lower()

    @property
    def about_caller(self) -> bool:
        """Whether the caller alone decides its value."""
        return self.inputs <= {"caller"} and not self.needs_reader

    def may_read(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint(names if self._reach is None else self._reach)

    def value(
        self, arguments: Json, caller: Caller, tool: Json, now: datetime | None = None, result: Any = None
    ) -> Any:
        """Raises Unevaluable."""
        if self.problem:
            raise Unevaluable(f"it does not compile: {self.problem}")
        if self._given is not None:
            arguments = {name: arguments[name] for name in self._given if name in arguments}
        data: Json = {"args": arguments}
        if "caller" in self.inputs:
            data["caller"] = caller_facts(caller)
        if self.refers.result:
            data["result"] = result
        if holds_nul(to_json(data)):
            raise Unevaluable("a value holds a NUL character")
        if "tool" in self.inputs:
            data["tool"] = tool
        if "now" in self.inputs:
            data["now"] = now or clock.now()
        try:
            evaluated = self._program.eval(data=data)
            value = evaluated.plain_value()
        except RuntimeError as error:
            raise Unevaluable(_cause(str(error))) from None
        if type(value) is str and evaluated.type() == cel.Type.ERROR:
            raise Unevaluable(_cause(value))
        return value

    def test(self, arguments: Json, caller: Caller, tool: Json, now: datetime | None = None) -> Outcome:
        """The outcome of a condition that needs no reader."""
        try:
            value = self.value(arguments, caller, tool, now)
        except Unevaluable as error:
            return str(error)
        return value if type(value) is bool else NOT_BOOLEAN


def _check_zone(zone: str) -> None:
    if _environment().compile(f"timestamp(0).getHours('{zone}')").eval(data={}).type() == cel.Type.ERROR:
        raise ValueError(f'there is no time zone "{zone}"')


def _cause(error: str) -> str:
    plain = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$| for '.*", "", error.partition("\n")[0])
    return jsontext.clip(plain, 300)
