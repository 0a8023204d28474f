import os
import sys
from pathlib import Path

import pytest

from toolcrib.admin.local.programs import installed


@pytest.fixture
async def programs(monkeypatch):
    """Puts the real programs, and `toolcrib`, on the PATH."""
    folder = await installed(("lua 5.1.*", "kustomize 5.*", "flux 2.*", "kubernetes-helm"))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{Path(sys.executable).parent}", prepend=os.pathsep)
