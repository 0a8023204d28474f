"""The tools and policies that a set of files would give a namespace, worked out without asking any server."""

import base64
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.snapshot import PolicySet, Snapshot
from toolcrib.resources import manifests
from toolcrib.resources.base import API_VERSION
from toolcrib.resources.kinds import CLUSTER_POLICY, CONFIG_MAP, NAMESPACE, POLICY, SERVER, TOOL, labels_of
from toolcrib.resources.manifests import Manifest, Problem
from toolcrib.resources.server import SERVER_LABEL, Offer, ToolServerSpec
from toolcrib.state.cluster_policies import PREFIX
from toolcrib.state.compile import compile_tool
from toolcrib.state.format import ToolState, Unreadable
from toolcrib.toolbox.sources.folder import Folder, compile_items
from toolcrib.upstreams import adoption


class RulePlace(NamedTuple):
    """Where a rule is written. Two namespaces may each have a rule with the same id."""

    file: str
    line: int
    id: str
    action: str


class Namespace(NamedTuple):
    """What the files come to in one namespace."""

    snapshot: Snapshot
    places: dict[BoundRule, RulePlace]
    unlisted: dict[str, str]
    """The ToolServers whose tools are not known, each with the prefix of their names."""
    undecided: list[str]
    """The ClusterToolPolicies that select by labels, if the namespace's are not known."""

    def unlisted_server(self, tool: str) -> str | None:
        """The ToolServer that may have a tool of this name, though the snapshot has none."""
        if tool in self.snapshot.tools:
            return None
        return next((server for server, prefix in self.unlisted.items() if tool.startswith(prefix)), None)


class Resources:
    """Resources in files. `offers` names, for some ToolServers, a file that holds what their upstream offers."""

    def __init__(self, paths: Sequence[Path], offers: Mapping[str, Path] = {}) -> None:
        items = [item for file in manifests.find(paths) for item in manifests.read(file)]
        _check(item for item in items if isinstance(item, Problem))
        self._manifests = [item for item in items if isinstance(item, Manifest)]
        self._ours = [each for each in self._manifests if each.resource.get("apiVersion") == API_VERSION]
        if not self._ours:
            raise ToolcribError(f"found no resource of {API_VERSION} in {', '.join(map(str, paths))}")
        self.namespaces = sorted({_namespace(each) for each in self._ours} - {""})
        self._offers = offers
        self._documents: dict[str, bytes] = {}
        servers = {_metadata(each).get("name") for each in self._ours if each.resource.get("kind") == SERVER.name}
        for name, file in offers.items():
            if name not in servers:
                raise ToolcribError(f'--server {name}: the files have no ToolServer "{name}"')
            try:
                self._documents[name] = file.read_bytes()
            except OSError as error:
                raise ToolcribError(f"--server {name}: cannot read {file}: {error.strerror}") from None
        if len(self.namespaces) > 1:  # A fault must show even in a namespace that nothing asks for.
            _check(compile_items(list(self._manifests), merge=False)[1])

    def rules(self) -> Iterator[RulePlace]:
        """Every rule in the files, whichever namespaces it applies in. Call it once `namespace` has checked them."""
        for manifest in self._ours:
            if manifest.resource["kind"] in (POLICY.name, CLUSTER_POLICY.name):
                yield from _places(manifest)

    def namespace(self, name: str | None, labels: Mapping[str, str] | None, assumed: Collection[str] = ()) -> Namespace:
        """Resources that name no namespace count in each. Without `labels`, a Namespace in the files gives them.

        An `assumed` name that fits an MCP server whose tools are not known is taken to be one of its tools.
        """
        if name is None and len(self.namespaces) > 1:
            raise ToolcribError(f"the files are for several namespaces. Name one of {', '.join(self.namespaces)}")
        name = name or next(iter(self.namespaces), None)
        chosen = [_fully_rolled_out(each) for each in self._manifests if _is_for(each, name, labels is None)]
        if labels is not None:
            about = {"name": name or "default", "labels": dict(labels)}
            chosen.append(Manifest(NAMESPACE.new(about), Path(), self._ours[0].node))
        folders, problems = compile_items(list(chosen), merge=True)
        _check(problems)
        folder = folders[0] if folders else Folder()
        states, unlisted = self._tools(folder, chosen, assumed)
        policies = folder.policies.values()
        return Namespace(
            Snapshot().changed(states, PolicySet(policy for policy, _ in policies)),
            {rule: place for policy, its in policies for rule, place in zip(policy.rules, _places(its), strict=True)},
            unlisted,
            [policy.name for policy, _ in policies if policy.provisional and not policy.is_stop],
        )

    def _tools(
        self, folder: Folder, chosen: list[Manifest], assumed: Collection[str]
    ) -> tuple[dict[str, ToolState | Unreadable | None], dict[str, str]]:
        """The Tools that are written out, and those that the operator would make for each ToolServer."""
        saved: dict[str, dict[str, Json]] = {name: {} for name in folder.servers}
        states: dict[str, ToolState | Unreadable | None] = {}
        for name, (state, manifest) in folder.tools.items():
            notes, owner = _metadata(manifest).get("annotations", {}), labels_of(manifest.resource).get(SERVER_LABEL)
            if owner in saved and adoption.NAME in notes and adoption.DIGEST in notes:
                saved[owner][notes[adoption.NAME]] = manifest.resource
            else:
                states[name] = state
        unlisted = {}
        for name, (spec, _) in folder.servers.items():
            server = {"metadata": {"name": name, "uid": ""}}
            offer = self._offer(name, spec, chosen)
            if not (offer or saved[name]):
                unlisted[name] = prefix = adoption.prefix_of(server, spec)
                names = {each.removeprefix(prefix) for each in assumed if each.startswith(prefix)}
                offer = _assumed_offer(name, names.intersection(spec.accepted or names) if spec.mcp else ())
                spec = spec.model_copy(update={"accepted": None})  # A made-up definition has no digest to match.
            for tool in adoption.plan(server, spec, offer, {} if offer else saved[name]).tools.values():
                if made := compile_tool(tool, endpoint=spec.mcp).state:
                    states.setdefault(made.name, made)
        return states, unlisted

    def _offer(self, name: str, spec: ToolServerSpec, chosen: list[Manifest]) -> Offer | None:
        if (document := self._documents.get(name, _in_config_map(spec, chosen))) is None:
            return None
        from toolcrib.upstreams import openapi  # These are slow to import.
        from toolcrib.upstreams.discovery import of_mcp
        from toolcrib.upstreams.openapi.text import parse

        try:
            if spec.openapi:
                return adoption.checked(openapi.offer(document, spec.openapi.url, spec.openapi.base_url), spec)
            tools = parse(document)
            for key in ("result", "tools"):
                tools = tools.get(key, tools) if isinstance(tools, dict) else tools
            if not (isinstance(tools, list) and all(isinstance(each, dict) and "name" in each for each in tools)):
                raise ToolcribError('expected what tools/list answers: {"tools": [{"name": …, "inputSchema": …}]}')
            return adoption.checked(of_mcp(name, tools), spec)
        except ToolcribError as error:
            raise ToolcribError(f"{self._offers.get(name, f'the ConfigMap of ToolServer {name}')}: {error}") from None


def _check(problems: Iterable[Problem]) -> None:
    if text := "\n".join(map(str, problems)):
        raise ToolcribError(f"the resources are faulty\n{text}")


def _metadata(manifest: Manifest) -> Json:
    metadata = manifest.resource.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _namespace(manifest: Manifest) -> str:
    return str(_metadata(manifest).get("namespace", ""))


def _is_for(manifest: Manifest, namespace: str | None, with_labels: bool) -> bool:
    if manifest.resource.get("kind") == NAMESPACE.name:
        return with_labels and namespace in (None, _metadata(manifest).get("name"))
    return namespace is None or _namespace(manifest) in ("", namespace)


def _fully_rolled_out(manifest: Manifest) -> Manifest:
    """The files lack the revision that callers outside a canary get, so everyone gets the one that they have."""
    resource, spec = manifest.resource, manifest.resource.get("spec")
    if resource.get("kind") == TOOL.name and isinstance(spec, dict) and isinstance(spec.get("rollout"), dict):
        return Manifest(resource | {"spec": spec | {"rollout": {"percent": 100}}}, manifest.file, manifest.node)
    return manifest


def _places(manifest: Manifest) -> Iterator[RulePlace]:
    name = ("" if manifest.resource["kind"] == POLICY.name else PREFIX) + _metadata(manifest)["name"]
    for index, rule in enumerate(manifest.resource["spec"]["rules"]):
        line = manifests.descend(manifest.node, ("spec", "rules", index))[0]
        yield RulePlace(str(manifest.file), line, f"{name}/rules[{index}]", rule["action"])


def _in_config_map(spec: ToolServerSpec, chosen: list[Manifest]) -> bytes | None:
    reference = spec.openapi and spec.openapi.config_map_key_ref
    for manifest in chosen:
        resource = manifest.resource
        if reference and resource.get("kind") == CONFIG_MAP.name and _metadata(manifest).get("name") == reference.name:
            if text := resource.get("data", {}).get(reference.key):
                return str(text).encode()
            if encoded := resource.get("binaryData", {}).get(reference.key):
                return base64.b64decode(encoded)
    return None


def _assumed_offer(server: str, names: Iterable[str]) -> Offer:
    """Tools that take any arguments."""
    definition = {"description": "Assumed.", "parameters": {"type": "object"}}
    return Offer({name: definition | {"mcp": {"server": server, "tool": name}} for name in names if name}, {})
