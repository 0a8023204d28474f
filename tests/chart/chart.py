"""The chart, through the real Helm."""

import json

import yaml

from tests.harness import ROOT, run
from toolcrib.admin.local import programs

CHART = ROOT / "charts/toolcrib"
EVERYTHING = {
    "namespaces": ["red", "blue"],
    "imagePullSecrets": ["pull"],
    "perNamespace": {
        "red": {
            "secrets": {"gateway": ["a"], "operator": ["b"], "agents": {"bot": ["c"], "idle": []}},
            "gateway": {"tlsSecret": "tls", "env": {"TOOLCRIB_AUDIT_LOG": False}},
        }
    },
    "operator": {"approvalWebhookSecret": "hook", "nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]},
    "networkPolicy": {"enabled": True},
    "dashboard": {"enabled": True},
}


async def helm(command, values, *options, chart=CHART, check=True):
    """Runs a command on the release `toolcrib` in the namespace `platform`."""
    program = await programs.installed(("kubernetes-helm 4.*",)) / "helm"
    arguments = command, "toolcrib", chart, "--namespace=platform", "--values=-", *options
    return await run(program, *arguments, stdin=json.dumps(values), check=check)


async def render(values, *options):
    text = (await helm("template", values, *options)).stdout
    return [resource for resource in yaml.load_all(text, yaml.CSafeLoader) if resource]


def find(resources, kind, name=None):
    return [one for one in resources if one["kind"] == kind and name in (None, one["metadata"]["name"])]


def container(resources, name):
    (workload, *_) = find(resources, "Deployment", name) + find(resources, "StatefulSet", name)
    return workload["spec"]["template"]["spec"]["containers"][0]
