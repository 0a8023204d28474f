"""`serve`."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from toolcrib.cli.options import CallerOptions, ClusterOptions, Files
from toolcrib.cli.settings import OidcCaFile, OidcGroupsClaim, OidcGroupsPrefix, OidcUserClaim, OidcUserPrefix, setting
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError, ToolcribError


async def serve(
    listen: Annotated[str, setting("LISTEN", "HOST:PORT for /mcp, /v1, /healthz and /readyz.")] = "127.0.0.1:8080",
    metrics_listen: Annotated[str | None, setting("METRICS_LISTEN", "HOST:PORT for /metrics, with no token.")] = None,
    audience: Annotated[str | None, setting("AUDIENCE", "Of callers' tokens. Default: toolcrib:NAMESPACE.")] = None,
    approval_wait: Annotated[str, setting("APPROVAL_WAIT", "How long an MCP call waits for approval.")] = "3s",
    drain: Annotated[str, setting("DRAIN", "How long running calls have after SIGTERM.")] = "35s",
    audit_log: Annotated[bool, setting("AUDIT_LOG", "Write audit records to standard error.")] = True,
    allow_origin: Annotated[list[str] | None, setting("ALLOW_ORIGIN", "A web origin. Repeat for more.")] = None,
    tls_cert: Annotated[Path | None, setting("TLS_CERT", "Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, setting("TLS_KEY", "The certificate's key.")] = None,
    public_url: Annotated[str | None, setting("PUBLIC_URL", "Lets MCP clients find the OIDC issuer.")] = None,
    console_url: Annotated[str | None, setting("CONSOLE_URL", "Where users connect accounts for auth.user.")] = None,
    oidc_issuer: Annotated[str | None, setting("OIDC_ISSUER", "Also accept this issuer's JWTs.")] = None,
    oidc_audience: Annotated[str | None, setting("OIDC_AUDIENCE", "Default: as --audience.")] = None,
    oidc_scopes: Annotated[str, setting("OIDC_SCOPES", "What MCP clients ask for, with spaces between.")] = "openid",
    oidc_required_group: Annotated[str, setting("OIDC_REQUIRED_GROUP", "The group that may call tools.")] = "",
    oidc_user_claim: OidcUserClaim = "sub",
    oidc_user_prefix: OidcUserPrefix = None,
    oidc_groups_claim: OidcGroupsClaim = "groups",
    oidc_groups_prefix: OidcGroupsPrefix = "",
    oidc_tenant_claim: Annotated[str | None, setting("OIDC_TENANT_CLAIM", "The claim that names the tenant.")] = None,
    oidc_permissions_claim: Annotated[str | None, setting("OIDC_PERMISSIONS_CLAIM", "Such as scope.")] = None,
    oidc_ca_file: OidcCaFile = None,
    tool_search: Annotated[bool, setting("TOOL_SEARCH", "List only search_tools and call_tool over MCP.")] = False,
    stdio: Annotated[bool, Option("--stdio", help="Speak MCP on standard input, as the caller given below.")] = False,
    *,
    caller: CallerOptions,
    files: Files = None,
    connection: ClusterOptions,
) -> None:
    """Serve a namespace's tools over MCP and REST."""
    from toolcrib.gateway import serving
    from toolcrib.gateway.app import Gateway
    from toolcrib.gateway.auth.accounts import Accounts, default_audience
    from toolcrib.gateway.auth.identity import Identities
    from toolcrib.gateway.auth.login import Login
    from toolcrib.gateway.auth.oidc import People, Provider
    from toolcrib.resources.base import duration
    from toolcrib.toolbox.toolbox import Toolbox

    wait, grace = duration(approval_wait), duration(drain)
    if not stdio and (files or caller != Caller()):
        raise ToolcribError("-f and the caller's options need --stdio: over HTTP, the token says who is calling")
    if tls_key and not tls_cert:
        raise ToolcribError("--tls-key needs --tls-cert")
    serving.start_logging(audit_log)
    if stdio:
        async with connection.toolbox(files) as box:
            await serving.over_stdio(box, caller, wait, grace, serving.stop_signal(), tool_search)
        os._exit(0)  # A thread may still be reading standard input.
    log = logging.getLogger("toolcrib")
    async with contextlib.AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(connection.cluster())
        audience = audience or default_audience(cluster.namespace)
        accounts, issuers = Accounts(cluster, audience), {}
        login = Login(public_url.rstrip("/"), oidc_issuer, oidc_scopes.split()) if public_url and oidc_issuer else None
        if oidc_issuer:
            provider = Provider(
                *(oidc_issuer, oidc_audience or audience, oidc_required_group, oidc_user_claim, oidc_user_prefix),
                *(oidc_groups_claim, oidc_groups_prefix, oidc_tenant_claim, oidc_permissions_claim, oidc_ca_file),
                login.resource if login else None,
            )
            issuers[oidc_issuer] = People(provider).check
        toolbox = Toolbox.connect(
            cluster.namespace, None, connection.kubeconfig, context=connection.context, console_url=console_url
        )
        box = await stack.enter_async_context(toolbox)
        try:
            await accounts.confirm_rights()
        except ClusterError as error:
            raise ToolcribError(f"cannot review tokens (the ClusterRole system:auth-delegator): {error}") from None
        gateway = Gateway(box, Identities(accounts.check, issuers), wait, allow_origin or (), login, tool_search)
        stop = serving.stop_signal()
        if metrics_listen:
            log.info("metrics at %s/metrics", await stack.enter_async_context(serving.metrics(metrics_listen)))
        url = await stack.enter_async_context(serving.over_http(gateway, listen, grace, tls_cert, tls_key))
        log.info("serving %s at %s for the audience %s", cluster.namespace, url, audience)
        await stop.wait()
