"""The table of commands."""

import sys
from collections.abc import Callable

import typer

from toolcrib.cli import local, operator
from toolcrib.core.errors import ToolcribError
from toolcrib.core.masking import printable

COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Run": [local.up, local.down, operator.operator],
}

app = typer.Typer(
    help="Live tools, rules and approvals for AI agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in COMMANDS.values():
    for command in commands:
        app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    try:
        app(prog_name="toolcrib")
    except ToolcribError as error:
        sys.exit("error: " + "\n".join(map(printable, str(error).split("\n"))))
