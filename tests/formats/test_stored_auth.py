"""The stored state of Tools with `auth`, and a stored connection. The sample is never rewritten."""

import json
from pathlib import Path

import pytest

from toolcrib.clients.oauth.server import Token
from toolcrib.clients.oauth.vault import Vault
from toolcrib.resources.connection import CONNECTION_KEY, connection_name
from toolcrib.resources.kinds import SECRET
from toolcrib.state.compile import compile_tool
from toolcrib.state.format import decode_tool

SAMPLE = json.loads((Path(__file__).parent / "format-1-auth.json").read_text())


@pytest.mark.parametrize("stored", SAMPLE["tools"])
def test_the_state_opens_whole_and_its_spec_still_has_the_same_revision(stored):
    state = decode_tool(stored["toolState"])
    assert state.stable.definition.http.wire() == stored["tool"]["spec"]["http"]
    assert compile_tool(stored["tool"]).state == state


async def test_a_connection_still_opens_and_is_still_found_by_its_name(space):
    await space.apply(SECRET.new({"name": CONNECTION_KEY}, data={"key": SAMPLE["key"]}))
    vault, connection = Vault(space.cluster, space.name), SAMPLE["connection"]
    await vault.load()
    assert vault.open(connection) is None
    vault._namespace = connection["metadata"]["namespace"]
    contents, spec = vault.open(connection), connection["spec"]
    assert contents.token == Token("access", 1.5e9, "refresh")
    assert (
        connection_name(contents.grant, spec["origin"], spec["user"], spec["tenant"]) == connection["metadata"]["name"]
    )
