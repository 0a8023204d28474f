"""The chat's model: any OpenAI-compatible endpoint, or else a script."""

import json
import os
import re
import uuid

from agentscope.credential import CredentialBase, OpenAICredential
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock, ToolCallBlock
from agentscope.model import ChatModelBase, ChatResponse, OpenAIChatModel


def configured() -> ChatModelBase:
    url, name = os.environ.get("CHAT_BASE_URL"), os.environ.get("CHAT_MODEL")
    if not url and not name:
        return Scripted()
    if not url or not name:
        raise SystemExit("Set both CHAT_BASE_URL and CHAT_MODEL, or neither for the scripted model.")
    credential = OpenAICredential(base_url=url, api_key=os.environ.get("CHAT_API_KEY") or "none")
    # The client does the retrying.
    return OpenAIChatModel(credential, name, stream=False, max_retries=0, client_kwargs={"timeout": 120})


class Scripted(ChatModelBase):
    """Not a language model. It makes one call for each order number in the message, one after another."""

    formatter = OpenAIChatFormatter()

    def __init__(self) -> None:
        super().__init__(CredentialBase(), "scripted", self.Parameters(), stream=False, context_size=10**9)

    async def _call_api(self, model_name, messages, **_) -> ChatResponse:
        text = next(message for message in reversed(messages) if message.role == "user").get_text_content()
        orders = re.findall(r"(?<![$\d.])\d{4}\b", text)
        results = messages[-1].get_content_blocks("tool_result")
        if len(results) < len(orders):
            name, arguments = "order_status", {"order": orders[len(results)]}
            if "refund" in text.lower():
                amount = re.search(r"\$(\d+(?:\.\d+)?)", text)
                name, arguments = "refund_order", arguments | {"amount": amount[1] if amount else 20}
            block = ToolCallBlock(id=uuid.uuid4().hex, name=name, input=json.dumps(arguments))
        elif results:
            block = TextBlock(text=f"{sum(r.state == 'success' for r in results)} of {len(results)} went through.")
        else:
            block = TextBlock(text='I only follow a script. Try "Refund $20 on orders 1001 and 1002".')
        return ChatResponse(content=[block], is_last=True)
