"""Compiles a set of files, as the operator would compile them once applied."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict, Field

from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources import manifests
from toolcrib.resources.approval import ToolCallApprovalSpec, ToolCallApprovalStatus
from toolcrib.resources.base import API_VERSION, GROUP, SECRET_LABEL, Model
from toolcrib.resources.cluster_policy import ClusterToolPolicySpec, ClusterToolPolicyStatus
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY, POLICY, SERVER, TOOL
from toolcrib.resources.manifests import Manifest, Problem
from toolcrib.resources.metadata import Metadata
from toolcrib.resources.policy import ToolPolicySpec, ToolPolicyStatus
from toolcrib.resources.server import DISCOVER, ToolServerSpec, ToolServerStatus
from toolcrib.resources.tool import ToolSpec, ToolStatus
from toolcrib.state.compile import check_size, compile_tool, name_taken, server_of
from toolcrib.state.format import ToolState
from toolcrib.state.policies import policy_record
from toolcrib.toolbox.sources.cluster_files import check_cluster_policy, cluster_policies


class _Envelope(Model):
    """The fields that every resource has around its spec."""

    api_version: str
    kind: str
    metadata: Metadata
    spec: Json
    status: Json | None = None


class _Secret(Model):
    """The fields of a Secret that tools read."""

    model_config = ConfigDict(extra="ignore")

    metadata: Metadata
    data: dict[str, str] = Field(default={})
    string_data: dict[str, str] = Field(default={})


@dataclass
class Folder:
    """What the files hold for one namespace."""

    namespace: str = ""
    """Empty for resources that name none."""
    tools: dict[str, tuple[ToolState, Manifest]] = field(default_factory=dict)
    policies: dict[str, tuple[Policy, Manifest]] = field(default_factory=dict)
    servers: dict[str, tuple[ToolServerSpec, Manifest]] = field(default_factory=dict)
    elsewhere: Endpoint | None = None
    """Stands for a ToolServer that is not in the files."""
    secrets: dict[str, Json] = field(default_factory=dict)
    config_maps: dict[str, Json] = field(default_factory=dict)
    seen: dict[tuple[str, str], Manifest] = field(default_factory=dict)
    """Toolcrib's resources by kind and name, including those with a faulty spec."""
    sound: list[Manifest] = field(default_factory=list)
    """Those of them that compiled."""


def _add_tool(folder: Folder, manifest: Manifest) -> None:
    server = folder.servers.get(server_of(manifest.resource) or "")
    endpoint = server[0].mcp if server else folder.elsewhere
    state, problem, _ = compile_tool(manifest.resource, endpoint=endpoint)
    if state is None:
        raise problem or AssertionError
    if state.name in folder.tools:
        raise name_taken(state.name, folder.tools[state.name][0].resource, state.resource)
    folder.tools[state.name] = state, manifest


def _add_policy(folder: Folder, manifest: Manifest) -> None:
    check_size(manifest.resource)
    policy = Policy(policy_record(manifest.resource))
    if policy.problem:
        raise policy.problem
    folder.policies[policy.name] = policy, manifest


def _annotation(manifest: Manifest) -> object:
    return (manifest.resource["metadata"].get("annotations") or {}).get(DISCOVER)


def is_discovered(spec: ToolServerSpec, manifest: Manifest) -> bool:
    """Whether `from_files` serves the tools that it finds at this ToolServer.

    Earlier releases served only the Tools written in the files, and such files must not begin to serve more. They
    cannot hold a stdio server, so only that kind is discovered unasked.
    """
    said = _annotation(manifest)
    return said == "true" if said else bool(spec.mcp and spec.mcp.stdio)


def _add_server(folder: Folder, manifest: Manifest) -> None:
    check_size(manifest.resource)
    spec = ToolServerSpec.read(manifest.resource["spec"], "spec")
    if _annotation(manifest) not in (None, "true", "false"):
        raise SpecError(("metadata", "annotations", DISCOVER), 'must be "true" or "false"')
    folder.servers[manifest.resource["metadata"]["name"]] = spec, manifest


class KindReader(NamedTuple):
    """How resources of one kind are read from files."""

    spec: type[Model]
    status: type[Model]
    add: Callable[[Folder, Manifest], None] | None = None
    """Checks the spec, against its model and beyond, and keeps what it compiles to."""


KINDS = {
    TOOL.name: KindReader(ToolSpec, ToolStatus, _add_tool),
    POLICY.name: KindReader(ToolPolicySpec, ToolPolicyStatus, _add_policy),
    CLUSTER_POLICY.name: KindReader(
        ClusterToolPolicySpec, ClusterToolPolicyStatus, lambda _, manifest: check_cluster_policy(manifest)
    ),
    SERVER.name: KindReader(ToolServerSpec, ToolServerStatus, _add_server),
    APPROVAL.name: KindReader(ToolCallApprovalSpec, ToolCallApprovalStatus),
}
"""Every kind that `lint` and `Toolbox.from_files` know."""


def compile_files(files: Iterable[Path], *, merge: bool) -> tuple[list[Folder], list[Problem]]:
    return compile_items([item for file in files for item in manifests.read(file)], merge=merge)


def compile_items(items: list[Manifest | Problem], *, merge: bool) -> tuple[list[Folder], list[Problem]]:
    """With `merge`, the resources count as all that one namespace has."""
    folders: dict[str, Folder] = {}
    problems = []
    elsewhere = None if merge else Endpoint(url="http://elsewhere")
    for item in sorted(items, key=lambda item: isinstance(item, Problem) or item.resource.get("kind") != SERVER.name):
        if isinstance(item, Problem):
            problems.append(item)
        elif _is_ours(item.resource) or item.resource.get("kind") in ("Secret", "ConfigMap"):
            namespace = "" if merge else str(_metadata(item.resource).get("namespace", ""))
            folder = folders.setdefault(namespace, Folder(namespace, elsewhere=elsewhere))
            try:
                (_add if _is_ours(item.resource) else _add_referred)(folder, item)
            except SpecError as error:
                problems.append(item.problem(error))
    for folder in folders.values():
        folder.policies |= cluster_policies(folder.sound, items)
    return list(folders.values()), problems


def _metadata(resource: Json) -> Json:
    metadata = resource.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _is_ours(resource: Json) -> bool:
    """Other kinds may share the files. One of ours with a mistyped apiVersion or kind must not pass as one of them."""
    head = {key.strip().lower(): value.strip().lower() for key, value in resource.items() if isinstance(value, str)}
    return GROUP in head.get("apiversion", "") or head.get("kind", "") in map(str.lower, KINDS)


def _add_referred(folder: Folder, manifest: Manifest) -> None:
    """Keeps a Secret or a ConfigMap. Only a Secret that is meant for tools is checked."""
    metadata = _metadata(manifest.resource)
    if manifest.resource["kind"] == "ConfigMap":
        folder.config_maps[str(metadata.get("name"))] = manifest.resource
        return
    labels = metadata.get("labels")
    if isinstance(labels, dict) and SECRET_LABEL in labels:
        _Secret.read(manifest.resource)
    folder.secrets[str(metadata.get("name"))] = manifest.resource


def _add(folder: Folder, manifest: Manifest) -> None:
    resource = manifest.resource
    envelope = _Envelope.read(resource)
    kind, name = envelope.kind, envelope.metadata.name
    if resource["apiVersion"] != API_VERSION:
        raise SpecError(("apiVersion",), f"must be {API_VERSION}")
    if kind not in KINDS:
        raise SpecError(("kind",), f"must be one of {', '.join(KINDS)}")
    if (first := folder.seen.setdefault((kind, name), manifest)) is not manifest:
        raise SpecError(("metadata", "name"), f"is also defined at {first.file}:{first.node.start_mark.line + 1}")
    reader = KINDS[kind]
    reader.status.read(envelope.status or {}, "status")
    if reader.add:
        reader.add(folder, manifest)
    else:
        reader.spec.read(envelope.spec, "spec")
    folder.sound.append(manifest)
