"""Where an MCP server is reached. One that speaks stdio is reached through its bridge."""

from typing import NamedTuple

from toolcrib.clients.http import header_values
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import denied, unavailable
from toolcrib.core.stdio import TOKEN_HEADER, USER_HEADER
from toolcrib.resources.stdio import ADDRESSES, Stdio
from toolcrib.state.format import Revision


class Address(NamedTuple):
    """Where a bridge listens, and the token that it wants."""

    url: str
    token: str

    def of(self, stdio: Stdio) -> tuple[str, dict[str, str]]:
        """The URL and the headers for the server that runs this spec."""
        return f"{self.url}/{stdio.digest}", {TOKEN_HEADER: self.token}

    def entries(self, server: str) -> dict[str, str]:
        """As they stand in the Secret of addresses."""
        return {f"{server}.url": self.url, f"{server}.token": self.token}


async def address_of(
    revision: Revision, secrets: Secrets, used: list[str], caller: Caller | None = None
) -> tuple[str, dict[str, str]]:
    """The URL and the headers of an `mcp` tool's server. A request that only lists tools has no `caller`.

    A bridge answers only at the digest of the spec that it runs. So a Toolbox that has yet to see an edit cannot call
    the new command under the policies and approvals of the old one.
    """
    server, endpoint = revision.server, revision.endpoint
    assert endpoint
    if not (stdio := endpoint.stdio):
        return endpoint.url, await header_values(endpoint.headers, secrets, used)
    addresses = await secrets.read(ADDRESSES)
    origin, token = addresses.get(f"{server}.url"), addresses.get(f"{server}.token")
    if not (origin and token):
        raise unavailable(Reason.UPSTREAM, f'The stdio server "{server}" has not been started.')
    used.append(token)
    url, headers = Address(origin, token).of(stdio)
    if stdio.per_user and caller:
        if not caller.user:
            cause = f'"{server}" has a process for each user, and this call names no user.'
            raise denied(Reason.CALLER_UNIDENTIFIED, cause)
        headers[USER_HEADER] = jsontext.digest([caller.tenant, caller.user], 32)
    return url, headers
