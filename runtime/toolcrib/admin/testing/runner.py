"""Runs cases, one after another."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from toolcrib.admin.offline import Namespace, Resources, RulePlace
from toolcrib.admin.testing import checks
from toolcrib.admin.testing.cases import Case, Given, Step, WrittenCase
from toolcrib.admin.testing.rehearsal import Observed, Rehearsal
from toolcrib.core import clock
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.policy.policy import BoundRule
from toolcrib.resources.manifests import Problem


class Failure(NamedTuple):
    """The step at which a case failed, and why."""

    line: int
    step: str
    why: list[str]


class CaseResult(NamedTuple):
    """How one case ended."""

    written: WrittenCase
    seconds: float
    failure: Failure | None


@dataclass
class Run:
    """How all the cases ended."""

    results: list[CaseResult] = field(default_factory=list)
    unexercised: list[RulePlace] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)

    @property
    def failed(self) -> list[CaseResult]:
        return [result for result in self.results if result.failure]


class _Stage(NamedTuple):
    """A namespace, with what every case in it needs."""

    namespace: Namespace
    opa_rules: list[BoundRule]


async def run_cases(cases: Sequence[WrittenCase], resources: Resources) -> Run:
    """Raises ToolcribError, before any case runs, if one names what the resources do not have."""
    run, exercised, background = Run(), set[RulePlace](), Background()
    try:
        for written, stage in list(_staged(cases, resources, run.notes)):
            started = time.perf_counter()
            rehearsal = Rehearsal(stage.namespace.snapshot, stage.opa_rules, background)
            failure = await _run_case(written, rehearsal, stage.namespace, exercised)
            run.results.append(CaseResult(written, time.perf_counter() - started, failure))
    finally:
        await background.aclose()
    run.unexercised = [place for place in resources.rules() if place not in exercised]
    return run


def _staged(
    cases: Sequence[WrittenCase], resources: Resources, notes: set[str]
) -> Iterator[tuple[WrittenCase, _Stage]]:
    named = {step.call for each in cases for step in each.case.steps if step.call}
    named |= {tool for each in cases for _, given in _givens(each.case) for _, tool in _mocked(given)}
    stages: dict[object, _Stage] = {}
    problems = []
    for written in cases:
        case, labels = written.case, written.case.namespace_labels
        try:
            if case.namespace is None and len(resources.namespaces) > 1:
                raise SpecError(("namespace",), f"required, since the files are for {', '.join(resources.namespaces)}")
            if (key := (case.namespace, labels if labels is None else frozenset(labels.items()))) not in stages:
                namespace = resources.namespace(case.namespace, labels, named)
                stages[key] = _Stage(namespace, [rule for rule in namespace.places if rule.spec.opa])
                notes.update(_assumptions(namespace))
            _check_names(case, stages[key])
            yield written, stages[key]
        except SpecError as error:
            problems.append(Problem(str(written.file), written.line(*error.path), str(error)))
    if problems:
        raise ToolcribError("\n".join(["the tests do not fit the resources", *map(str, problems)]))


def _assumptions(namespace: Namespace) -> Iterator[str]:
    for server in namespace.unlisted:
        yield (
            f"ToolServer {server}: its tools are not known. If it is an MCP server, any name with its prefix is taken "
            f"for a tool that accepts any arguments and has no hints. For the real ones, give --server {server}=FILE."
        )


def _givens(case: Case) -> list[tuple[tuple[str | int, ...], Given]]:
    return [((), case), *((("steps", index), step) for index, step in enumerate(case.steps))]


def _mocked(given: Given) -> Iterator[tuple[tuple[str | int, ...], str]]:
    yield from ((("results", tool), tool) for tool in given.results)
    yield from ((("mocks", index, "tool"), mock.tool) for index, mock in enumerate(given.mocks))


def _check_names(case: Case, stage: _Stage) -> None:
    if undecided := stage.namespace.undecided:
        cause = f"required, since {undecided[0]} selects namespaces by label and no Namespace in the files fits"
        raise SpecError(("namespaceLabels",), cause)
    for at, given in _givens(case):
        for path, tool in _mocked(given):
            if tool not in stage.namespace.snapshot.tools and not stage.namespace.unlisted_server(tool):
                raise SpecError((*at, *path), f'there is no tool "{tool}"')
        for id in given.opa:
            if all(rule.id != id for rule in stage.opa_rules):
                raise SpecError((*at, "opa", id), "there is no such rule that asks OPA")


async def _run_case(
    written: WrittenCase, rehearsal: Rehearsal, namespace: Namespace, exercised: set[RulePlace]
) -> Failure | None:
    """Stops at the first step that fails, since the later ones rest on it."""
    case = written.case
    for index, (step, moment) in enumerate(zip(case.steps, case.moments(), strict=True)):
        rehearsal.assume(step, case)
        for turn in range(step.times):
            if step.call or rehearsal.has_asked:
                with clock.stopped(moment):
                    observed = await _take(step, case, rehearsal)
                exercised.update(namespace.places[rule] for rule in checks.exercised(observed.ending))
                why = checks.failure(step.expect, observed)
            else:
                why = ["no call has asked for approval, so there is nothing to answer"]
            if why:
                action = step.call or ("approve" if step.approve else "deny" if step.deny else "confirm")
                repeat = f", call {turn + 1} of {step.times}" if step.times > 1 else ""
                return Failure(written.line("steps", index), f"step {index + 1} ({action}{repeat})", why)
    return None


async def _take(step: Step, case: Case, rehearsal: Rehearsal) -> Observed:
    if step.call:
        callers = (each.caller for each in (case, step) if each.caller)
        fields = {name: getattr(caller, name) for caller in callers for name in caller.model_fields_set}
        return await rehearsal.call(step.call, step.arguments, Caller(**fields))
    if person := step.approve or step.deny:
        rehearsal.decide("Approve" if step.approve else "Deny", person)
    return await rehearsal.resume(step.confirm)
