"""Whose count, budget or memory a call belongs to."""

import functools
from collections.abc import Hashable

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied
from toolcrib.policy.policy import BoundRule


def subject(by: str, caller: Caller, tool: str = "") -> str | None:
    """A digest of who is meant, or None if the caller lacks the attribute.

    Users of one name in two tenants are two users. A session is its user's, whichever agent serves them, and with no
    user it is its agent's. So nobody reaches another's session by naming it.
    """
    user = caller.user and (caller.tenant, caller.user)
    if by == "session":
        who: Hashable = caller.session and (user or (caller.tenant, None, caller.agent), caller.session)
    else:
        who = {"user": user, "tenant": caller.tenant, "agent": caller.agent, "tool": tool}[by]
    return _digest(who) if who else None


@functools.lru_cache(maxsize=4096)
def _digest(who: Hashable) -> str:
    return jsontext.digest(who)


def unidentified(rule: BoundRule, by: str) -> Halt:
    what = "budget" if rule.spec.budget else "list"
    cause = f'Policy "{rule.policy}" keeps a {what} for each {by}, and this caller has no {by}.'
    return denied(Reason.CALLER_UNIDENTIFIED, cause)


ANONYMOUS = _digest(None)
"""The subject that callers who lack the attribute share under a rate limit."""
