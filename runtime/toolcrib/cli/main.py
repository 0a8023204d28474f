"""The table of commands."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from toolcrib.cli import (
    approvals,
    audit,
    files,
    ledger,
    local,
    operator,
    replay,
    revisions,
    serve,
    servers,
    status,
    stops,
    testing,
    tools,
    ui,
    usage,
)
from toolcrib.cli.archiver import archiver
from toolcrib.cli.console import console
from toolcrib.cli.options import with_groups_expanded
from toolcrib.cli.output import escaped
from toolcrib.core.errors import ToolcribError

COMMANDS: list[Callable[..., Any]] = [
    *(local.up, local.down, operator.operator, archiver),
    *(files.lint, files.export, tools.list_, tools.call, tools.explain),
    *(testing.test, replay.replay),
    *(serve.serve, console),
    *(stops.disable, stops.enable, ledger.accept_loss),
    *(status.status, revisions.history, revisions.diff, revisions.promote, revisions.rollback, servers.accept),
    *(approvals.approvals, approvals.approve, approvals.deny, ui.ui),
]


def _blocking(command: Callable[..., Any]) -> Callable[..., Any]:
    """Typer calls only plain functions, so a command that is async gets an event loop here."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if inspect.iscoroutine(work := command(**options)):
            import uvloop

            uvloop.run(work)

    return run


app = typer.Typer(
    help="Live tools, rules and approvals for AI agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        import importlib.metadata

        print("toolcrib", importlib.metadata.version("toolcrib"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


for command in COMMANDS:
    app.command(command.__name__.rstrip("_").replace("_", "-"))(_blocking(with_groups_expanded(command)))
trail = typer.Typer(rich_markup_mode=None)
trail.callback(invoke_without_command=True)(_blocking(with_groups_expanded(audit.audit)))
for command in (audit.verify, usage.rules, usage.unused):
    trail.command(command.__name__)(_blocking(with_groups_expanded(command)))
app.add_typer(trail, name="audit")


def main() -> None:
    try:
        app(prog_name="toolcrib")
    except ToolcribError as error:
        sys.exit("error: " + escaped(str(error)))
