"""A plain model of one Tool with its policies and its stop, which says what they allow."""

import dataclasses
from dataclasses import dataclass

from tests.harness import policy, tool
from tests.teams import cluster_policy

USERS = ("ann", "bob")
AUDIENCES = (("ann",), ("bob",), USERS, USERS)


@dataclass(frozen=True)
class Tool:
    revision: int
    enabled: bool
    risky: bool
    needs_grant: bool
    needs_deny: bool


@dataclass(frozen=True)
class Deny:
    users: tuple
    only_risky: bool
    enforced: bool


@dataclass(frozen=True)
class Moment:
    """The resources at one moment. None is a resource that does not exist."""

    tool: Tool | None
    deny: Deny | None
    grant: tuple | None
    stop: bool | None
    baseline: tuple | None = None
    """The users whom a ClusterToolPolicy denies, while the namespace has its label."""
    label: bool | None = None

    def answer(self, user):
        """The reason that a Toolbox gives once it has caught up."""
        tool, deny = self.tool, self.deny
        if tool is None:
            return "unknown_tool"
        if not tool.enabled:
            return "disabled"
        guarded = deny and deny.enforced and (tool.risky or not deny.only_risky)
        if tool.needs_deny and not guarded:
            return "policy_missing"
        if self.stop or (guarded and user in deny.users) or (self.label and user in (self.baseline or ())):
            return "policy"
        return "permission" if tool.needs_grant and user not in (self.grant or ()) else "ok"

    def allows(self, user, revision):
        return self.answer(user) == "ok" and self.tool.revision == revision

    @property
    def is_closed(self):
        return all(self.answer(user) != "ok" for user in USERS)


def any_tool(random, revision):
    return Tool(revision, *(random.random() < odds for odds in (0.8, 0.7, 0.25, 0.15)))


def any_deny(random):
    return Deny(random.choice(AUDIENCES), random.random() < 0.3, random.random() < 0.9)


def any_moment(random):
    stop = random.random() < 0.15 or None
    return Moment(
        any_tool(random, 0), random.choice([any_deny(random)] * 3 + [None]), random.choice([None, USERS]), stop
    )


def any_edit(random, moment, revision, *, baselines):
    """One resource, by its field in Moment, and what it becomes."""
    tool = moment.tool
    edits = [("deny", None), ("deny", any_deny(random)), ("stop", None if moment.stop else True)]
    edits += [("grant", random.choice([None, *AUDIENCES])), ("tool", None if tool else any_tool(random, revision))]
    if baselines:
        edits += [("baseline", random.choice([None, *AUDIENCES])), ("label", None if moment.label else True)] * 2
    if tool:
        edits.append(("tool", dataclasses.replace(tool, revision=revision)))
        for flag in ("enabled", random.choice(["risky", "needs_grant", "needs_deny"])):
            edits.append(("tool", dataclasses.replace(tool, **{flag: not getattr(tool, flag)})))
    return random.choice([(field, value) for field, value in edits if getattr(moment, field) != value])


def manifest(name, field, value, *, approval):
    """Policies are named `NAME-deny`, `NAME-grant` and `NAME-stop`. The tool's arguments tell which revision ran."""
    mine = {"names": [name]}
    if field == "tool":
        properties = {"revision": {"default": value.revision}, "tool": {}, "user": {}, "ticket": {}}
        spec = {"enabled": value.enabled, "parameters": {"properties": properties}}
        spec |= {
            "requiredPermissions": ["use"] * value.needs_grant,
            "requiredPolicies": [f"{name}-deny"] * value.needs_deny,
        }
        return tool(name, {"risky": str(value.risky)}, **spec, **({"approval": {}} if approval else {}))
    if field == "deny":
        tools = mine | ({"matchLabels": {"risky": "True"}} if value.only_risky else {})
        mode = "Enforce" if value.enforced else "DryRun"
        return policy(f"{name}-deny", tools=tools, callers={"users": list(value.users)}, mode=mode)
    if field == "baseline":
        return cluster_policy(f"{name}-baseline", labels={name: "yes"}, tools=mine, callers={"users": list(value)})
    if field == "grant":
        rule = {"action": "Grant", "permissions": ["use"]}
        return policy(f"{name}-grant", rule, tools=mine, callers={"users": list(value)})
    stop = policy(f"{name}-stop", tools=mine)
    stop["metadata"]["labels"] = {"toolcrib.dev/stop": "true"}
    return stop
