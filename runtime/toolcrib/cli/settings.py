"""The options that the gateway and the console share. Each can also be set in the environment."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option


def setting(name: str, help: str) -> Any:
    return Option(envvar=f"TOOLCRIB_{name}", help=help)


OidcUserClaim = Annotated[str, setting("OIDC_USER_CLAIM", "The claim that names the user.")]
OidcUserPrefix = Annotated[
    str | None, setting("OIDC_USER_PREFIX", "Default: ISSUER#, or none for the claim email. - means none.")
]
OidcGroupsClaim = Annotated[str, setting("OIDC_GROUPS_CLAIM", "The claim that lists groups.")]
OidcGroupsPrefix = Annotated[str, setting("OIDC_GROUPS_PREFIX", "Goes before each group.")]
OidcCaFile = Annotated[Path | None, setting("OIDC_CA_FILE", "The CA of the issuer's certificate.")]
