import json
import re
import shlex

import yaml

from tests.harness import ROOT, answers, inline, samples, secret, tool, toolcrib
from toolcrib.cli.main import COMMANDS

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
    listed = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if str(page.relative_to(ROOT)) not in listed] == []


async def test_the_readmes_policy_runs_small_credits_holds_larger_ones_and_denies_the_largest(offline, upstream):
    (sample,) = samples("README.md", "yaml")
    box = await offline(*yaml.safe_load_all(sample.replace("http://billing.shop.svc", upstream.url)))
    for amount, status in {100: "ok", 100.5: "pending", 1000: "pending", 1001: "denied"}.items():
        assert (await box.call("credit", {"customer": "c1", "amount": amount})).status == status
    assert [json.loads(request["body"]) for request in upstream.requests] == [{"customer": "c1", "amount": 100}]


async def test_the_samples_of_the_kinds_pages_work(space, box, upstream):
    search, count = (
        yaml.safe_load(samples(f"docs/reference/{page}.md", "yaml")[0]) for page in ("tool", "inline-python")
    )
    search["spec"]["http"]["url"] = search["spec"]["http"]["url"].replace("http://tickets.support", upstream.url)
    await space.grant_secret("tickets")
    await space.approvers("alice")
    await space.put(secret("tickets", token="t"), search, count, tool("pay", approval={}))
    found = await answers(box, "ticket_search", "ok", {"project": "a/b", "text": "x"})
    assert found.value["target"] == "/projects/a%2Fb/search?text=x"
    assert (await answers(box, "word_count", "ok", {"text": "a b a", "distinct": True})).value == 2
    name = (await answers(box, "pay", "pending")).approval
    await space.kubectl(
        *shlex.split(samples("docs/reference/toolcallapproval.md", "sh")[0].replace("NAME", name))[1:], "--as=alice"
    )
    assert (await box.resume(name)).status == "ok"


async def test_each_command_works_with_the_role_that_the_manual_gives(space, box, tmp_path):
    rows = [
        line.split("|") for line in (ROOT / "docs/reference/commands.md").read_text().split("\n\n")[2].splitlines()[2:]
    ]
    roles = {command: row[4].strip() for row in rows for command in re.findall(r"`([\w-]+)`", row[1])}
    assert roles.keys() == {command.__name__.rstrip("_").replace("_", "-") for command in COMMANDS} | {"audit"}
    kubeconfigs = {}
    for role in set(roles.values()) - {""}:
        await space.kubectl("create", "serviceaccount", role)
        await space.bind(f"toolcrib-{role}", f"system:serviceaccount:{space.name}:{role}")
        kubeconfig = json.loads(space.agent_kubeconfig.read_text())
        kubeconfig["users"][0]["user"]["token"] = (await space.kubectl("create", "token", role)).stdout
        kubeconfigs[role] = tmp_path / role
        kubeconfigs[role].write_text(json.dumps(kubeconfig))
    await space.put(inline("t", "def execute(): return 1"), tool("pay", approval={}))
    await space.put(inline("t", "def execute(): return 2", rollout={"percent": 1}))
    one, two = [(await answers(box, "pay", "pending", {"n": n})).approval for n in (1, 2)]
    for line in (
        *("list", "explain t", "call t", "status", "history t", "diff t", "promote t", "approvals"),
        *(f"approve {one} -y --arguments {{}}", f"deny {two}", "disable t", "enable t", "rollback t"),
    ):
        await toolcrib(*line.split(), "-n", space.name, "--kubeconfig", kubeconfigs[roles[line.split()[0]]])
