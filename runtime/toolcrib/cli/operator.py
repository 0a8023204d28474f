"""`operator`."""

import json
import os
import sys
from typing import Annotated

from typer import Option

from toolcrib.cli.options import Context, Kubeconfig


def operator(
    namespaces: Annotated[
        list[str] | None, Option("--namespace", "-n", help="A namespace to serve; repeat for more. Default: all.")
    ] = None,
    retention: Annotated[str, Option(help="How long finished approvals are kept.")] = "24h",
    forget_after: Annotated[str, Option(help="How long a Toolbox may be silent before it is forgotten.")] = "5m",
    identity: Annotated[str | None, Option(help="Its name in the leader's Lease. Default: host and process.")] = None,
    listen: Annotated[str | None, Option(help="HOST:PORT for /metrics and /healthz.")] = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run the controller."""
    from toolcrib.resources.base import duration

    settings = {
        "namespaces": namespaces or [],
        "retention": duration(retention),
        "forget_after": duration(forget_after),
        **({"identity": identity} if identity else {}),
        "listen": listen,
        "context": context,
        "kubeconfig": kubeconfig and str(kubeconfig),
    }
    # The runtime never imports the operator: this process becomes it.
    os.execv(sys.executable, [sys.executable, "-m", "toolcrib_operator", json.dumps(settings)])
