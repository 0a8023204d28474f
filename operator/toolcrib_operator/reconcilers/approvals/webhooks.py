"""Where a namespace's notices go, and how one is posted. An address is a credential, so no error quotes one."""

import asyncio
import base64
from typing import NamedTuple, Self

import yaml
from yarl import URL

from toolcrib.clients.http import HttpClient
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.policy.quorums import read_quorums
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import SECRET
from toolcrib_operator.runtime.scope import Scope

WEBHOOKS_SECRET = "toolcrib-webhooks"
OPERATOR, NAMESPACE = "operator", "namespace"
_TIMEOUT_SECONDS = 10


class InvalidWebhooks(ToolcribError):
    """The namespace's Secret cannot be used."""

    def __init__(self, cause: str) -> None:
        super().__init__(f'the Secret "{WEBHOOKS_SECRET}" cannot be used: {cause}')


class Webhooks(NamedTuple):
    """The webhooks of one namespace."""

    addresses: dict[str, str]
    """By a name that may be shown: `operator`, `namespace` or `group/NAME`."""

    @classmethod
    async def of(cls, scope: Scope) -> Self:
        secret = await scope.cluster.get(SECRET, WEBHOOKS_SECRET, scope.namespace) or {}
        shared = {OPERATOR: scope.settings.webhook} if scope.settings.webhook else {}
        return cls(shared | _addresses(secret.get("data") or {}))

    def chosen(self, approval: Json) -> list[str]:
        """Each group's own webhook, or else the namespace's, or else the operator's. No address is chosen twice."""
        quorums, people = read_quorums(approval["spec"].get("quorums", ())), approval["spec"]["count"]
        wanted = [f"group/{group}" for quorum in quorums for group in quorum.groups]
        if all(quorum.people < people for quorum in quorums):  # People outside the groups may approve.
            wanted.append(NAMESPACE)
        names = (
            next((each for each in (name, NAMESPACE, OPERATOR) if each in self.addresses), None) for name in wanted
        )
        return list({self.addresses[name]: name for name in names if name}.values())


def _addresses(data: dict[str, str]) -> dict[str, str]:
    if data.keys() - {"url", "groups"}:
        raise InvalidWebhooks("its only keys may be url and groups")
    try:
        texts = {key: base64.b64decode(value).decode("utf-8-sig") for key, value in data.items()}
        found = {NAMESPACE: texts["url"]} if "url" in texts else {}
        for groups, _ in yamltext.documents(texts.get("groups", "")):
            found |= {f"group/{group}": address for group, address in (groups or {}).items()}
    except (ValueError, AttributeError, yaml.YAMLError):
        raise InvalidWebhooks("url must be an address, and groups must be lines of the form GROUP: ADDRESS") from None
    if not all(isinstance(each, str) and each.strip().startswith(("http://", "https://")) for each in found.values()):
        raise InvalidWebhooks("each address must begin with https:// or http://")
    return {name: address.strip() for name, address in found.items()}


async def post(client: HttpClient, address: str, text: str) -> None:
    """Posts in the format of Slack's incoming webhooks, by the guarded client, since a tenant chooses the address."""
    body = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            client.request("POST", URL(address), any_status=True, json=body, allow_redirects=False) as response,
        ):
            if response.status >= 300:
                raise ToolcribError(f"it answered {response.status}")
    except TimeoutError:
        raise ToolcribError(f"it gave no answer in {_TIMEOUT_SECONDS} s") from None
    except (Halt, OSError, ValueError):
        raise ToolcribError("it cannot be reached") from None
