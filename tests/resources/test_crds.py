import pytest

from tests.harness import policy, tool


@pytest.mark.parametrize(
    ("resource", "cause"),
    [
        (tool("t", builtin={}, http={"url": "http://a"}), "set exactly one of builtin, http"),
        (tool("t", description=""), "spec.description"),
        (tool("t", limits={"timeout": "soon"}), "spec.limits.timeout"),
        (tool("t", limits={"timeout": "0s"}), "above zero"),
        (tool("t", limits={"output": "big"}), "spec.limits.output"),
        (tool("t", enabeld=False), "enabeld"),
        (tool("t", approval={"by": "Caller", "count": 2}), "a caller confirms alone"),
        (tool("t", http={"url": "http://{host}/a"}), "spec.http.url"),
        (tool("t", http={"url": "http://a", "headers": [{"name": "A"}]}), "exactly one of value, valueFrom"),
        (policy("p", tools={}), "spec.tools"),
        (policy("p", callers={"users": []}), "spec.callers.users"),
        (policy("p", tools={"matchLabels": {}}), "spec.tools.matchLabels"),
        (policy("p", {"action": "Deny", "approval": {}}), "approval goes with RequireApproval"),
    ],
)
async def test_a_malformed_spec_is_refused_at_apply_time(space, resource, cause):
    done = await space.apply(resource, check=False)
    assert done.returncode and cause in done.stderr


async def test_kubectl_explains_fields_and_shows_columns(space):
    await space.put(tool("web-search", group="web"))
    assert "Default: `30s`" in (await space.kubectl("explain", "tool.spec.limits.timeout")).stdout
    row = (await space.kubectl("get", "tools", "--no-headers")).stdout.split()
    assert row[:5] == ["web-search", "web_search", "builtin", "web", "true"] and "Serving" in row
    await space.kubectl("wait", "--for=condition=Ready", "tool/web-search", "--timeout=5s")
