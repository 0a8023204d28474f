import importlib.metadata

from tests.harness import toolcrib


async def test_the_command_says_its_version():
    assert (await toolcrib("--version")).stdout == f"toolcrib {importlib.metadata.version('toolcrib')}\n"
