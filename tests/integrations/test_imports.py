import sys

import pytest

from tests.harness import run

FRAMEWORKS = {"agents", "openai", "pydantic_ai", "langchain", "langchain_core", "langgraph", "agentscope"}
SERVERS = {"toolcrib.gateway", "toolcrib_operator", "kopf"}


@pytest.mark.parametrize("code", ["import toolcrib; toolcrib.Toolbox", "import toolcrib.integrations.shared"])
async def test_the_library_loads_no_framework_gateway_or_operator(code):
    loaded = set((await run(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)")).stdout.split())
    assert "toolcrib.toolbox.toolbox" in loaded and not loaded & (FRAMEWORKS | SERVERS)
