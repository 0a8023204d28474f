"""What the policies make of one caller's use of one tool. The order of policies and rules never matters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolcrib.core.caller import Caller
from toolcrib.core.result import Halt, denied, unavailable
from toolcrib.resources.base import seconds
from toolcrib.resources.tool import Approval, Controls
from toolcrib.rules.policy import BoundRule, Policy


class Need(NamedTuple):
    """The approval that a call needs."""

    by: Literal["Approver", "Caller"]
    people: int
    expires_after: float
    why: tuple[str, ...]
    rule: str


class Bar(NamedTuple):
    """Why a call may not start. `why` continues a sentence that begins with the tool's name."""

    status: Literal["denied", "unavailable"]
    reason: str
    why: str
    rule: str | None = None

    def halt(self, tool: str) -> Halt:
        return (denied if self.status == "denied" else unavailable)(self.reason, f'"{tool}" {self.why}')


@dataclass(slots=True)
class Verdict:
    bar: Bar | None = None
    need: Need | None = None
    fired: list[BoundRule] = field(default_factory=list)


def _need(approval: Approval, why: str, rule: str) -> Need:
    return Need(approval.by, approval.count, seconds(approval.expires_after), (why,), rule)


def _strictest(needs: Iterable[Need | None]) -> Need | None:
    ranked = sorted(filter(None, needs), key=lambda need: (need.by != "Approver", -need.people, need.rule))
    if not ranked:
        return None
    return ranked[0]._replace(
        expires_after=min(need.expires_after for need in ranked),
        why=tuple(sorted({why for need in ranked for why in need.why})),
    )


def _sentence(rule: BoundRule) -> str:
    message = (rule.spec.message or "").strip()
    return f'policy "{rule.policy}"' + (f": {message.removesuffix('.')}." if message else ".")


class Access:
    """The restrictions on a tool and the policies that select it. Tools that are alike share one."""

    def __init__(self, controls: Sequence[Controls], policies: Sequence[Policy], loaded: set[str]) -> None:
        self.policies = policies
        self.bar = self._bar(controls, loaded)
        asks = (control.approval for control in controls if control.approval)
        self.need = _strictest(_need(ask, "Required by the Tool.", "spec.approval") for ask in asks)

    def _bar(self, controls: Sequence[Controls], loaded: set[str]) -> Bar | None:
        if not all(control.enabled for control in controls):
            return Bar("denied", "disabled", "is disabled.", "spec.enabled")
        for policy in self.policies:
            if policy.spec is None:
                why = f'falls under policy "{policy.name}", which this Toolbox cannot read ({policy.problem}).'
                return Bar("unavailable", "policy_unreadable", why, policy.name)
        if missing := sorted({name for control in controls for name in control.required_policies} - loaded):
            why = f"waits for a policy that is not loaded: {', '.join(missing)}."
            return Bar("unavailable", "policy_missing", why, "spec.requiredPolicies")
        return None

    def verdict(self, caller: Caller) -> Verdict:
        if self.bar:
            return Verdict(self.bar)
        fired = [rule for policy in self.policies for rule in policy.rules_for(caller)]
        for rule in fired:
            if rule.action == "Deny":
                return Verdict(Bar("denied", "policy", f"is denied by {_sentence(rule)}", rule.id), fired=fired)
        needs = (
            _need(rule.spec.approval or Approval(), f"Required by {_sentence(rule)}", rule.id)
            for rule in fired
            if rule.action == "RequireApproval"
        )
        return Verdict(need=_strictest([self.need, *needs]), fired=fired)
