"""Lookups and lists that a policy names, and that lead nowhere. The operator and `lint` both report them."""

from collections.abc import Callable, Container, Iterator

from toolcrib.core.errors import SpecError
from toolcrib.policy.evaluation import MemoryList
from toolcrib.policy.policy import Policy
from toolcrib.state.format import ToolState


def bad_lookups(
    policy: Policy, tool_named: Callable[[str], ToolState | None], may_exist: Callable[[str], bool] = lambda _: False
) -> Iterator[SpecError]:
    """`may_exist` says whether a name could be that of a tool which is not known here."""
    for path, expression in policy.expressions.items():
        for name in sorted(expression.refers.lookups):
            if state := tool_named(name):
                if not all(restrictions.read_only for restrictions in state.all_restrictions):
                    yield SpecError(path, f'looks up "{name}", which does not have readOnly: true')
            elif not may_exist(name):
                yield SpecError(path, f'looks up "{name}", and no Tool has that name')


def unwritten_lists(policy: Policy, written: Container[MemoryList]) -> Iterator[SpecError]:
    for path, expression in policy.expressions.items():
        for name in sorted(expression.refers.memory):
            read = MemoryList.of(policy, name)
            if read not in written and read._replace(enforced=True) not in written:
                rules = "Remember rule" if read._replace(enforced=False) not in written else "enforced Remember rule"
                yield SpecError(path, f"reads memory.{name}, which no {rules} writes")
