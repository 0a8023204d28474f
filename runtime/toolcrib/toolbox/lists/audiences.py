"""Sorts callers by the rules that can hide or reveal a tool, so that one verdict serves all who are alike."""

import functools
from collections.abc import Iterable

from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.policy.access import Access
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.policy.snapshot import PolicySet


def _affects_lists(rule: BoundRule) -> bool:
    return rule.enforced and (rule.action == "Grant" or (rule.action == "Deny" and not rule.conditional))


class Audiences:
    """Finds a caller's audience: the set of those rules that cover the caller, as an integer with one bit for each.

    An audience is only a key for caches. Whether a tool is hidden is always decided by `PolicySet.verdict`.
    """

    def __init__(self, policies: PolicySet) -> None:
        self.policies = policies
        rules = [rule for policy in policies.all for rule in policy.rules if _affects_lists(rule)]
        self._bits = {rule: 1 << index for index, rule in enumerate(rules)}
        self._masks = {policy: sum(self._bits.get(rule, 0) for rule in policy.rules) for policy in policies.all}
        self._tested = [(self._bits[rule], rule.when) for rule in rules if rule.when and rule.when.about_caller]
        self._by_name: list[Policy] = []
        self._by_share: list[Policy] = []
        self._named: set[str] = set()
        for policy, mask in self._masks.items():
            if mask and (spec := policy.spec):
                shared = spec.except_callers and spec.except_callers.percent is not None
                (self._by_share if shared else self._by_name).append(policy)
                for chosen in filter(None, (spec.callers, spec.except_callers)):
                    self._named.update(*filter(None, (chosen.agents, chosen.users, chosen.tenants, chosen.groups)))
        self._covered: dict[object, int] = {}
        self._shown: dict[object, bool] = {}
        self._reach: dict[Access, int] = {}
        self.of = functools.lru_cache(maxsize=4096)(self._of)

    def _of(self, caller: Caller) -> int:
        # To a selector, all the values that no selector names are alike.
        named = self._named
        seen = [value if value in named else bool(value) for value in (caller.agent, caller.user, caller.tenant)]
        key = *seen, bool(caller.groups), frozenset(named.intersection(caller.groups))
        audience = self._covered.get(key)
        if audience is None:
            audience = keep(self._covered, key, self._covering(self._by_name, caller), 4096)
        audience |= self._covering(self._by_share, caller)
        for bit, when in self._tested:
            if audience & bit and when.test({}, caller, {}) is not True:
                audience ^= bit
        return audience

    def _covering(self, policies: Iterable[Policy], caller: Caller) -> int:
        return sum(self._bits.get(rule, 0) for policy in policies for rule in policy.rules_for(caller))

    def shows(self, access: Access, caller: Caller, audience: int, permissions: frozenset[str]) -> bool:
        """`permissions` holds those of the caller's that the tools under `access` require."""
        reach = self._reach.get(access)
        if reach is None:
            reach = keep(self._reach, access, sum(map(self._masks.__getitem__, access.policies)), 50_000)
        key = access, audience & reach, permissions
        shown = self._shown.get(key)
        if shown is None:
            shown = keep(self._shown, key, not self.policies.verdict(access, caller).denial, 50_000)
        return shown
