"""`list`, `call` and `explain`: see, try and understand tools as a given caller."""

import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from toolcrib.cli import output
from toolcrib.cli.options import Context, Kubeconfig, Namespace, Output
from toolcrib.core.caller import Caller

if TYPE_CHECKING:
    from toolcrib.toolbox.toolbox import Toolbox

Name = Annotated[str, Argument(help="The name that models call.")]
Arguments = Annotated[str, Argument(help="A JSON object, or - to read one from standard input.")]
Files = Annotated[list[Path] | None, Option("--filename", "-f", help="Use these files or folders, and no cluster.")]
Agent = Annotated[str | None, Option(help="The caller's agent.")]
User = Annotated[str | None, Option(help="The caller's user.")]
Tenant = Annotated[str | None, Option(help="The caller's tenant.")]
Session = Annotated[str | None, Option(help="The caller's session.")]
Groups = Annotated[list[str] | None, Option("--user-group", help="A group that the caller is in. Repeat for more.")]
Permissions = Annotated[list[str] | None, Option("--permission", help="One that the caller has. Repeat for more.")]
Provider = Literal["openai", "openai-responses", "anthropic", "gemini", "bedrock", "mcp"]


@contextlib.asynccontextmanager
async def _toolbox(
    files: list[Path] | None, namespace: str | None, context: str | None, kubeconfig: Path | None
) -> "AsyncIterator[Toolbox]":
    from toolcrib.toolbox.toolbox import Toolbox

    cluster = Toolbox.connect(namespace, None, kubeconfig, context=context, patience=0, report=False)
    async with Toolbox.from_files(*files) if files else cluster as box:
        yield box


def _text(arguments: str) -> Any:
    return sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf") if arguments == "-" else arguments


async def list_(
    group: Annotated[str | None, Option(help="Only the tools of this group.")] = None,
    query: Annotated[str | None, Option(help="Only the tools that match these keywords, best first.")] = None,
    limit: Annotated[int | None, Option(help="At most this many.")] = None,
    hidden: Annotated[bool, Option("--hidden", help="Show every tool, with the rule that hides it.")] = False,
    format: Annotated[Provider | None, Option(help="Print the definitions that a model would be given.")] = None,
    agent: Agent = None,
    user: User = None,
    tenant: Tenant = None,
    groups: Groups = None,
    permissions: Permissions = None,
    session: Session = None,
    files: Files = None,
    form: Output = "table",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the tools that a caller is offered."""
    from toolcrib.admin.explain import look_only, overview

    caller = Caller(user, tenant, groups or (), permissions or (), session, agent)
    async with _toolbox(files, namespace, context, kubeconfig) as box:
        look_only(box.catalogue)
        offered = box.tools(caller, format or "mcp", group=group, query=query, limit=limit)
        if format:
            return output.data(offered, form)
        every = {row["name"]: row for row in overview(box.catalogue, caller)}
        rows = [every[box.catalogue.resolve(entry["name"])] for entry in offered]
        rows += [row for row in every.values() if hidden and not row["listed"] and group in (None, row["group"])]
    if form != "table":
        return output.data(rows, form)
    return output.table(rows, ("name", "group", "type", "revision", "access", "rule"))


async def call(
    name: Name,
    arguments: Arguments = "{}",
    wait: Annotated[float, Option(help="Seconds to wait for an approval.")] = 0,
    agent: Agent = None,
    user: User = None,
    tenant: Tenant = None,
    groups: Groups = None,
    permissions: Permissions = None,
    session: Session = None,
    files: Files = None,
    form: Output = "table",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Call a tool from here, under its rules. The exit status is 0 only for `ok`."""
    from pydantic_core import to_jsonable_python

    caller = Caller(user, tenant, groups or (), permissions or (), session, agent)
    async with _toolbox(files, namespace, context, kubeconfig) as box:
        result = await box.call(name, _text(arguments), caller, wait=wait)
    if form == "table":
        output.say(f"{result.status}: {result.text}")
    else:
        output.data(to_jsonable_python(result), form)
    raise typer.Exit(result.status != "ok")


async def explain(
    name: Name,
    arguments: Arguments = "{}",
    agent: Agent = None,
    user: User = None,
    tenant: Tenant = None,
    groups: Groups = None,
    permissions: Permissions = None,
    session: Session = None,
    files: Files = None,
    form: Output = "table",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show which rule decides a call, without running it."""
    from toolcrib.admin import explain

    caller = Caller(user, tenant, groups or (), permissions or (), session, agent)
    async with _toolbox(files, namespace, context, kubeconfig) as box:
        explain.look_only(box.catalogue)
        report = explain.explain(await box.check(name, _text(arguments), caller))
    if form != "table":
        return output.data(report, form)
    output.say(f"{report['decision']}: {report['text']}")
    if report["rule"]:
        output.say(f"Decided by {report['rule']}")
    if report["rules"]:
        print()
        output.table(report["rules"], ("rule", "action", "outcome", "when"))
    return None
