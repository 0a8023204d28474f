"""`console`."""

import os
from typing import Annotated

from typer import Option

from toolcrib.cli.options import ClusterOptions
from toolcrib.cli.settings import OidcCaFile, OidcGroupsClaim, OidcGroupsPrefix, OidcUserClaim, OidcUserPrefix, setting
from toolcrib.core.errors import ToolcribError

_CLIENT_SECRET = "TOOLCRIB_OIDC_CLIENT_SECRET"
_ISSUER_STALE_SECONDS = 900


async def console(
    url: Annotated[str, setting("CONSOLE_URL", "Where browsers reach it, such as https://toolcrib.example.com.")],
    oidc_issuer: Annotated[str, setting("OIDC_ISSUER", "Where people sign in.")],
    oidc_client_id: Annotated[str, setting("OIDC_CLIENT_ID", f"Its secret, if any, is in ${_CLIENT_SECRET}.")],
    oidc_scopes: Annotated[str, setting("OIDC_SCOPES", "Separated by spaces.")] = "openid email profile",
    oidc_user_claim: OidcUserClaim = "sub",
    oidc_user_prefix: OidcUserPrefix = None,
    oidc_groups_claim: OidcGroupsClaim = "groups",
    oidc_groups_prefix: OidcGroupsPrefix = "",
    oidc_ca_file: OidcCaFile = None,
    session: Annotated[str, setting("SESSION", "How long a sign-in lasts, from 1m to 24h.")] = "1h",
    show: Annotated[list[str] | None, Option(help="A namespace to show. Repeat for more. Default: all.")] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65_535, help="The port to listen on.")] = 8080,
    *,
    connection: ClusterOptions,
) -> None:
    """Serve the page to people who sign in by OIDC. It keeps its sessions in its own namespace."""
    import logging

    from toolcrib.admin.page.console import server
    from toolcrib.admin.page.console.provider import Provider
    from toolcrib.clients.oidc import Issuer, Naming
    from toolcrib.resources.base import duration

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    if not 60 <= (seconds := int(duration(session))) <= 86_400:
        raise ToolcribError(f"a session lasts from 1m to 24h, not {session}")
    origin, issuer = server.origin_of(url), Issuer(oidc_issuer, oidc_ca_file, _ISSUER_STALE_SECONDS)
    naming = Naming(oidc_issuer, oidc_user_claim, oidc_user_prefix, oidc_groups_claim, oidc_groups_prefix)
    secret = os.environ.get(_CLIENT_SECRET, "").strip()
    provider = Provider(issuer, naming, oidc_client_id, secret, oidc_scopes.split())
    async with connection.cluster() as cluster, server.console(cluster, show or None, origin, provider, seconds) as app:
        logging.getLogger("toolcrib").info("serving %s on port %d", origin, port)
        await server.serve(app, host, port)
