"""The how-to pages for a desktop client and a TypeScript agent, with the official client and `toolcrib serve`."""

import asyncio
import contextlib
import json
import os
import socket
from pathlib import Path

import jwt
import pytest
import yaml
from yarl import URL

from tests import node, oidc
from tests.browser import page  # noqa: F401
from tests.gateway import rig
from tests.harness import inline, names, run, samples, tool, until

WHO = 'def execute(ctx):\n    return {"user": ctx.caller.user, "agent": ctx.caller.agent}'


@pytest.fixture
async def project(tmp_path):
    """A folder in which scripts can import the client."""
    folder = await node.installed("@modelcontextprotocol/client@2.6.0", "@modelcontextprotocol/sdk@1.32.3", major=22)
    (tmp_path / "node_modules").symlink_to(folder / "node_modules")
    return tmp_path


async def test_a_desktop_client_finds_the_issuer_signs_in_and_calls(space, project, page):  # noqa: F811
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (script := project / "sign_in.mjs").write_text(Path(__file__).with_name("sign_in.mjs").read_text())
    await space.put(inline("who", WHO))
    with oidc.running(users={"ann": {"groups": ["staff"]}}, scopes=["tools"]) as provider:
        (text,) = samples("docs/how-to/desktop.md", "yaml")
        text = text.replace("https://tools.example.com", f"http://{address}")
        settings = yaml.safe_load(text.replace("https://id.example.com", provider.issuer))
        async with rig.program(space, f"--listen={address}", **settings) as gateway, asyncio.timeout(60):
            usual = await provider.token(sub="bob", aud=f"toolcrib:{space.name}", groups=["staff"])
            other = await provider.token(sub="bob", aud="https://other.example/mcp", groups=["staff"])
            assert [await gateway.code(token) for token in (usual, other)] == [200, 401]
            while not (await gateway.ask(usual, "/v1/tools"))[1]["tools"]:
                pass
            command = await node.program(22), script, f"{gateway.url}/mcp"
            process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            try:
                link = (await process.stdout.readline()).decode().strip()
                assert URL(link).query["scope"].split()[:2] == ["openid", "tools"]
                await page.goto(link)
                await provider.sign_in(page, "ann")
                seen, client, token = json.loads(await process.stdout.readline())
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
            assert seen == {"user": f"{provider.issuer}#ann", "agent": f"oidc/{client}"}
            assert jwt.decode(token, options={"verify_signature": False})["aud"] == f"{gateway.url}/mcp"
            await until(lambda: f"oidc/{client}" in gateway.process.log.read_text())
            assert token not in gateway.process.log.read_text()


async def test_the_typescript_agent_calls_for_its_user_and_passes_on_their_answer(space, gateway, project):
    (commands,), (module,) = (samples("docs/how-to/typescript.md", language) for language in ("sh", "ts"))
    for command in commands.replace("\\\n", "").replace("$NAMESPACE", space.name).replace('"', "").splitlines():
        await space.kubectl(*command.split()[1:])
    path = f"/api/v1/namespaces/{space.name}/serviceaccounts/support-bot/token"
    made = await space.cluster.request("POST", path, {"spec": {"audiences": [f"toolcrib:{space.name}"]}})
    (project / "token").write_text(made["status"]["token"])
    await space.put(tool("ask", approval={"by": "Caller"}))
    await until(lambda: names(gateway.box))
    (script := project / "agent.mts").write_text(f"""{module}
        for (const [user, answer] of [["ann", true], ["bob", false]]) {{
          const client = await connect(user, "s1", async () => answer);
          const result = await client.callTool({{ name: "ask", arguments: {{}} }});
          console.log(result._meta["toolcrib.dev/result"].status);
          await client.close();
        }}""")
    environment = os.environ | {"GATEWAY_URL": gateway.url, "TOKEN_FILE": str(project / "token")}
    done = await run(await node.program(22), "--experimental-strip-types", script, env=environment)
    assert done.stdout.split() == ["ok", "denied"]
    listed = await space.cluster.request(
        "GET", f"/apis/toolcrib.dev/v1alpha1/namespaces/{space.name}/toolcallapprovals"
    )
    recorded = sorted((item["spec"]["caller"]["user"], item["spec"]["caller"]["agent"]) for item in listed["items"])
    assert recorded == [("ann", "support-bot"), ("bob", "support-bot")]
