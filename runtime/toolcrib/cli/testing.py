"""`test`, and the options that it shares with `replay`."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from toolcrib.core.errors import ToolcribError

Resources = Annotated[list[Path], Option("--filename", "-f", help="The files or folders of the resources.")]
Servers = Annotated[
    list[str] | None,
    Option("--server", metavar="NAME=FILE", help="A ToolServer's tools/list answer, or its OpenAPI document."),
]


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    if faulty := [each for each in given or () if "=" not in each]:
        raise BadParameter(f'"{faulty[0]}" has no "="', param_hint=option)
    return dict(each.split("=", 1) for each in given or ())


def offers(servers: list[str] | None) -> dict[str, Path]:
    return {name: Path(file) for name, file in pairs(servers, "--server").items()}


async def test(
    tests: Annotated[list[Path], Argument(metavar="TESTS...", help="The files or folders of the cases.")],
    files: Resources,
    servers: Servers = None,
    junit: Annotated[Path | None, Option(help="Also write the results to this file, as JUnit XML.")] = None,
    strict: Annotated[bool, Option("--strict", help="Also fail if no case exercises some rule.")] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="List the cases that pass too.")] = False,
) -> None:
    """Run cases against resources, with no cluster. No tool really runs. Exits with 1 if a case fails."""
    gc.disable()  # All that is imported and read stays in use to the end.
    from toolcrib.admin import offline
    from toolcrib.admin.testing import report
    from toolcrib.admin.testing.cases import read_cases
    from toolcrib.admin.testing.runner import run_cases

    cases, resources = read_cases(tests), offline.Resources(files, offers(servers))
    gc.freeze()
    gc.enable()
    run = await run_cases(cases, resources)
    print("\n".join(report.lines(run, verbose=verbose)), flush=True)
    if junit:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(report.junit(run))
        except OSError as error:
            raise ToolcribError(f"cannot write {junit}: {error.strerror}") from None
    if run.failed or (strict and run.unexercised):
        raise Exit(1)
