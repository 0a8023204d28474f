"""Compiles a set of files, as the operator would compile them once applied."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ConfigDict, Field

from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources import manifests
from toolcrib.resources.base import API_VERSION, GROUP, Model, ObjectName
from toolcrib.resources.kinds import APPROVAL, POLICY, TOOL
from toolcrib.resources.manifests import Manifest, Problem
from toolcrib.rules.policy import Policy
from toolcrib.state.compile import check_size, compile_tool
from toolcrib.state.format import ToolState, policy_record

_KINDS = [TOOL.name, POLICY.name, APPROVAL.name]


class _Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: ObjectName
    namespace: str = ""
    labels: dict[str, str] = Field(default={})


class _Envelope(Model):
    api_version: str
    kind: str
    metadata: _Metadata
    spec: Json
    status: Json | None = None


@dataclass
class Folder:
    """What the files hold for one namespace."""

    tools: dict[str, tuple[ToolState, Manifest]] = field(default_factory=dict)
    policies: dict[str, tuple[Policy, Manifest]] = field(default_factory=dict)
    secrets: dict[str, Json] = field(default_factory=dict)
    seen: dict[tuple[str, str], Manifest] = field(default_factory=dict)


def compile_files(files: Iterable[Path], *, merge: bool) -> tuple[list[Folder], list[Problem]]:
    """With `merge`, all resources count as one namespace's."""
    folders: dict[str, Folder] = {}
    problems = []
    for item in (item for file in files for item in manifests.read(file)):
        if isinstance(item, Problem):
            problems.append(item)
        elif _is_ours(item.resource) or item.resource.get("kind") == "Secret":
            try:
                metadata = _Metadata.read(item.resource.get("metadata", {}), "metadata")
                _add(folders.setdefault("" if merge else metadata.namespace, Folder()), item)
            except SpecError as error:
                problems.append(item.problem(error))
    return list(folders.values()), problems


def _is_ours(resource: Json) -> bool:
    """Other kinds may share the files. One of ours with a mistyped apiVersion must not pass as one of them."""
    kind = str(resource.get("kind"))
    return GROUP in str(resource.get("apiVersion")).lower() or kind.lower() in map(str.lower, _KINDS)


def _add(folder: Folder, manifest: Manifest) -> None:
    resource = manifest.resource
    kind, name = resource.get("kind"), resource["metadata"]["name"]
    if kind == "Secret":
        folder.secrets[name] = resource
        return
    _Envelope.read(resource)
    if resource["apiVersion"] != API_VERSION:
        raise SpecError(("apiVersion",), f"must be {API_VERSION}")
    if kind not in _KINDS:
        raise SpecError(("kind",), f"must be one of {', '.join(_KINDS)}")
    if (first := folder.seen.setdefault((kind, name), manifest)) is not manifest:
        raise SpecError(("metadata", "name"), f"is also defined at {first.file}:{first.node.start_mark.line + 1}")
    if kind == TOOL.name:
        state, problem = compile_tool(resource)
        if state is None:
            raise problem or AssertionError
        if state.name in folder.tools:
            raise name_taken(state.name, folder.tools[state.name][0].resource, name)
        folder.tools[state.name] = state, manifest
    elif kind == POLICY.name:
        check_size(resource)
        policy = Policy(policy_record(resource))
        if policy.problem:
            raise policy.problem
        folder.policies[name] = policy, manifest


def name_taken(name: str, holder: str, claimant: str) -> SpecError:
    return SpecError(
        ("spec", "name"),
        f'Tools "{holder}" and "{claimant}" both claim the name "{name}". "{holder}" had it first and keeps '
        "it: give one of them another spec.name",
    )
