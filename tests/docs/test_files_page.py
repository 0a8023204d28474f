import os
import sys
from pathlib import Path

from tests.harness import run, samples


async def test_the_samples_of_the_page_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    module, agent = samples("docs/how-to/files.md", "python")
    (commands,) = samples("docs/how-to/files.md", "sh")
    (tmp_path / "shop.py").write_text(module)
    assert (await run("sh", "-ec", commands, cwd=tmp_path)).stdout == "1 resource, 0 errors, 0 warnings\n"
    assert (await run(sys.executable, "-c", agent, cwd=tmp_path)).stdout == "A7 arrives after Thursday\n"
