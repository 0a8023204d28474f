"""Asks an OPA server whether a rule holds."""

import asyncio

from yarl import URL

from toolcrib.clients.http import HttpClient, read_capped
from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.policy.expression import Outcome
from toolcrib.resources.base import seconds
from toolcrib.resources.policy import Opa


async def ask(http_client: HttpClient, opa: Opa, facts: Json) -> Outcome:
    body = jsontext.dump({"input": facts | {"now": clock.stamp()}})
    try:
        async with (
            asyncio.timeout(seconds(opa.timeout)),
            http_client.request(
                "POST", URL(opa.url), data=body, headers={"Content-Type": "application/json"}
            ) as response,
        ):
            if response.status != 200:
                return f"OPA answered {response.status}"
            answer = jsontext.parse(await read_capped(response, 2**16))
    except TimeoutError:
        return f"OPA gave no answer within {opa.timeout}"
    except (Halt, ValueError):
        return "OPA cannot be reached, or its answer cannot be read"
    result = answer.get("result") if isinstance(answer, dict) else None
    return result if type(result) is bool else "OPA's decision is undefined, or is not a boolean"
