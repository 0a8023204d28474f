"""`toolcrib export` on a desktop client's file."""

import json

import pytest
import yaml

from tests.harness import toolcrib
from tests.stdio.rig import COMMAND
from toolcrib import Toolbox, ToolcribError
from toolcrib.admin import desktop

ARGUMENTS = [
    *("--api-key", "hush1", "--password=hush2", "postgres://app:hush3@db/app", "-e", "REGION_CODE=hush4"),
    *("--header", "X-Auth: hush5", "hush6aaaa1111bbbb2222cccc", "https://a.example/?k=hush7", '{"a": "hush8"}'),
    "login:hush-in-the-env",
]
PLAIN = ["-y", "@modelcontextprotocol/server-sequential-thinking@2026.8.31", "/srv/my files", "--port", 8080]
SERVERS = {
    "My Notes": {
        "command": COMMAND[0],
        "args": [*COMMAND[1:], *PLAIN, *ARGUMENTS],
        "env": {"ANYTHING": "hush-in-the-env", "PIN_KEY": "1234", "NOTES": "/srv/notes.json", "DEBUG": True},
        "disabledTools": ["crash"],
        "autoApprove": [],
    },
    "remote": {"type": "http", "url": "https://mcp.invalid/mcp", "headers": {"Authorization": "Bearer hush9"}},
    "in-url": {"url": "https://mcp.invalid/hush0aaaa1111bbbb2222cccc/mcp"},
    "old": {"type": "sse", "url": "https://mcp.invalid/sse"},
    "off": {"command": "a", "disabled": True},
    "odd": {"command": ["hush"]},
}


async def test_the_servers_run_as_they_did_and_no_secret_is_printed(tmp_path):
    (file := tmp_path / "desktop.json").write_text(json.dumps({"mcpServers": SERVERS}))
    done = await toolcrib("export", file, "--secrets", secrets := tmp_path / "secrets.yaml")
    assert "hush" not in done.stdout + done.stderr and "1234" not in done.stdout
    assert [line.split('"')[1] for line in done.stderr.splitlines()] == ["in-url", "old", "off", "odd"]
    assert secrets.stat().st_mode & 0o777 == 0o600
    assert "File exists" in (await toolcrib("export", file, "--secrets", secrets, check=False)).stderr

    notes, remote = yaml.safe_load_all(done.stdout)
    assert remote["metadata"]["annotations"] == {"toolcrib.dev/discover": "true"}
    stdio = notes["spec"]["mcp"]["stdio"]
    assert stdio["command"][3:8] == [*map(str, PLAIN)] and {"name": "NOTES", "value": "/srv/notes.json"} in stdio["env"]
    (servers := tmp_path / "servers.yaml").write_text(json.dumps(notes))
    async with Toolbox.from_files(servers, secrets) as box:
        about = (await box.call("my_notes_about")).value
        assert (await box.call("my_notes_crash")).reason == "unknown_tool"
    assert "Bearer hush9" in secrets.read_text()
    assert about["argv"][:8] == [*map(str, PLAIN), *ARGUMENTS[:3]] and len(about["argv"]) == len(PLAIN + ARGUMENTS)
    assert (about["env"]["PIN_KEY"], about["env"]["DEBUG"]) == ("1234", "true")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, encoding):
    (clean := tmp_path / "clean.json").write_text(json.dumps({"mcpServers": SERVERS}))
    text = json.dumps({"servers": SERVERS}, indent="\t").replace("\n", "\r\n")
    (saved := tmp_path / "saved.json").write_bytes(text.encode(encoding))
    assert desktop.convert([saved]) == desktop.convert([clean])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("// mine\n{}", "not plain JSON"),
        ("[]", "has no mcpServers"),
        ('{"mcpServers": {"a b": {"command": "a"}, "A_B": {"command": "a"}}}', 'two servers would be named "a-b"'),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, text, cause):
    (file := tmp_path / "desktop.json").write_text(text)
    with pytest.raises(ToolcribError, match=cause):
        desktop.convert([file])
