"""How a ClusterToolPolicy becomes one of a namespace's policies.

It is stored as an ordinary policy under a name that no ToolPolicy can have. So an older Toolbox enforces it too, or,
if the spec has a field that it does not know, closes the tools that it selects.
"""

from collections.abc import Iterable
from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.cluster_policy import NamespaceSelector
from toolcrib.resources.kinds import labels_of

PREFIX = "cluster:"


class ClusterRecord(NamedTuple):
    """A ClusterToolPolicy as it is stored, and the namespaces in which it is."""

    record: Json
    namespaces: NamespaceSelector

    @classmethod
    def of(cls, resource: Json) -> "ClusterRecord":
        metadata, spec = resource["metadata"], dict(resource["spec"])
        try:
            namespaces = NamespaceSelector.read(spec.pop("namespaceSelector", {}))
        except SpecError:  # With the selector left in, no Toolbox can read the spec, so it closes its tools everywhere.
            namespaces, spec = NamespaceSelector(), resource["spec"]
        identity = {"uid": metadata.get("uid", ""), "generation": metadata.get("generation", 0)}
        # Not the key `stop`: a Toolbox lifts such a record by itself when it finds no ToolPolicy behind it.
        stop = {"clusterStop": True} if STOP_LABEL in labels_of(resource) else {}
        return cls({"name": PREFIX + metadata["name"], **identity, **stop, "spec": spec}, namespaces)


def records_for(policies: Iterable[ClusterRecord], labels: dict[str, str] | None) -> dict[str, Json]:
    """The records for a namespace with these labels, by name.

    If the labels are not known, a policy that may select the namespace restricts there, and grants nothing.
    """
    records = {}
    for record, namespaces in policies:
        if namespaces.is_empty or (labels is not None and namespaces.selects(labels)):
            records[record["name"]] = record
        elif labels is None:
            records[record["name"]] = record | {"provisional": True}
    return records


def is_cluster_wide(name: str) -> bool:
    return name.startswith(PREFIX)
