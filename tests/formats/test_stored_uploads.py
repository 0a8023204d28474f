"""The stored state of Tools that send files. The sample is never rewritten."""

import json
from pathlib import Path

import pytest

from toolcrib.state.compile import compile_tool
from toolcrib.state.format import decode_tool


@pytest.mark.parametrize("stored", json.loads((Path(__file__).parent / "format-1-uploads.json").read_text()))
def test_the_state_opens_whole_and_its_spec_still_has_the_same_revision(stored):
    state = decode_tool(stored["toolState"])
    assert state.stable.definition.http.wire() == stored["tool"]["spec"]["http"]
    assert compile_tool(stored["tool"]).state == state
