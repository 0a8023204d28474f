"""Follows docs/tutorial.md as a reader would, in one shell."""

import os
import re
import sys
from pathlib import Path

from tests.harness import ROOT, run, samples, toolcrib

PAGE = "docs/tutorial.md"
NEXT = "--- the next command ---"


def files():
    """The blocks that the reader is told to save, by file name."""
    found = re.findall(r"\sas\s`(\S+)`:\n\n```\w+\n(.*?)^```$", (ROOT / PAGE).read_text(), re.MULTILINE | re.DOTALL)
    assert len(found) == len(samples(PAGE, "yaml") + samples(PAGE, "python"))
    return found


def steps():
    """Each command, with the output that the page shows for it."""
    transcript = "".join(samples(PAGE, "console"))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]]


def matches(shown, printed):
    """A `…` stands for any text within its line. On a line of its own, it stands for any number of lines."""
    lines = shown.splitlines(keepends=True)
    pattern = "".join(r"(.*\n)*" if line == "…\n" else re.escape(line).replace("…", ".*") for line in lines)
    return re.fullmatch(pattern, re.sub(r" +$", "", printed, flags=re.MULTILINE))


async def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    # The page's one `sh` block installs Toolcrib and enters an empty folder. PATH and tmp_path stand in for it.
    (install,) = samples(PAGE, "sh")
    await run("make", "--dry-run", install.split()[1], cwd=ROOT)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for name, text in files():
        (tmp_path / name).write_text(text)
    script = f"\necho '{NEXT}'\n".join(command for command, _ in steps())
    try:
        done = await run("bash", "-c", f"exec 2>&1\n{script}", cwd=tmp_path, env=environment, check=False)
    finally:
        await toolcrib("down", cwd=tmp_path)
    for (command, shown), printed in zip(steps(), done.stdout.split(f"{NEXT}\n"), strict=True):
        assert matches(shown, printed), f"$ {command}\n{printed}"
