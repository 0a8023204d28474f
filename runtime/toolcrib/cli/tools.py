"""`list`, `call` and `explain`: see, try and understand tools as a given caller."""

import dataclasses
import sys
from typing import Annotated, Any, Literal

import typer
from typer import Argument, BadParameter, Option

from toolcrib.cli import output
from toolcrib.cli.options import AllNamespaces, CallerOptions, ClusterOptions, Files, Output

Name = Annotated[str, Argument(help="The name that models call.")]
Arguments = Annotated[str, Argument(help="A JSON object, or - to read one from standard input.")]
Format = Literal["openai", "openai-responses", "anthropic", "gemini", "bedrock", "mcp"]


def _text(arguments: str) -> Any:
    """The arguments, from standard input if they are `-`. A byte order mark there is dropped."""
    return sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf") if arguments == "-" else arguments


async def list_(
    group: Annotated[str | None, Option(help="Only the tools of this group.")] = None,
    query: Annotated[str | None, Option(help="Only the tools that match these keywords, best first.")] = None,
    limit: Annotated[int | None, Option(help="At most this many.")] = None,
    hidden: Annotated[bool, Option("--hidden", help="Show every tool, with the rule that hides it.")] = False,
    format: Annotated[Format | None, Option(help="Print the definitions that a model would be given.")] = None,
    all_namespaces: AllNamespaces = False,
    *,
    caller: CallerOptions,
    files: Files = None,
    form: Output = "table",
    connection: ClusterOptions,
) -> None:
    """List the tools that a caller is offered."""
    from toolcrib.admin import namespaces
    from toolcrib.admin.explain import look_only, overview

    async def listed(namespace: str | None) -> list[Any]:
        async with dataclasses.replace(connection, namespace=namespace).toolbox(files) as box:
            look_only(box.catalogue)
            offered = box.tools(caller, format or "mcp", group=group, query=query, limit=limit)
            if format:
                return offered
            every = {row["name"]: row for row in overview(box.catalogue, caller)}
            rows = [every[box.catalogue.resolve(entry["name"])] for entry in offered]
            return rows + [r for r in every.values() if hidden and not r["listed"] and group in (None, r["group"])]

    if not all_namespaces:
        rows = await listed(connection.namespace)
    elif files or format:
        raise BadParameter("--all-namespaces goes with neither --filename nor --format")
    else:
        async with connection.cluster() as cluster:
            found = await namespaces.in_each(await namespaces.with_state(cluster), listed)
        rows = [{"namespace": namespace} | row for namespace, own in found.items() for row in own]
    if format or form != "table":
        return output.data(rows, form)
    return output.table(rows, ["namespace"] * all_namespaces + ["name", "group", "type", "revision", "access", "rule"])


async def call(
    name: Name,
    arguments: Arguments = "{}",
    wait: Annotated[float, Option(help="Seconds to wait for an approval.")] = 0,
    *,
    caller: CallerOptions,
    files: Files = None,
    form: Output = "table",
    connection: ClusterOptions,
) -> None:
    """Call a tool from here, under its rules. The exit status is 0 only for `ok`."""
    from pydantic_core import to_jsonable_python

    async with connection.toolbox(files) as box:
        result = await box.call(name, _text(arguments), caller, wait=wait)
    if form == "table":
        output.say(f"{result.status}: {result.text}")
    else:
        output.data(to_jsonable_python(result), form)
    raise typer.Exit(result.status != "ok")


async def explain(
    name: Name,
    arguments: Arguments = "{}",
    *,
    caller: CallerOptions,
    result: Annotated[list[str] | None, Option(help="TOOL=JSON, to stand in for that tool's lookups.")] = None,
    files: Files = None,
    form: Output = "table",
    connection: ClusterOptions,
) -> None:
    """Show which rule decides a call, without running it. Its lookups do run."""
    from toolcrib.admin import explain
    from toolcrib.core import jsontext

    async with connection.toolbox(files) as box:
        explain.look_only(box.catalogue, explain.given_results(result or ()))
        report = explain.explain(await box.check(name, _text(arguments), caller))
    if form != "table":
        return output.data(report, form)
    output.say(f"{report['decision']}: {report['text']}")
    if report["rule"]:
        output.say(f"Decided by {report['rule']}")
    for fact, value in report["facts"].items():
        output.say(f"Approvers would see {fact}: {jsontext.dump(value)}")
    if report["rules"]:
        print()
        output.table(report["rules"], ("rule", "action", "outcome", "when"))
    return None
