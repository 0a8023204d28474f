import pytest


@pytest.fixture(autouse=True)
def pins(tmp_path_factory, monkeypatch):
    """The folder where `from_files` keeps pins, which is not the user's own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    return folder / "toolcrib/pins"
