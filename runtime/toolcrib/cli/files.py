"""`lint` and `export`."""

import contextlib
import dataclasses
import gc
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from toolcrib.cli import output
from toolcrib.core.errors import ToolcribError


def lint(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders, or - for standard input.")],
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    form: Annotated[Literal["text", "json"], Option("--output", "-o", help="How to print.")] = "text",
) -> None:
    """Check files, with no cluster. Inline source is never run."""
    from toolcrib.admin.lint import lint

    gc.disable()  # All that is read stays in use to the end, so collecting would only scan it again and again.
    report = lint(paths)
    if form == "json":
        output.data(dataclasses.asdict(report), form)
    else:
        lines = "".join(f"{line}\n" for line in (*report.problems, report.summary))
        sys.stdout.buffer.write(lines.encode(errors="backslashreplace"))
    if report.errors or (strict and report.warnings):
        raise Exit(1)


def export(
    targets: Annotated[
        list[str],
        Argument(metavar="TARGET...", help="MODULE_OR_FILE[:FUNCTION], which is imported, or an mcpServers FILE.json."),
    ],
    group: Annotated[str | None, Option("--group", help="The group of every Tool.")] = None,
    secrets: Annotated[Path | None, Option("--secrets", help="Write the servers' Secrets to this new file.")] = None,
    form: Annotated[Literal["yaml", "json"], Option("--output", "-o", help="How to print.")] = "yaml",
) -> None:
    """Write Tools for Python functions, or ToolServers for a desktop client's servers."""
    from toolcrib.admin import desktop
    from toolcrib.admin.export import export
    from toolcrib.resources import yamltext

    files = [target for target in targets if target.lower().endswith(".json")]
    with contextlib.redirect_stdout(sys.stderr):  # A module may print while it is imported.
        converted = desktop.convert(files, group)
        tools = export([target for target in targets if target not in files], group) + converted.servers
        for note in converted.notes:
            output.say(f"warning: {note}")
        if not tools:
            raise ToolcribError("no server is left to export")
        if secrets:
            desktop.write_secrets(converted.secrets, secrets)
        elif names := ", ".join(secret["metadata"]["name"] for secret in converted.secrets):
            output.say(f"warning: the ToolServers need these Secrets, which --secrets FILE writes: {names}")
    if form == "json":
        output.data({"apiVersion": "v1", "kind": "List", "items": tools}, form)
    else:
        sys.stdout.buffer.write(yamltext.dump(tools).encode())
