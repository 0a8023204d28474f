"""The options that many commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Namespace = Annotated[str | None, Option("--namespace", "-n", help="Default: the context's namespace.")]
Context = Annotated[str | None, Option("--context", help="The kubeconfig context to use.")]
Kubeconfig = Annotated[Path | None, Option("--kubeconfig", help="Default: $KUBECONFIG, then ~/.kube/config.")]
Output = Annotated[Literal["table", "json", "yaml"], Option("--output", "-o", help="How to print.")]
Print = Annotated[bool, Option("--print", help="Change nothing: print what to commit to Git.")]
