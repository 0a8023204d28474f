"""`approvals`, `approve` and `deny`."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Argument, BadParameter, Option

from toolcrib.cli import output
from toolcrib.cli.options import AllNamespaces, ClusterOptions, Output
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable

Name = Annotated[str, Argument(help="The approval, as `approvals` or kubectl names it.")]
Reason = Annotated[str, Option(help="Why. It is recorded, and the model is told the reason for a denial.")]
COLUMNS = ("name", "tool", "agent", "user", "phase", "approvals", "left", "arguments")
T = TypeVar("T")


def _time_left(call: Json) -> str | None:
    minutes, seconds = divmod(max(0, int(clock.seconds_until(call["expiresAt"]))), 60)
    return (f"{minutes}m{seconds:02}s" if minutes < 120 else f"{minutes // 60}h") if call["open"] else None


def _row(call: Json) -> Json:
    return {**call, **call["caller"], "left": _time_left(call), "arguments": jsontext.clip(call["preview"], 60)}


def _decision(decision: Json) -> str:
    groups = f" ({', '.join(decision['groups'])})" if decision.get("groups") else ""
    voucher = f", vouched for by {decision['vouchedBy']}" if "vouchedBy" in decision else ""
    return ": ".join(filter(None, (decision["user"] + groups + voucher, decision["reason"])))


def _show(call: Json) -> None:
    caller = ", ".join(f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in call["caller"].items())
    lines = [
        ("Approval", call["name"]),
        ("Tool", f"{call['tool']}, revision {call['revision']}"),
        ("Caller", caller),
        ("Requester", call["requester"]),
        ("Why", call["why"]),
        ("Phase", f"{call['phase']}. {call['message']}"),
        ("Time left", _time_left(call)),
        ("Sensitive", ", ".join(call["sensitive"])),
        *((each["verdict"], _decision(each)) for each in call["decisions"]),
        *(("Fact", f"{name} = {value}") for name, value in call["facts"].items()),
    ]
    for label, value in lines:
        if value:
            print(f"{label + ':':11}{printable(value)}")
    _show_arguments("Arguments", call["arguments"])
    for edit in call["edits"]:
        _show_arguments(f"Edit approved by {', '.join(edit['by'])}", edit["arguments"])


def _show_arguments(title: str, text: str) -> None:
    """The margin keeps an edit that is not JSON from passing for one of our own lines."""
    print(f"{printable(title)}:")
    print(textwrap.indent(output.escaped(text), "  | "), flush=True)


async def approvals(
    name: Annotated[str | None, Argument(help="Show this one in full.")] = None,
    everything: Annotated[bool, Option("--all", help="Include the calls that have ended.")] = False,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on to print each change.")] = False,
    all_namespaces: AllNamespaces = False,
    form: Output = "table",
    *,
    connection: ClusterOptions,
) -> None:
    """List the calls that wait for a decision, oldest first."""
    from toolcrib.approvals import review

    if name and all_namespaces:
        raise BadParameter("give a name or --all-namespaces, not both")
    scope = {"everything": everything, "all_namespaces": all_namespaces}
    columns = ("namespace", *COLUMNS) if all_namespaces else COLUMNS
    async with connection.cluster() as cluster:
        one = await review.find(cluster, name) if name else None
        if watch:
            header = True
            async for batch in review.watch(cluster, one["metadata"]["name"] if one else None, **scope):
                if form == "table":
                    output.table([_row(review.summary(each)) for each in batch], columns, header=header)
                    header = False
                else:
                    output.stream(batch, form)
        elif form != "table":
            output.data(one or await review.listed(cluster, **scope), form)
        elif one:
            _show(review.details(one))
        elif found := await review.listed(cluster, **scope):
            output.table([_row(review.summary(each)) for each in found], columns)
        else:
            where = "any namespace" if all_namespaces else cluster.namespace
            output.say(f"No {'' if everything else 'open '}approvals in {where}.")


def _edited(text: str, check: Callable[[str], T]) -> T:
    """Opens the text in the user's editor, and gives what `check` makes of it. A refused edit's file is kept."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="toolcrib-", suffix=".json", delete=False) as file:
        file.write(output.escaped(text) + "\n")
    try:
        subprocess.run([*shlex.split(editor), file.name], check=True)
        edit = check(Path(file.name).read_text("utf-8-sig"))
    except (OSError, ValueError, subprocess.CalledProcessError, ToolcribError) as error:
        raise ToolcribError(f"{error}\nNothing was decided. Your edit is in {file.name}") from None
    os.unlink(file.name)
    return edit


def approve(
    name: Name,
    arguments: Annotated[str | None, Option(help="Approve this JSON object in place of all the arguments.")] = None,
    edit: Annotated[bool, Option("--edit", help="Change the arguments in $EDITOR first.")] = False,
    reason: Reason = "",
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    *,
    connection: ClusterOptions,
) -> None:
    """Show a call, and approve it under your own user name. A decision is final."""
    import uvloop

    from toolcrib.approvals import review

    def ask(operation: Callable[..., Awaitable[T]], *given: Any) -> T:
        """No event loop runs while a person types, so that Ctrl-C works at once."""

        async def connected() -> T:
            async with connection.cluster() as cluster:
                return await operation(cluster, *given)

        return uvloop.run(connected())

    if edit and arguments is not None:
        raise BadParameter("give --arguments or --edit, not both")
    approval = ask(review.find, name)
    call = review.details(approval)
    _show(call)
    review.check_open(approval)
    if not yes and not sys.stdin.isatty():
        raise ToolcribError("there is no terminal to ask on. To approve the call above, add --yes")
    if edit:
        arguments = _edited(call["arguments"], lambda text: ask(review.checked_edit, approval, text))
    elif arguments is not None:
        arguments = ask(review.checked_edit, approval, arguments)
    if arguments:
        _show_arguments("Your edit", review.indented(arguments))
    if not yes:
        typer.confirm("Approve your edit?" if arguments else "Approve the call as it was made?", abort=True)
    _report(ask(review.decide, name, call["uid"], "Approve", reason, arguments))


async def deny(name: Name, reason: Reason = "", *, connection: ClusterOptions) -> None:
    """Deny a call. One denial ends it."""
    from toolcrib.approvals import review

    async with connection.cluster() as cluster:
        _report(await review.decide(cluster, name, None, "Deny", reason))


def _report(approval: Json) -> None:
    print(printable(f"{approval['metadata']['name']}: {approval['status']['phase']}. {approval['status']['message']}"))
