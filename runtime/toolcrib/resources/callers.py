"""Selects callers, for a policy or for a canary."""

from typing import Self

from pydantic import model_validator

from toolcrib.core.caller import Caller
from toolcrib.resources.base import Model, Words


class Selector(Model):
    """A set of conditions, which must all hold. It needs at least one."""

    model_config = {"json_schema_extra": {"minProperties": 1}}  # noqa: RUF012

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.wire():
            raise ValueError("an empty selector is ambiguous: give it a field, or leave it out")
        return self


class CallerSelector(Selector):
    """Selects callers by their attributes."""

    agents: Words | None = None
    """Agent names."""
    users: Words | None = None
    """User names."""
    tenants: Words | None = None
    """Tenant names."""
    groups: Words | None = None
    """Groups, of which the caller must be in one."""

    def selects(self, caller: Caller, *, if_lacking: bool) -> bool:
        """`if_lacking` is the answer for a field that the caller has no value for."""
        for wanted, value in (self.agents, caller.agent), (self.users, caller.user), (self.tenants, caller.tenant):
            if wanted and not (value in wanted if value else if_lacking):
                return False
        if self.groups and not caller.groups:
            return if_lacking
        return not self.groups or any(group in self.groups for group in caller.groups)
