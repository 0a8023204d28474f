"""Asks an OPA server whether a rule holds."""

import asyncio
from collections.abc import Sequence

from yarl import URL

from toolcrib.clients.http import HttpClient, read_capped
from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import masked
from toolcrib.core.result import Halt
from toolcrib.policy.decision import Decision
from toolcrib.policy.expression import Outcome, caller_facts
from toolcrib.policy.findings import OpaAnswers
from toolcrib.policy.policy import BoundRule
from toolcrib.resources.base import seconds
from toolcrib.resources.policy import Opa


async def answers(http_client: HttpClient, decision: Decision, rules: Sequence[BoundRule]) -> OpaAnswers:
    """Asks about all the rules at once, each for every spec of the tool's."""
    assert decision.tool and decision.arguments is not None
    about = {"args": masked(decision.arguments, decision.sensitive), "caller": caller_facts(decision.request.caller)}
    inputs = [about | {"tool": facts} for facts in decision.tool.facts]

    async def answer(rule: BoundRule) -> list[Outcome]:
        return [await _ask(http_client, rule.spec.opa, each) for each in inputs if rule.spec.opa]

    return dict(zip(rules, await asyncio.gather(*map(answer, rules)), strict=True))


async def _ask(http_client: HttpClient, opa: Opa, facts: Json) -> Outcome:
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
