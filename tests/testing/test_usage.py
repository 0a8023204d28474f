import json
import os

from prometheus_client import REGISTRY

from tests.facts.shop import ANN, budget, deny, only
from tests.harness import answers, policy, tool, until
from tests.testing.shop import ask, rate, saved


def hits(rule, action, effect):
    return REGISTRY.get_sample_value("toolcrib_rule_hits_total", {"rule": rule, "action": action, "effect": effect})


async def test_the_metric_counts_each_rules_hits_in_dry_run_too(offline):
    box = await offline(
        tool("t"),
        policy("hits", deny("args.x > 5"), deny("args.x > 7"), rate(2), ask("args.x < 0")),
        policy("tried", deny("args.x > 1"), rate(1), budget(1, "args.x"), mode="DryRun"),
    )
    assert [(await box.call("t", {"x": x}, ANN)).status for x in (1, 2, 1, 9)] == ["ok", "ok", "limited", "denied"]
    assert (hits("hits/rules[0]", "Deny", "decided"), hits("hits/rules[1]", "Deny", "applied")) == (1, 1)
    assert [hits("hits/rules[2]", "RateLimit", effect) for effect in ("applied", "decided")] == [3, 1]
    assert hits("hits/rules[3]", "RequireApproval", "applied") is None
    assert [
        hits(f"tried/rules[{n}]", action, "dry_run") for n, action in enumerate(("Deny", "RateLimit", "Budget"))
    ] == [2, 1, 1]


async def test_the_trail_gives_hits_unused_tools_and_a_replay(space, box, tmp_path):
    tools = tool("t"), tool("idle"), tool("look", readOnly=True)
    await space.put(
        policy("p", deny("args.x > 5"), deny("args.x == 4 && lookup('look', {'a': 1}).a == 2"), tools=only("t")),
        policy("tried", deny("args.x > 1"), mode="DryRun", tools=only("t")),
        *tools,
    )
    await until(lambda: len(box.tools()) == 3 and len(box.catalogue.snapshot.policies.all) == 2)
    for x, status in (1, "ok"), (4, "ok"), (9, "denied"):
        await answers(box, "t", status, {"x": x}, ANN)
    environment = os.environ | {"TOOLCRIB_REDIS_URL": space.system.local.redis_url}

    async def data(*command):
        return json.loads((await space.toolcrib(*command, "-o", "json", env=environment)).stdout)

    async def counted():
        rows = {row["rule"]: (row["decided"], row["applied"], row["dryRun"]) for row in await data("audit", "rules")}
        return rows["p/rules[0]"][0] and rows

    assert await until(counted) == {"p/rules[0]": (1, 0, 0), "p/rules[1]": (0, 0, 0), "tried/rules[0]": (0, 0, 2)}
    assert [row["name"] for row in await data("audit", "unused", "-A") if row["namespace"] == space.name] == ["idle"]
    found = await data("replay", "-f", saved(tmp_path, *tools, policy("q", ask("args.x > 1"))))
    assert (found["calls"], found["unchanged"]) == (3, 1)
    assert [(row["was"], row["now"]) for row in found["changes"]] == [("allowed", "asked"), ("denied", "asked")]
    done = await space.toolcrib("audit", "unused", "--since=1ms", env=environment, check=False)
    assert done.returncode == 1 and "no call at all" in done.stderr
