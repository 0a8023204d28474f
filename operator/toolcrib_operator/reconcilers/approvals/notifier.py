"""Tells people that a call is waiting for them: an Event, and a webhook if there is one."""

import html

import aiohttp
from yarl import URL

from toolcrib.approvals.tally import current_status
from toolcrib.clients.proxies import Proxies
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json, clip
from toolcrib.core.masking import printable
from toolcrib.resources.kinds import APPROVAL
from toolcrib_operator.runtime.scope import Scope


def unannounced(approval: Json) -> bool:
    status = current_status(approval)
    return status["phase"] == "Pending" and not status.get("announced")


class ApprovalNotifier:
    """Announces each pending approval, and notes in its status that it has."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._steps_done: dict[str, set[str]] = {}
        """The steps that are done for each approval, so that a retry repeats none."""

    async def announce(self, name: str) -> None:
        scope = self._scope
        if (approval := scope.get(APPROVAL, name)) and unannounced(approval):
            done, text = self._steps_done.setdefault(name, set()), _message(approval)
            if "event" not in done:
                await scope.record_event(APPROVAL, approval, "ApprovalNeeded", text)
                done.add("event")
            if "webhook" not in done and scope.settings.webhook and approval["spec"]["by"] == "Approver":
                await _post_webhook(scope.settings.webhook, text)
                done.add("webhook")
            if approval := scope.get(APPROVAL, name):
                await scope.write_status(APPROVAL, approval, current_status(approval) | {"announced": True})
        self._steps_done.pop(name, None)


def _message(approval: Json) -> str:
    """The arguments stay in the cluster, where RBAC says who may read them."""
    spec, metadata = approval["spec"], approval["metadata"]
    who = " for ".join(filter(None, (spec["caller"].get("agent", "An agent"), spec["caller"].get("user"))))
    asks = printable(clip(f"{who} wants to call {spec['name']}. {spec['why']}", 600))
    return f"{asks} Decide by {spec['expiresAt']}: toolcrib approve -n {metadata['namespace']} {metadata['name']}"


async def _post_webhook(url: str, text: str) -> None:
    """Errors leave out the address, which is a credential."""
    body = {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}
    timeout = aiohttp.ClientTimeout(total=10)
    try:
        proxy = Proxies().route(URL(url))
        async with aiohttp.request("POST", url, json=body, timeout=timeout, proxy=proxy, allow_redirects=False) as sent:
            if sent.status >= 300:
                raise ToolcribError(f"the approval webhook answered {sent.status}")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ToolcribError(f"cannot reach the approval webhook ({type(error).__name__})") from None
