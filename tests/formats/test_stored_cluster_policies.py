"""The state that holds ClusterToolPolicies must open whole in every later release."""

import json
from pathlib import Path

from toolcrib.policy.policy import Policy
from toolcrib.state.policies import decode_policies, lifted_in

STATE = json.loads((Path(__file__).parent / "format-1-cluster-policies.json").read_text())["policyState"]


def test_a_baseline_and_a_stop_open_whole():
    baseline, stop = map(Policy, decode_policies(STATE))
    assert [(each.name, each.problem, each.cluster_wide, each.is_stop) for each in (baseline, stop)] == [
        ("cluster:baseline", None, True, False),
        ("cluster:stop", None, True, True),
    ]
    assert baseline.spec.wire() == baseline.record["spec"] and baseline.spec.except_tools.hosts == ["ok.test"]
    assert lifted_in(STATE) == {"u3/1"}
