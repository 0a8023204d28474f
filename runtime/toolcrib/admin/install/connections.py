"""The CustomResourceDefinition of ToolConnection. Nobody writes one by hand, and it has no status."""

from toolcrib.admin.install.crds import structural
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import GROUP, VERSION
from toolcrib.resources.connection import CONNECTION, ToolConnectionSpec


def definition() -> Json:
    spec = structural(ToolConnectionSpec)
    schema = {"type": "object", "description": spec["description"], "required": ["spec"], "properties": {"spec": spec}}
    columns = [
        {"name": "User", "type": "string", "jsonPath": ".spec.user"},
        {"name": "Origin", "type": "string", "jsonPath": ".spec.origin"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]
    version = {"name": VERSION, "served": True, "storage": True, "additionalPrinterColumns": columns}
    # It is left out of the category `toolcrib`, or `kubectl get toolcrib` would fail for all who may not list it.
    names = {"kind": CONNECTION.name, "plural": CONNECTION.plural, "singular": CONNECTION.name.lower()}
    versions = [version | {"schema": {"openAPIV3Schema": schema}}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{CONNECTION.plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": versions},
    }
