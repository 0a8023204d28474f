import pytest

from tests.audit.rig import Site


@pytest.fixture
async def site(tmp_path, monkeypatch):
    async with Site.open(tmp_path, monkeypatch) as opened:
        yield opened
