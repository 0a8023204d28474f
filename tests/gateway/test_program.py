"""`toolcrib serve` as a process."""

import asyncio
import datetime
import ipaddress
import json
import os
import re
import shlex
import signal
import ssl
import sys
from pathlib import Path

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.gateway.rig import LEGACY, MODERN, Served, about, account, next_event, program
from tests.gateway.test_direct import request
from tests.harness import inline, run, samples, tool, toolcrib, until
from toolcrib.resources import yamltext

ADD = inline("add", "def execute(a: int, b: int) -> int:\n    print('noise')\n    return a + b")
CURL, TOKEN, STDIO = samples("docs/reference/gateway.md", "sh")


async def test_the_page_s_commands_work_and_sigterm_drains_calls_ends_streams_and_flushes_audit(
    space, upstream, issuer
):
    await space.put(ADD, tool("slow", parameters={"type": "object"}, http={"method": "POST", "url": upstream.url}))
    await account(space, "support-bot")
    oidc = {
        "TOOLCRIB_OIDC_ISSUER": issuer.url,
        "TOOLCRIB_OIDC_AUDIENCE": "tools",
        "TOOLCRIB_OIDC_REQUIRED_GROUP": "staff",
    }
    async with program(space, "--metrics-listen=127.0.0.1:0", **oidc) as gateway:
        token = (await space.kubectl(*shlex.split(TOKEN.replace("$NAMESPACE", space.name))[1:])).stdout.strip()
        said = (await run("bash", "-ec", CURL, env=os.environ | {"URL": gateway.url, "TOKEN": token})).stdout
        assert '"function":{"name":"add"' in said and '"value":3' in said
        assert await gateway.code(issuer.token()) == 200
        metrics = Served(re.search(r"metrics at (\S+)", gateway.process.log.read_text())[1])
        assert 'tool="add"' in (await metrics.ask(None, ""))[1]
        release = asyncio.Event()

        async def slowly(_):
            await release.wait()
            return web.Response(text="late")

        upstream.answer = slowly
        traces = [f"00-{digit * 32}-{'1' * 16}-01" for digit in "abc"]
        message, headers = request("slow", MODERN)
        with_meta = json.loads(json.dumps(message))
        with_meta["params"]["_meta"]["traceparent"] = traces[2]
        calls = asyncio.gather(
            gateway.ask(token, "/v1/calls", {"name": "slow"}, {"traceparent": traces[0]}),
            gateway.ask(token, "/mcp", message, [*headers, ("traceparent", traces[1])]),
            gateway.ask(token, "/mcp", with_meta, headers),
        )
        async with gateway.open(token, "/v1/events") as stream:
            await until(lambda: len(upstream.requests) == 3)
            gateway.process.send_signal(signal.SIGTERM)
            assert await next_event(stream, "approval") is None
        release.set()
        assert all(code == 200 and "late" in json.dumps(answer) for code, answer in await calls)
        assert await gateway.process.wait() == 0
    log = gateway.process.log.read_text()
    records = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert sorted(record["traceId"] for record in records if record["tool"] == "slow") == [t[3:35] for t in traces]
    assert sorted(seen["headers"]["traceparent"][:35] for seen in upstream.requests) == [t[:35] for t in traces]
    assert token not in log + str(upstream.requests)


async def test_it_serves_tls(space, tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=a"),
        datetime.datetime.now(),
    )
    day, hosts = datetime.timedelta(1), x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(hosts, False)
    pem, cert, secret = serialization.Encoding.PEM, tmp_path / "tls.crt", tmp_path / "tls.key"
    cert.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    secret.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    async with program(space, f"--tls-cert={cert}", f"--tls-key={secret}") as gateway:
        assert gateway.url.startswith("https:")
        assert await gateway.code(await account(space), ssl=ssl.create_default_context(cafile=cert)) == 200


async def test_it_will_not_start_with_a_caller_from_flags_or_without_the_right_to_review_tokens(space):
    where = "--kubeconfig", space.agent_kubeconfig, "-n", space.name, "--listen=127.0.0.1:0"
    flags, rights = await asyncio.gather(
        *(toolcrib("serve", *where, *more, check=False) for more in (["--user=a"], []))
    )
    assert "need --stdio" in flags.stderr and "system:auth-delegator" in rights.stderr


async def test_stdio_serves_both_revisions_with_changes_and_confirmation(tmp_path):
    async def accept(*_):
        return ElicitResult(action="accept")

    async def talk(version):
        (folder := tmp_path / version).mkdir()
        (file := folder / "tools.yaml").write_text(yamltext.dump([ADD]))
        command = str(Path(sys.executable).with_name("toolcrib"))
        server, told = StdioServerParameters(command=command, args=shlex.split(STDIO)[1:], cwd=folder), []

        async def notice(message):
            told.append(message)

        mode = "legacy" if version == LEGACY else version
        async with Client(server, mode=mode, elicitation_callback=accept, message_handler=notice) as client:
            assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"
            asking = ADD | {"metadata": {"name": "asking"}, "spec": ADD["spec"] | {"approval": {"by": "Caller"}}}
            if version == MODERN:
                async with client.listen(tools_list_changed=True) as changes:
                    file.write_text(yamltext.dump([asking]))
                    await asyncio.wait_for(anext(aiter(changes)), 20)
            else:
                file.write_text(yamltext.dump([asking]))
                await until(lambda: len(told) > 1)
            result = await client.call_tool("asking", {"a": 2, "b": 2})
            assert result.content[0].text == "4" and about(result)["approval"]
        assert not any(isinstance(message, Exception) for message in told)

    await asyncio.gather(talk(MODERN), talk(LEGACY))


async def test_stdio_under_a_kubeconfig_writes_only_answers_and_drains_on_sigterm(space, upstream):
    await space.put(tool("slow", parameters={"type": "object"}, http={"method": "POST", "url": upstream.url}))
    command, pipe = (sys.executable, "-m", "toolcrib", "serve", "--stdio", "--user=alice", *space.options), -1
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe)

    async def after_a_signal(_):
        process.terminate()
        return web.Response(text="late")

    upstream.answer = after_a_signal
    process.stdin.write(json.dumps(request("slow", MODERN)[0]).encode() + b"\n")
    output, errors = await asyncio.wait_for(asyncio.gather(process.stdout.read(), process.stderr.read()), 40)
    assert json.loads(output)["result"]["content"][0]["text"] == "late" and await process.wait() == 0
    assert json.loads(errors)["caller"] == {"user": "alice"}
