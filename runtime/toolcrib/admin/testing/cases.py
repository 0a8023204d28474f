"""Test cases, and reading them from files."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Status
from toolcrib.resources import manifests, yamltext
from toolcrib.resources.base import Duration, Model, ObjectName, Word, require_one, seconds
from toolcrib.resources.manifests import Manifest, Problem

DEFAULT_NOW = "2030-01-07T12:00:00Z"
"""A Monday. It is fixed, so that a case gives the same result whenever it runs."""
MAX_TIMES = 10_000
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_READ_AS_BOOLEAN = re.compile(r"[yYnN]|[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF")


def _moment(text: Any) -> float:
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo and 0 < moment.timestamp() < _LATEST:
            return moment.timestamp()
    except (TypeError, ValueError):
        pass
    raise ValueError(f"must be a time with its zone, such as {DEFAULT_NOW}")


def _reason(text: Any) -> Reason:
    try:
        return Reason(text)
    except ValueError:
        raise ValueError(f"there is no reason {jsontext.dump(text)}") from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Moment = Annotated[float, BeforeValidator(_moment)]
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list)]


class CallerFields(Model):
    """Who a call is made for."""

    user: str | None = None
    tenant: str | None = None
    groups: list[str] | None = None
    permissions: list[str] | None = None
    session: str | None = None
    agent: str | None = None


class Mock(Model):
    """What a tool gives when it is called with these arguments, among others."""

    tool: Word
    arguments: Json = Field(default_factory=dict)
    result: Any = None
    error: Word | None = None

    @model_validator(mode="after")
    def _one_ending(self) -> Self:
        if ("result" in self.model_fields_set) == bool(self.error):
            raise ValueError("set exactly one of result, error")
        return self


class Given(Model):
    """What a case or a step takes as given."""

    caller: CallerFields | None = None
    now: Moment | None = None
    results: Json = Field(default_factory=dict)
    mocks: list[Mock] = Field(default_factory=list)
    opa: dict[str, bool] = Field(default_factory=dict)


class Approver(Model):
    """A person who decides on a call."""

    user: Word
    groups: list[Word] = Field(default_factory=list)
    arguments: Json | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"user": value} if isinstance(value, str) else value


class Expectation(Model):
    """How a step must end. Only the fields that are written are compared."""

    status: Status
    reason: Annotated[Reason, BeforeValidator(_reason)] | None = None
    rule: str | None = None
    fails_closed: bool = False
    dry_run: Texts = Field(default_factory=list)
    result: Any = None
    contains: Texts = Field(default_factory=list)
    lacks: Texts = Field(default_factory=list)


class Step(Given):
    """One call, or one answer to the call that waits."""

    call: Word | None = None
    arguments: Json | None = None
    times: int = Field(default=1, ge=1, le=MAX_TIMES)
    approve: Approver | None = None
    deny: Approver | None = None
    confirm: bool | None = None
    after: Duration | None = None
    expect: Expectation

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        require_one(self, "call", "approve", "deny", "confirm")
        if not self.call and self.model_fields_set & {"arguments", "times", "caller"}:
            raise ValueError("arguments, times and caller go with call")
        if self.now and self.after:
            raise ValueError("give now or after, not both")
        return self


class Case(Given):
    """Steps that share memory, budgets, rate limits and approvals, all of which start empty."""

    name: Annotated[str, Field(min_length=1)]
    namespace: ObjectName | None = None
    namespace_labels: dict[str, str] | None = None
    steps: list[Step] = Field(min_length=1)

    def moments(self) -> list[float]:
        """The time of each step. Raises SpecError."""
        moments = [self.now or self.steps[0].now or _moment(DEFAULT_NOW)]
        for index, step in enumerate(self.steps):
            moments.append(step.now or moments[-1] + seconds(step.after or ""))
            if not moments[-2] <= moments[-1] < _LATEST:
                raise SpecError(("steps", index, "now"), "the clock can only move forward, up to the year 9000")
        return moments[1:]


class WrittenCase(NamedTuple):
    """A case, and where it is."""

    case: Case
    file: Path
    node: yaml.Node

    def line(self, *path: str | int) -> int:
        return manifests.descend(self.node, path)[0]


def read_cases(paths: Sequence[Path]) -> list[WrittenCase]:
    """Raises ToolcribError, with the file, line and cause of each fault. A folder may hold other files too."""
    cases, problems = [], []
    for file in manifests.find(paths):
        items = list(manifests.read(file, _cases_in))
        if not items and file in paths:
            problems.append(Problem(str(file), 1, "there is no case here. A case has a name and steps"))
        for item in items:
            if isinstance(item, Problem):
                problems.append(item)
                continue
            try:
                (case := Case.read(item.resource)).moments()
                cases.append(WrittenCase(case, file, item.node))
            except SpecError as error:
                problems.append(Problem(str(file), manifests.descend(item.node, error.path)[0], str(error)))
    if problems:
        raise ToolcribError("\n".join(["the tests are faulty", *map(str, problems)]))
    if not cases:
        raise ToolcribError(f"found no case in {', '.join(map(str, paths))}")
    return cases


def _cases_in(document: Any, file: Path, node: yaml.Node, _: str) -> Iterator[Manifest | Problem]:
    """A document is a list of cases, or one. If any part of it looks like a test, all of it must be sound."""
    items = list(zip(document, node.value, strict=True)) if isinstance(document, list) else [(document, node)]
    if not any(_looks_like_a_case(item) for item, _ in items):
        return
    for word in _ambiguous_words(node):
        cause = f"YAML reads {word.value} as a boolean: put it in quotes, or write true or false"
        yield Problem(str(file), word.start_mark.line + 1, cause)
    for item, its_node in items:
        yield Manifest(item, file, its_node)


def _looks_like_a_case(item: Any) -> bool:
    if not isinstance(item, dict) or item.keys() & {"apiVersion", "openapi", "swagger", "inputSchema"}:
        return False
    return "steps" in item or re.search(r'"(expect|call)":', jsontext.dump(item)) is not None


def _ambiguous_words(root: yaml.Node) -> Iterator[yaml.Node]:
    """An argument `y`, or the country `NO`, would otherwise turn into something else unseen."""
    nodes = [root]
    for node in nodes:
        if type(node) is yaml.MappingNode:
            for pair in node.value:
                nodes += pair
        elif type(node) is yaml.SequenceNode:
            nodes += node.value
        elif len(node.value) < 4 and _READ_AS_BOOLEAN.fullmatch(node.value) and yamltext.is_unquoted(node):
            yield node
