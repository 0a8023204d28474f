"""What the policies make of one caller's use of one tool. The order of policies and rules never matters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied, unavailable
from toolcrib.policy.expression import Outcome
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.policy.quorums import Quorum, quorums_of
from toolcrib.resources.base import seconds
from toolcrib.resources.tool import ApprovalSettings, NamedRestrictions

Versions = tuple[Policy, ...]
"""Every version of one policy that is in force."""


class ApprovalRequirement(NamedTuple):
    """The approval that a call needs."""

    by: Literal["Approver", "Caller"]
    people: int
    expires_after: float
    why: tuple[str, ...]
    rule: str
    quorums: tuple[Quorum, ...] = ()

    @property
    def reason(self) -> Reason:
        return Reason.CONFIRMATION if self.by == "Caller" else Reason.APPROVAL


class Denial(NamedTuple):
    """Why a call may not start. `why` continues a sentence that begins with the tool's name."""

    status: Literal["denied", "unavailable"]
    reason: Reason
    why: str
    rule: str | None = None

    def halt(self, tool: str) -> Halt:
        return (denied if self.status == "denied" else unavailable)(self.reason, f'"{tool}" {self.why}')


@dataclass(slots=True)
class Verdict:
    """What the rules make of a caller, or of one of their calls."""

    denial: Denial | None = None
    requirement: ApprovalRequirement | None = None
    outcomes: dict[BoundRule, Outcome] = field(default_factory=dict)
    """The rules that cover this caller and have been tested."""
    open: Sequence[BoundRule] = ()
    """Those that depend on the call itself."""
    limits: Sequence[BoundRule] = ()
    dry_run: Sequence[BoundRule] = ()
    """What policies in DryRun would have done, apart from rate limits and budgets."""
    stateful: Sequence[BoundRule] = ()
    """The Budget and Remember rules that apply."""
    redactions: Sequence[BoundRule] = ()
    """The Redact rules that apply, those in DryRun too."""


def applies(rule: BoundRule, outcome: Outcome) -> bool:
    """Failure closes: a rule that cannot be tested restricts, and does not grant."""
    return outcome is True or (outcome is not False and rule.action != "Grant")


def _requirement(asks: Sequence[tuple[ApprovalSettings, str, str]]) -> ApprovalRequirement | None:
    """One requirement for all that ask for approval, each with its reason and its rule."""
    if not asks:
        return None
    strictest = ApprovalSettings.strictest([settings for settings, _, _ in asks])
    rule = min(rule for settings, _, rule in asks if (settings.by, settings.count) == (strictest.by, strictest.count))
    reasons = tuple(sorted({why for _, why, _ in asks}))
    quorums = quorums_of(settings for settings, _, _ in asks)
    return ApprovalRequirement(strictest.by, strictest.count, seconds(strictest.expires_after), reasons, rule, quorums)


def sentence(rule: BoundRule, outcome: Outcome = True) -> str:
    message = (rule.spec.message or "").strip()
    said = f'policy "{rule.policy}"' + (f": {message.removesuffix('.')}." if message else ".")
    return said if outcome is True else f"{said} Its rule could not be evaluated ({outcome}), so it fails closed."


def redactions_for(policies: Iterable[Policy], caller: Caller) -> list[BoundRule]:
    """Every enforced Redact rule that covers the caller, for use where their conditions have not been tested."""
    return [rule for policy in policies if policy.redacts for rule in policy.rules_for(caller) if rule.spec.redact]


class Access:
    """Each spec in play for a tool, with the policies that select it. Tools that are alike share one."""

    def __init__(
        self,
        specs: Sequence[NamedRestrictions],
        policies: Sequence[Policy],
        grantors: Sequence[Sequence[Versions]],
        unmet: Sequence[str],
    ) -> None:
        """`grantors` has the policies that may grant, for each spec. `unmet` says what `requiredPolicies` lacks."""
        self.policies = policies
        self.denial = self._standing_denial(specs, unmet)
        self._asks = [(each.approval, "Required by the Tool.", "spec.approval") for each in specs if each.approval]
        # A Grant that selects only an edited spec must not open the revision that is still being served.
        self._required = [
            (set(spec.required_permissions), its_grantors)
            for spec, its_grantors in zip(specs, grantors, strict=True)
            if spec.required_permissions
        ]

    def _standing_denial(self, specs: Sequence[NamedRestrictions], unmet: Sequence[str]) -> Denial | None:
        if not all(spec.enabled for spec in specs):
            return Denial("denied", Reason.DISABLED, "is disabled.", "spec.enabled")
        for policy in self.policies:
            if policy.spec is None:
                why = f'falls under policy "{policy.name}", which this Toolbox cannot read ({policy.problem}).'
                return Denial("unavailable", Reason.POLICY_UNREADABLE, why, policy.name)
        if unmet:
            why = f"waits for a policy that it requires: {'; '.join(unmet)}."
            return Denial("unavailable", Reason.POLICY_MISSING, why, "spec.requiredPolicies")
        return None

    def verdict(self, caller: Caller) -> Verdict:
        """All that can be told without the call. A denial here also hides the tool."""
        if self.denial:
            return Verdict(self.denial)
        outcomes: dict[BoundRule, Outcome] = {}
        waiting = []
        for rule in (rule for policy in self.policies for rule in policy.rules_for(caller)):
            if rule.action == "Grant" and not self._required:
                continue
            if not rule.conditional and not rule.value:
                outcomes[rule] = True
            elif rule.action == "Grant" and rule.when and rule.when.about_caller:
                outcomes[rule] = rule.when.test({}, caller, {})
            else:
                waiting.append(rule)
        return self._weigh(caller, outcomes, waiting)

    def for_lookup(self, caller: Caller) -> Verdict:
        """A lookup is a rule's own reading, so no rule judges it. Only what switches the tool off stops it."""
        stops = [rule for policy in self.policies if policy.is_stop for rule in policy.rules_for(caller)]
        denial = self.denial or _denial(stops, dict.fromkeys(stops, True))
        return Verdict(denial, redactions=redactions_for(self.policies, caller))

    def complete(self, partial: Verdict, caller: Caller, held: dict[BoundRule, Outcome]) -> Verdict:
        """The verdict on one call, given those of the open rules that hold for it."""
        return self._weigh(caller, partial.outcomes | held, ()) if held or self._required else partial

    def _weigh(self, caller: Caller, outcomes: dict[BoundRule, Outcome], waiting: Sequence[BoundRule]) -> Verdict:
        fired = sorted((rule for rule in outcomes if applies(rule, outcomes[rule])), key=lambda rule: rule.id)
        enforced = [rule for rule in fired if rule.enforced]
        asks = self._asks + [
            (rule.spec.approval or ApprovalSettings(), f"Required by {sentence(rule, outcomes[rule])}", rule.id)
            for rule in enforced
            if rule.action == "RequireApproval"
        ]
        denial = _denial(enforced, outcomes) or self._lack(caller, [*enforced, *waiting], outcomes)
        limits = [rule for rule in fired if rule.action == "RateLimit"]
        dry_run = [rule for rule in fired if not rule.enforced and not rule.counter]
        stateful = [rule for rule in fired if rule.value]
        redactions = [rule for rule in fired if rule.action == "Redact"]
        requirement = None if denial else _requirement(asks)
        return Verdict(denial, requirement, outcomes, waiting, limits, dry_run, stateful, redactions)

    def _lack(self, caller: Caller, rules: list[BoundRule], outcomes: dict[BoundRule, Outcome]) -> Denial | None:
        missing: set[str] = set()
        holding = {rule for rule in rules if rule.enforced}
        for required, grantors in self._required:
            granted = (_granted(versions, holding) for versions in grantors)
            missing |= required.difference(caller.permissions, *granted)
        if not missing:
            return None
        why = f"needs a permission that this caller lacks: {', '.join(sorted(missing))}."
        for rule, outcome in outcomes.items():
            if isinstance(outcome, str) and missing.intersection(rule.spec.permissions or ()):
                why += f" It is not granted by {sentence(rule, outcome)}"
        return Denial("denied", Reason.PERMISSION, why, "spec.requiredPermissions")


def _granted(versions: Versions, holding: set[BoundRule]) -> set[str]:
    """While a policy is changing, it grants only what all its versions grant."""
    each = (
        {name for rule in holding.intersection(one.rules) for name in rule.spec.permissions or ()} for one in versions
    )
    return set.intersection(*each)


def _denial(enforced: list[BoundRule], outcomes: dict[BoundRule, Outcome]) -> Denial | None:
    denials = (rule for rule in enforced if rule.action == "Deny")
    rule = min(denials, key=lambda rule: outcomes[rule] is not True, default=None)
    if rule is None:
        return None
    subject = "is denied, for this call," if rule.conditional else "is denied"
    reason = Reason.POLICY if outcomes[rule] is True else Reason.RULE_ERROR
    return Denial("denied", reason, f"{subject} by {sentence(rule, outcomes[rule])}", rule.id)
