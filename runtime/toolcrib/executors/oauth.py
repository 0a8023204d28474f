"""What the executors of `http` and `mcp` Tools do about `auth`."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from toolcrib.clients.oauth.tokens import Tokens, origin_of
from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.executors.base import Executor, Job, Probe
from toolcrib.policy.decision import Decision
from toolcrib.resources.connection import connection_name
from toolcrib.state.format import Revision

T = TypeVar("T")
Headers = dict[str, str]


class OAuthExecutor(Executor):
    """An executor whose tools may have `auth`."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def obstacle(self, revision: Revision) -> str | None:
        if revision.auth and revision.auth.user and not self._tokens.connections:
            return "uses each user's own account, so only a gateway that has --console-url can call it."
        return None

    def token_probe(self, revision: Revision) -> Probe | None:
        """The health check of the tool's token endpoint, which it has beside any other."""
        if not (auth := revision.auth):
            return None
        key = "token", auth.model_dump_json(), origin_of(revision.url)
        return Probe(key, functools.partial(self._tokens.check, auth, revision.url))

    async def require_token(self, revision: Revision, caller: Caller) -> None:
        try:
            async with self._tokens.authorizing(revision.auth, revision.url, caller, []):
                return
        except Halt as halt:
            raise self._with_link(halt, revision, caller) from None

    async def _with_token(self, job: Job, headers: Headers, send: Callable[[Headers], Awaitable[T]]) -> T:
        """Gives `send` the headers with the caller's token among them."""
        revision = job.revision
        try:
            async with self._tokens.authorizing(revision.auth, revision.url, job.caller, job.secrets) as token:
                return await send(token.added_to(headers))
        except Halt as halt:
            raise self._with_link(halt, revision, job.caller) from None

    def _with_link(self, halt: Halt, revision: Revision, caller: Caller) -> Halt:
        """Tools share a credential, so it cannot say which tool a link is for."""
        if (halt.status, halt.reason) != ("unavailable", Reason.SIGN_IN_NEEDED):
            return halt
        assert revision.auth and revision.auth.user and caller.user and self._tokens.connections
        origin = origin_of(revision.url)
        name = connection_name(revision.auth.user, origin, caller.user, caller.tenant)
        link = self._tokens.connections.link(revision.restrictions.name, name, caller.tenant)
        cause = f"The call did not run: the user has to connect their account at {origin} first."
        advice = f" Give them this link exactly as it is, and call again once they have used it:\n{link}"
        halt = Halt(halt.status, halt.reason, cause, advice=advice)
        halt.result.value = {"url": link, "origin": origin, "connection": name}
        return halt


async def require_token(executors: Mapping[str, Executor], decision: Decision) -> None:
    """Raises Halt if the call would end for lack of a token, which would use up its approval."""
    prepared = decision.prepared
    if (
        prepared
        and prepared.revision.auth
        and isinstance(executor := executors[prepared.implementation], OAuthExecutor)
    ):
        await executor.require_token(prepared.revision, decision.request.caller)
