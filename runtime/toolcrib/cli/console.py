"""`console`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from toolcrib.cli.options import ClusterOptions
from toolcrib.core.errors import ToolcribError

_CLIENT_SECRET = "TOOLCRIB_OIDC_CLIENT_SECRET"
_ISSUER_STALE_SECONDS = 900


def _setting(name: str, help: str) -> Any:
    return Option(envvar=f"TOOLCRIB_{name}", help=help)


async def console(
    url: Annotated[str, _setting("CONSOLE_URL", "Where browsers reach it, such as https://toolcrib.example.com.")],
    oidc_issuer: Annotated[str, _setting("OIDC_ISSUER", "Where people sign in.")],
    oidc_client_id: Annotated[str, _setting("OIDC_CLIENT_ID", f"Its secret, if any, is in ${_CLIENT_SECRET}.")],
    oidc_scopes: Annotated[str, _setting("OIDC_SCOPES", "Separated by spaces.")] = "openid email profile",
    oidc_user_claim: Annotated[str, _setting("OIDC_USER_CLAIM", "The claim that names the user.")] = "sub",
    oidc_user_prefix: Annotated[
        str | None, _setting("OIDC_USER_PREFIX", "Default: ISSUER#, or none for the claim email. - means none.")
    ] = None,
    oidc_groups_claim: Annotated[str, _setting("OIDC_GROUPS_CLAIM", "The claim that lists groups.")] = "groups",
    oidc_groups_prefix: Annotated[str, _setting("OIDC_GROUPS_PREFIX", "Goes before each group.")] = "",
    oidc_ca_file: Annotated[Path | None, _setting("OIDC_CA_FILE", "The CA of the issuer's certificate.")] = None,
    session: Annotated[str, _setting("SESSION", "How long a sign-in lasts, from 1m to 24h.")] = "1h",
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
