"""What changes in a resource on its way through kubectl and the API server."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError
from toolcrib.resources import yamltext
from toolcrib.resources.manifests import SCHEMA_FIELDS, Manifest, descend
from toolcrib.schemas.walk import Path

_AS_STRING = "To keep it, write the schema as one JSON string"
_MISREAD = re.compile(r"y|n|yes|no|on|off|[-+]?0[0-9_]+", re.I)


def in_schema(value: Any, path: Path) -> Iterator[SpecError]:
    """The values of an embedded schema that the cluster would not store as they are."""
    if isinstance(value, dict):
        for key, child in value.items():
            if child is None:
                yield SpecError((*path, key), f"kubectl apply drops a field that is null. {_AS_STRING}")
            yield from in_schema(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from in_schema(child, (*path, index))
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        yield SpecError(path, f"Kubernetes rounds an integer past 64 bits. {_AS_STRING}")


def in_manifest(manifest: Manifest) -> Iterator[SpecError]:
    spec = manifest.resource["spec"]
    for field in SCHEMA_FIELDS:
        yield from in_schema(spec.get(field), ("spec", field))
    for path, node in _unquoted(descend(manifest.node, ("spec",))[1], ("spec",)):
        value = yamltext.unquoted(node.value)
        if len(path) < 2 or path[1] not in SCHEMA_FIELDS or len(path) == 2:
            if value is None:
                yield SpecError(path, "has no value, so it counts as left out. Give it one, or remove it")
        elif value != node.value and _MISREAD.fullmatch(node.value):
            read = jsontext.dump(value)
            yield SpecError(
                path, f'kubectl reads {node.value} as {read}. Write "{node.value}" for text, or else {read}'
            )


def _unquoted(node: yaml.Node, path: Path) -> Iterator[tuple[Path, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        for key, child in node.value:
            yield from _unquoted(key, (*path, key.value))
            yield from _unquoted(child, (*path, key.value))
    elif isinstance(node, yaml.SequenceNode):
        for index, child in enumerate(node.value):
            yield from _unquoted(child, (*path, index))
    elif yamltext.is_unquoted(node):
        yield path, node


def annotation_bytes(manifest: Manifest) -> int:
    """The size of its annotations, once `kubectl apply` has added a copy of the whole resource to them."""
    applied = "kubectl.kubernetes.io/last-applied-configuration"
    metadata = manifest.resource["metadata"]
    annotations = {key: value for key, value in metadata.get("annotations", {}).items() if key != applied}
    # The copy names the namespace, which may be the longest there is.
    copy = manifest.resource | {"metadata": {"namespace": "n" * 63} | metadata | {"annotations": annotations}}
    text = json.dumps(copy, separators=(",", ":"), ensure_ascii=False) + "\n"
    annotations[applied] = re.sub("[<>&\u2028\u2029]", r"\\u0000", text)  # Go writes these as escapes.
    return sum(len(f"{key}{value}".encode()) for key, value in annotations.items())
