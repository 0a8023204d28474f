"""Checks files for all that the API server or the operator would refuse, and for likely mistakes."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import jsonschema_rs

from toolcrib.admin import altered
from toolcrib.admin.install.crds import MODELS, schema_of
from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError
from toolcrib.policy.coverage import ToolIndex, coverage, may_select_server, shortfall
from toolcrib.policy.dangling import bad_lookups, unwritten_lists
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet
from toolcrib.resources import manifests
from toolcrib.resources.base import API_VERSION
from toolcrib.resources.kinds import APPROVAL, POLICY, SERVER, TOOL
from toolcrib.resources.manifests import Manifest, Problem
from toolcrib.resources.selectors import ToolSelector
from toolcrib.resources.server import ToolServerSpec
from toolcrib.state.policies import encode_policies
from toolcrib.toolbox.sources.folder import Folder, compile_files

_MAX_ANNOTATION_BYTES = 256 * 1024


@dataclass(frozen=True)
class Report:
    """What `lint` found. Its fields are the keys of `--output json`."""

    resources: int
    errors: int
    warnings: int
    problems: list[Problem]

    @property
    def summary(self) -> str:
        counts = {"resource": self.resources, "error": self.errors, "warning": self.warnings}
        return ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def lint(paths: Sequence[str]) -> Report:
    """`-` stands for standard input."""
    files = manifests.find(path for path in paths if path != "-") + [manifests.STDIN] * ("-" in paths)
    folders, problems = compile_files(files, merge=False)
    anywhere = [folder for folder in folders if not folder.namespace]
    for folder in folders:
        problems += _refusals(folder)
        for manifest in folder.seen.values():
            problems += (manifest.problem(change, "warning") for change in altered.in_manifest(manifest))
        # A resource that names no namespace may be applied to any.
        peers = [folder, *anywhere] if folder.namespace else folders
        problems += (manifest.problem(warning, "warning") for manifest, warning in _dangling_references(folder, peers))
    resources = sum(len(folder.seen) for folder in folders)
    if not resources and not problems:
        where = str(manifests.STDIN) if paths[0] == "-" else paths[0]
        problems.append(Problem(where, 1, f"found no resource of {API_VERSION} in {', '.join(paths)}"))
    problems.sort(key=lambda problem: (problem.file, problem.line))
    errors = sum(problem.severity == "error" for problem in problems)
    return Report(resources, errors, len(problems) - errors, problems)


@functools.cache
def _validators() -> dict[str, jsonschema_rs.Validator]:
    return {kind.name: jsonschema_rs.validator_for(schema_of(kind)) for kind in MODELS}


def _refusals(folder: Folder) -> Iterator[Problem]:
    """What works from files, but would not in a cluster."""
    for (kind, _), manifest in folder.seen.items():
        if manifest.obstacle:
            yield manifest.problem(SpecError((), manifest.obstacle))
        if kind == APPROVAL.name:
            yield manifest.problem(SpecError(("kind",), "agents create approvals: they are not applied from files"))
    for manifest in folder.sound:
        if error := _refusal(manifest):
            yield manifest.problem(error)
    for name in encode_policies([policy.record for policy, _ in folder.policies.values()])[1]:
        cause = "the namespace's policies are over the limit of 1 MB, compressed"
        yield folder.policies[name][1].problem(SpecError(("spec",), cause))


def _refusal(manifest: Manifest) -> SpecError | None:
    for error in _validators()[manifest.resource["kind"]].iter_errors(manifest.resource):
        return SpecError(tuple(error.instance_path), jsontext.clip(error.message, 500))
    if (size := altered.annotation_bytes(manifest)) > _MAX_ANNOTATION_BYTES:
        cause = f"with the copy that kubectl apply adds, {size // 1024} KiB is over the limit of 256 KiB"
        return SpecError(("metadata", "annotations"), cause)
    return None


def _dangling_references(folder: Folder, peers: list[Folder]) -> Iterator[tuple[Manifest, SpecError]]:
    """References between tools and policies that lead nowhere in these files."""
    yield from _unmet_requirements(folder, peers)
    states = [state for peer in peers for state, _ in peer.tools.values()]
    servers = {name: spec for peer in peers for name, (spec, _) in peer.servers.items()}
    defined = Counter(kind for peer in peers for kind, _ in peer.seen)
    if len(states) < defined[TOOL.name] or sum(len(peer.servers) for peer in peers) < defined[SERVER.name]:
        return  # A faulty Tool or ToolServer may be the one that a policy is about.
    tools, by_name = ToolIndex(states, servers), {state.name: state for state in states}
    written = PolicySet(policy for peer in peers for policy, _ in peer.policies.values()).writers

    def from_server(name: str) -> bool:
        return any(may_select_server(ToolSelector(names=[name[:253]]), *server) for server in servers.items())

    for policy, manifest in folder.policies.values():
        if policy.cluster_wide:  # Most of the tools that it is about are in other teams' files.
            yield from ((manifest, error) for error in unwritten_lists(policy, written))
            continue
        _, unmatched, unknown = coverage(policy, tools)
        yield from ((manifest, SpecError(error.path, f"{error.cause} in these files")) for error in unmatched)
        yield from ((manifest, error) for error in unknown)
        dangling = *bad_lookups(policy, by_name.get, from_server), *unwritten_lists(policy, written)
        yield from ((manifest, SpecError(error.path, f"{error.cause} in these files")) for error in dangling)


def _unmet_requirements(folder: Folder, peers: list[Folder]) -> Iterator[tuple[Manifest, SpecError]]:
    """The entries of `requiredPolicies` that would leave a tool unavailable."""

    def check(names: list[str], selects: Callable[[Policy], bool], *path: str) -> Iterator[SpecError]:
        for index, name in enumerate(names):
            found = [peer.policies[name][0] for peer in peers if name in peer.policies]
            if not any((POLICY.name, name) in peer.seen for peer in peers):
                cause = f'the ToolPolicy "{name}" is not in these files. The tool is unavailable until it is applied'
                yield SpecError((*path, "requiredPolicies", index), cause)
            elif found and (lack := shortfall(found, selects)):
                cause = f'the ToolPolicy "{name}" {lack}, so the tool is unavailable'
                yield SpecError((*path, "requiredPolicies", index), cause)

    for state, manifest in folder.tools.values():
        selects = functools.partial(Policy.selects_tool, state=state)
        yield from ((manifest, error) for error in check(state.all_restrictions[0].required_policies, selects, "spec"))
    for name, (server, manifest) in folder.servers.items():
        selects = functools.partial(_may_select, name, server)
        errors = check(server.template.required_policies, selects, "spec", "template")
        yield from ((manifest, error) for error in errors)


def _may_select(name: str, server: ToolServerSpec, policy: Policy) -> bool:
    return may_select_server(policy.tools, name, server)
