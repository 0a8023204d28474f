"""The options that many commands share.

A single option is an annotated type, such as `Output`. Options that always go together are an `OptionGroup`: a command
declares one parameter for the group, such as `connection: ClusterOptions`, and is given one value.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Option

from toolcrib.core.caller import Caller

if TYPE_CHECKING:
    from toolcrib.clients.kubernetes.cluster import Cluster
    from toolcrib.toolbox.toolbox import Toolbox

Context = Annotated[str | None, Option("--context", help="The kubeconfig context to use.")]
Kubeconfig = Annotated[Path | None, Option("--kubeconfig", help="Default: $KUBECONFIG, then ~/.kube/config.")]
Files = Annotated[list[Path] | None, Option("--filename", "-f", help="Use these files or folders, and no cluster.")]
Output = Annotated[Literal["table", "json", "yaml"], Option("--output", "-o", help="How to print.")]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Every namespace, whatever -n says.")]
Print = Annotated[bool, Option("--print", help="Change nothing: print what to commit to Git.")]


class OptionGroup:
    """Marks a parameter that stands for several options. They are the parameters of `build`, which makes its value."""

    def __init__(self, build: Callable[..., Any]) -> None:
        self.build, self.options = build, inspect.signature(build).parameters


def with_groups_expanded(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command as Typer needs it. Typer reads options from a signature, and has no groups of its own."""
    groups: dict[str, OptionGroup] = {}
    options: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(mark := get_args(parameter.annotation)[-1], OptionGroup):
            groups[name] = mark
            options += mark.options.values()
        else:
            options.append(parameter)

    def run(**given: Any) -> Any:
        built = {name: group.build(*map(given.pop, group.options)) for name, group in groups.items()}
        return command(**given, **built)

    signature = inspect.Signature([option.replace(kind=option.KEYWORD_ONLY) for option in options])
    vars(run)["__signature__"], run.__doc__ = signature, command.__doc__
    return run


@dataclass(frozen=True)
class Connection:
    """Which cluster and namespace a command works in. Nothing is reached until a method's result is entered."""

    namespace: Annotated[str | None, Option("--namespace", "-n", help="Default: the context's namespace.")] = None
    context: Context = None
    kubeconfig: Kubeconfig = None

    def cluster(self) -> "Cluster":
        from toolcrib.clients.kubernetes.cluster import Cluster

        return Cluster(self.kubeconfig, self.context, self.namespace)

    def toolbox(self, files: list[Path] | None) -> "AbstractAsyncContextManager[Toolbox]":
        """A Toolbox for one command. It does not wait for a cluster that is down, and `status` does not count it."""
        from toolcrib.toolbox.toolbox import Toolbox

        if files:
            return Toolbox.from_files(*files)
        return Toolbox.connect(self.namespace, None, self.kubeconfig, context=self.context, patience=0, report=False)


def _caller(
    agent: Annotated[str | None, Option(help="The caller's agent.")] = None,
    user: Annotated[str | None, Option(help="The caller's user.")] = None,
    tenant: Annotated[str | None, Option(help="The caller's tenant.")] = None,
    user_group: Annotated[list[str] | None, Option(help="A group that the caller is in. Repeat for more.")] = None,
    permission: Annotated[list[str] | None, Option(help="One that the caller has. Repeat for more.")] = None,
    session: Annotated[str | None, Option(help="The caller's session.")] = None,
) -> Caller:
    return Caller(user, tenant, user_group or (), permission or (), session, agent)


ClusterOptions = Annotated[Connection, OptionGroup(Connection)]
CallerOptions = Annotated[Caller, OptionGroup(_caller)]
