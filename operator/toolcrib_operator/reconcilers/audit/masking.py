"""Masks what the audit trail keeps of an approval. The approval itself shows approvers more than the trail may."""

import functools
from collections.abc import Callable
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, masked
from toolcrib.policy.policy import Policy
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.state.format import ToolState, Unreadable, decode_tool, map_name
from toolcrib.state.policies import POLICIES, decode_policies

State = Callable[[str], Json | None]
"""Gives one of a namespace's state ConfigMaps, by its name."""


def masked_parts(spec: Json, state: State, arguments: Json, words: Json) -> Json:
    """`arguments` holds sets of the call's arguments, and `words` what people or agents wrote, each under a name.

    An approval does not hold all that rules saw of its call. So every enforced Redact rule of a policy that selects
    the tool is applied, whatever its condition and its callers. If the policies are not known, everything is masked.
    """
    parts = {name: _without_sensitive(given, spec.get("sensitive", ())) for name, given in arguments.items()} | words
    if (policies := _selecting(spec["name"], state)) is None:
        return dict.fromkeys(parts, MASK)
    rules = [rule for policy in policies for rule in policy.rules if rule.spec.redact]
    redactor = Redactor.enforcing(rules)
    return {name: redactor.json(part) for name, part in parts.items()} if redactor else parts


def _without_sensitive(given: Any, sensitive: list[str]) -> Any:
    """An approver's edit can come as text, in which the API server cannot see a sensitive value."""
    text = jsontext.as_text(given)
    try:
        arguments = jsontext.parse(text)
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        return masked(arguments, sensitive)
    return MASK if sensitive else text


def _selecting(tool: str, state: State) -> list[Policy] | None:
    """The policies that may redact the tool's calls. With the tool gone, that is any that redacts."""
    stored, published = state(POLICIES), state(map_name(tool))
    if not stored or (redacting := _redacting(jsontext.dump(stored.get("binaryData")))) is None:
        return None
    its_state = decode_tool(published) if published and redacting else None
    policies = [each for each in redacting if not isinstance(its_state, ToolState) or each.selects_tool(its_state)]
    return policies if all(each.spec for each in policies) else None


@functools.lru_cache(maxsize=8)
def _redacting(data: str) -> list[Policy] | None:
    """Those with a Redact rule, and those that were too large to be published with their rules."""
    records = decode_policies({"binaryData": jsontext.parse(data)})
    if isinstance(records, Unreadable):
        return None
    actions = ([rule.get("action") for rule in record["spec"].get("rules", ())] for record in records)
    return [Policy(record) for record, its in zip(records, actions, strict=True) if "Redact" in its or not its]
