"""A policy's variables, compiled."""

from collections.abc import Sequence

from toolcrib.policy.expression import Expression
from toolcrib.resources.policy import Variable


class Variables:
    """Compiles each variable after those that it reads, which is how a cycle comes to light."""

    def __init__(self, specs: Sequence[Variable] = ()) -> None:
        self._sources = {spec.name: spec.expression for spec in specs}
        self._repeated = {spec.name for spec in specs if spec.expression != self._sources[spec.name]}
        self._compiled: dict[str, Expression] = {}
        self._under_way: list[str] = []
        self.shown = [spec.name for spec in specs if spec.show]

    def get(self, name: str) -> Expression:
        """Raises ValueError if the variable is not defined, or if reading it from here closes a cycle."""
        if name not in self._compiled:
            if name not in self._sources:
                known = ", ".join(self._sources) or "none"
                raise ValueError(f'the policy has no variable "{name}" (it has: {known})')
            if name in self._under_way:
                cycle = [*self._under_way[self._under_way.index(name) :], name]
                raise ValueError(f"these variables form a cycle: {' > '.join(cycle)}")
            self._under_way.append(name)
            self._compiled[name] = Expression(self._sources[name], self.get, condition=False)
            self._under_way.pop()
            if name in self._repeated:
                self._compiled[name].problem = f'the variable "{name}" is defined twice'
        return self._compiled[name]
