"""How a canary is doing, against the threshold at which the operator rolls it back."""

from toolcrib.admin.page.tables import flag
from toolcrib.admin.page.visible import Visible
from toolcrib.clients.redis import REDIS_URL
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.jsontext import Json
from toolcrib.resources.tool import Rollout


async def canary(visible: Visible, tool: Json) -> Json | None:
    """The Tool's canary, with its counts and a flag. Whoever may see the Tool may see the counts."""
    if not (status := tool.get("status", {}).get("canary")):
        return None
    rollout = tool["spec"].get("rollout", {})
    limit, least = rollout.get("maxErrorPercent"), rollout.get("minCalls", Rollout.model_fields["min_calls"].default)
    about = {"revision": status["revision"], "percent": status["percent"], "limit": limit, "minCalls": least}
    word = f"Canary on {status['percent']}%"
    if limit is None or not status.get("countsKey"):
        return about | {"flag": flag("plain", word, "Its calls are not counted, since it has no maxErrorPercent.")}
    try:
        if not visible.redis:
            raise RedisUnavailable(f"{REDIS_URL} is not set")
        calls, errors = await visible.redis.outcomes(tool["metadata"]["namespace"], status["countsKey"])
    except RedisUnavailable as error:
        return about | {"flag": flag("wait", word, f"Its calls and errors are unknown: {error}.")}
    counts = f"{errors:,} of {calls:,} calls failed. It is rolled back above {limit}%, once it has had {least:,} calls."
    failing = errors * 100 > calls * limit
    judged = flag("bad", "Canary failing", counts) if failing else flag("plain", word, counts)
    return about | {"calls": calls, "errors": errors, "flag": judged}
