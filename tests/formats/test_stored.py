"""What a release has stored must open whole in every later one. Files here are never rewritten."""

import json
from pathlib import Path

from toolcrib.approvals.tally import ballots, current_status
from toolcrib.policy.policy import Policy
from toolcrib.resources.approval import ToolCallApprovalSpec, ToolCallApprovalStatus
from toolcrib.state import history
from toolcrib.state.compile import compile_tool
from toolcrib.state.format import decode_tool, encode_tool
from toolcrib.state.policies import decode_policies

STORED = json.loads((Path(__file__).parent / "format-1.json").read_text())
ADDED = json.loads((Path(__file__).parent / "format-1-release-0.2.json").read_text())
"""The keys that release 0.2 added to format 1."""


def test_a_tools_state_opens_whole_and_its_spec_still_has_the_same_revision():
    state = decode_tool(STORED["toolState"])
    assert json.loads(encode_tool(state)["data"]["state.json"]) == json.loads(STORED["toolState"]["data"]["state.json"])
    assert encode_tool(state)["metadata"] == STORED["toolState"]["metadata"]
    assert compile_tool(STORED["tool"], state).state == state
    assert history.revision_of(STORED["revision"]) == state.canary.revision


def test_policies_and_approvals_open_whole():
    (policy,) = map(Policy, decode_policies(STORED["policyState"]))
    assert policy.problem is None and [rule.action for rule in policy.rules] == [
        "Deny",
        "RequireApproval",
        "RateLimit",
        "Grant",
    ]
    assert ToolCallApprovalSpec.read(STORED["approval"]["spec"]).wire() == STORED["approval"]["spec"]
    assert ballots(STORED["approval"])[0] == ('{"pin":"***","to":"b"}', ["alice"], True)


def test_held_policies_and_bound_approvals_open_whole():
    kept, deleted, stop = map(Policy, decode_policies(ADDED["policyState"]))
    assert [(each.name, each.problem, each.provisional, each.stopped) for each in (kept, deleted, stop)] == [
        ("kept", None, False, None),
        ("old", None, True, None),
        ("stop-mail", None, True, "mail"),
    ]
    approval = ADDED["approval"]
    assert ToolCallApprovalSpec.read(approval["spec"]).wire() == approval["spec"]
    assert ToolCallApprovalStatus.read(approval["status"]).wire() == approval["status"] == current_status(approval)
