"""An agent that calls for a user: it names them on its own word, or sends their token beside its own."""

import dataclasses
import functools
import re
from collections.abc import Mapping

from toolcrib.core.caller import VouchedCaller
from toolcrib.gateway.auth.identity import Identities, Identity, Refusal

USER, USER_TOKEN = "toolcrib-user", "toolcrib-user-token"
_NAME = re.compile(r"[!-~]{1,256}")
"""With no spaces and only ASCII, a name cannot look like another to an approver and yet differ from it in a rule."""


async def for_user(identities: Identities, headers: Mapping[str, str]) -> Identity:
    """The identity of a request that has one of the two headers. Raises Refusal."""
    name, token = headers.get(USER), headers.get(USER_TOKEN)
    if name is not None and token is not None:
        raise Refusal(400, "Send Toolcrib-User or Toolcrib-User-Token, not both.")
    agent = await identities.of(headers.get("authorization", ""), vouching=name is not None)
    if agent.person:
        raise Refusal(403, "Only a service account may send Toolcrib-User or Toolcrib-User-Token.")
    if name is not None:
        return _vouched(agent, name)
    try:
        user = await identities.of(f"Bearer {token}")
    except Refusal as refusal:
        raise Refusal(refusal.code, f"Toolcrib-User-Token: {refusal}") from None
    if not user.person:
        raise Refusal(403, "Toolcrib-User-Token must be a person's token, not a service account's.")
    return _together(agent, user)


@functools.lru_cache(maxsize=4096)
def _vouched(agent: Identity, name: str) -> Identity:
    if not _NAME.fullmatch(name):
        raise Refusal(400, "Toolcrib-User must be 1 to 256 visible ASCII characters, with no spaces.")
    if name.lower().startswith("system:"):
        raise Refusal(403, 'User names that begin with "system:" are kept for Kubernetes.')
    return dataclasses.replace(agent, caller=VouchedCaller(user=name, agent=agent.caller.agent), person=True)


@functools.lru_cache(maxsize=4096)
def _together(agent: Identity, user: Identity) -> Identity:
    """It lasts only while both tokens do."""

    async def recheck() -> None:
        for each in (agent, user):
            if each.recheck:
                await each.recheck()

    caller = dataclasses.replace(user.caller, agent=agent.caller.agent)
    return Identity(caller, True, min(agent.expires, user.expires), recheck)
