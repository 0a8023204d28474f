"""What Toolcrib puts into a cluster: CRDs, admission policies and roles."""

from importlib.resources import files

from toolcrib.admin.install import connections
from toolcrib.admin.install.crds import definitions
from toolcrib.resources import yamltext

NAMESPACE = "toolcrib-system"
OPERATOR = f"system:serviceaccount:{NAMESPACE}:toolcrib-operator"
_WRITTEN = "admission.yaml", "connection-roles.yaml", "namespace-labels.yaml", "roles.yaml", "stdio.yaml"


def manifests() -> dict[str, str]:
    """YAML text by file name."""
    crds = *definitions(), connections.definition()
    generated = {f"{crd['spec']['names']['plural']}.yaml": yamltext.dump([crd]) for crd in crds}
    written = {name: (files(__name__) / name).read_text() for name in _WRITTEN}
    return generated | written
