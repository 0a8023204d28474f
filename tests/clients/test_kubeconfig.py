"""A kubeconfig means to Toolcrib what it means to the real kubectl."""

import asyncio
import contextlib
import ipaddress
import json
import os
import ssl
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness import answers, run, tool, toolcrib, until
from toolcrib import Toolbox
from toolcrib.admin.local import programs
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import clock
from toolcrib.core.errors import ClusterError, ToolcribError

VERSION = "client.authentication.k8s.io/v1"
PLUGIN = f"""#!{sys.executable} -IS
import os, pathlib
here = pathlib.Path(__file__).parent
with open(here / "runs", "a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"].strip(), file=runs)
print((here / "answer").read_text())
"""


def pem(name):
    """A certificate for `name` that vouches for itself, and its key."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    now, day = datetime.now(UTC), timedelta(days=1)
    draft = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    text = serialization.Encoding.PEM
    return (
        draft.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(text).decode(),
        key.private_bytes(text, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    )


PEMS = {name: pem(name) for name in ("server", "old", "new")}


class Reflector:
    """A TLS server that answers each request with who it came from, and a folder for kubeconfigs that lead there."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "kubeconfig"
        self.times, self.refused, self.pauses = [], set(), []
        (folder / "plugin").write_text(PLUGIN)
        (folder / "plugin").chmod(0o700)

    async def handle(self, request):
        self.times.append(time.monotonic())
        seen = {"certificate": (peer := request.get_extra_info("peercert")) and peer["subject"][0][0][1]}
        for name in {name.lower() for name in request.headers}:
            if name.startswith(("authorization", "impersonate-")):
                seen[name] = request.headers.getall(name)
        if self.pauses:
            return web.json_response({}, status=429, headers={"Retry-After": self.pauses.pop()})
        return web.json_response(seen, status=401 if self.refused & {seen["certificate"], token(seen)} else 200)

    def configure(self, user):
        cluster = {"server": self.url, "certificate-authority": "server.crt"}
        config = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}, {"name": "b", "user": {"token": "b"}}],
            "contexts": [{"name": name, "context": {"cluster": "a", "user": name}} for name in "ab"],
        }
        self.file.write_text(json.dumps(config | {"current-context": "a"}))
        return self.file

    def issue(self, **status):
        (self.folder / "answer").write_text(
            json.dumps({"apiVersion": VERSION, "kind": "ExecCredential"} | {"status": status})
        )

    def write_certificate(self, name, stem="client"):
        for suffix, text in zip(("crt", "key"), PEMS[name], strict=True):
            (self.folder / f"{stem}.{suffix}").write_text(text)

    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]

    async def kubectl(self, files=None, **options):
        environment = os.environ | {"KUBECONFIG": str(files or self.file)}
        return await run(await programs.installed() / "kubectl", "get", "--raw=/", env=environment, **options)


def token(seen):
    return seen.get("authorization", [""])[0].removeprefix("Bearer ")


def plugin(**settings):
    return {"exec": {"apiVersion": VERSION, "command": "./plugin", "interactiveMode": "Never"} | settings}


@pytest.fixture
async def api(tmp_path):
    server = Reflector(tmp_path)
    server.write_certificate("server", "server")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=PEMS["old"][0] + PEMS["new"][0])
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_OPTIONAL
    runner = web.ServerRunner(web.Server(server.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    server.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    yield server
    await runner.cleanup()


@pytest.fixture
def skip(monkeypatch):
    """Moves the clocks on by some seconds."""

    def forward(seconds):
        for name in ("monotonic", "time"):
            monkeypatch.setattr(time, name, lambda before=getattr(time, name): before() + seconds)  # noqa: B008

    return forward


USERS = {
    "impersonation": {"token": "t", "as": "ann", "as-uid": "7", "as-groups": ["a", "b"]}
    | {"as-user-extra": {"example.com/scopes": ["read", "write"], "100%": ["x"]}},
    "a relative plugin": plugin(provideClusterInfo=True),
    "a plugin that impersonates": plugin() | {"as": "ann"},
    "a token before a plugin": plugin() | {"token": "t"},
    "a certificate before a plugin": plugin() | {"client-certificate": "client.crt", "client-key": "client.key"},
    "a token file before a token": {"token": "t", "tokenFile": "token"},
}


@pytest.mark.parametrize("user", USERS.values(), ids=USERS)
async def test_the_server_is_told_what_kubectl_tells_it(api, user):
    api.issue(token="issued", clientCertificateData=PEMS["new"][0], clientKeyData=PEMS["new"][1])
    api.write_certificate("old")
    (api.folder / "token").write_text("filed\n")
    async with Cluster(api.configure(user)) as cluster:
        assert await cluster.request("GET", "/") == json.loads((await api.kubectl()).stdout)
    if (api.folder / "runs").exists():
        ours, kubectls = api.runs()
        assert ours == kubectls


async def test_the_first_file_that_names_a_current_context_decides(api):
    (later := api.folder / "later").write_text("current-context: b")
    files = f"{api.configure({'token': 'a'})}:{later}"
    async with Cluster(files) as cluster:
        assert token(await cluster.request("GET", "/")) == token(json.loads((await api.kubectl(files)).stdout))


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"token": "t", "as-groups": ["a"]}, "need a user"),
        (plugin(command="./missing", installHint="Ask Ann."), "Ask Ann"),
        (plugin(), "exited with 1"),
        (plugin(interactiveMode="Always"), "needs a terminal"),
    ],
)
async def test_what_kubectl_refuses_is_refused_before_any_request(api, user, cause):
    with pytest.raises(ToolcribError, match=cause):
        async with Cluster(api.configure(user)):
            pass
    assert (await api.kubectl(check=False)).returncode and not api.times


async def test_a_plugin_runs_again_only_when_its_token_has_expired_or_is_refused(api, skip):
    async def tokens():
        return {token(seen) for seen in await asyncio.gather(*(cluster.request("GET", "/") for _ in range(5)))}

    api.issue(token="first", expirationTimestamp=clock.stamp(600))
    async with Cluster(api.configure(plugin(command=str(api.folder / "plugin")))) as cluster:
        api.issue(token="second")
        skip(590)
        assert await tokens() == {"first"}
        skip(11)
        assert await tokens() == {"second"}
        api.issue(token="third")
        api.refused.add("second")
        assert await tokens() == {"third"}
    assert len(api.runs()) == 3


async def test_a_failing_plugin_costs_no_token_and_is_not_run_for_every_request(api, skip):
    api.issue(token="first", expirationTimestamp=clock.stamp(100))
    async with Cluster(api.configure(plugin(command=str(api.folder / "plugin")))) as cluster:
        (api.folder / "answer").unlink()
        skip(101)
        assert {token(await cluster.request("GET", "/")) for _ in range(5)} == {"first"}
        assert len(api.runs()) == 2
        api.issue(token="second")
        skip(3)
        assert token(await cluster.request("GET", "/")) == "second"


@pytest.mark.parametrize("source", ["files", "plugin"])
@pytest.mark.parametrize("occasion", ["time", "refusal"])
async def test_a_renewed_certificate_reaches_sessions_that_are_open(api, skip, source, occasion):
    def renew(name):
        api.write_certificate(name)
        certificate, key = PEMS[name]
        api.issue(clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=clock.stamp(60))

    async def names():
        async with kopfs.get(api.url) as response:
            return {(await response.json())["certificate"], (await cluster.request("GET", "/"))["certificate"]}

    renew("old")
    files = {"client-certificate": "client.crt", "client-key": "client.key"}
    user = files if source == "files" else plugin(command=str(api.folder / "plugin"))
    async with Cluster(api.configure(user)) as cluster, cluster.new_session() as kopfs:
        assert await names() == {"old"}
        renew("new")
        skip(61) if occasion == "time" else api.refused.add("old")
        assert await names() == {"new"}


async def test_a_token_that_cannot_be_renewed_gets_the_servers_refusal_and_is_sent_once(api):
    api.refused.add("t")
    async with Cluster(api.configure({"token": "t"})) as cluster:
        with pytest.raises(ClusterError, match="answered 401"):
            await cluster.request("GET", "/")
    assert len(api.times) == 1


async def test_credentials_that_are_meant_for_another_server_are_not_sent_to_this_one(api, skip):
    async with Cluster(api.configure({"token": "here"})) as cluster:
        api.url += "/elsewhere"
        api.configure({"token": "there"})
        skip(61)
        assert token(await cluster.request("GET", "/")) == "here"


async def test_a_short_retry_after_is_sat_out(api):
    api.pauses = ["1"]
    async with Cluster(api.configure({"token": "t"})) as cluster:
        await cluster.request("POST", "/", {})
    first, second = api.times
    assert second - first > 0.99


async def test_nothing_is_asked_again_before_a_long_retry_after_is_over(api, skip):
    api.pauses = ["32"]
    async with Cluster(api.configure({"token": "t"})) as cluster, cluster.new_session() as kopfs:
        for _ in range(3):
            with pytest.raises(ClusterError, match=r"try again in \d+ s"):
                await cluster.request("GET", "/")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(kopfs.get(api.url), 0.2)
        assert len(api.times) == 1
        await cluster.request("GET", "/another")
        skip(32)
        await cluster.request("GET", "/")


async def test_a_context_that_impersonates_has_only_that_users_rights(space, tmp_path):
    config = json.loads(space.system.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "ann"
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    done = await toolcrib("disable", "--all", "-n", space.name, "--kubeconfig", file, check=False)
    assert done.returncode and 'User "ann" cannot' in done.stderr
    await space.bind("toolcrib-agent", "ann")
    await space.put(tool("pay", approval={"count": 1}))

    async def allowed():
        return not (await space.kubectl("auth", "can-i", "list", "configmaps", "--as=ann", check=False)).returncode

    await until(allowed)
    async with Toolbox.connect(space.name, "bot", file) as box:
        box.register(lambda: None, name="echo")
        approval = (await answers(box, "pay", "pending")).approval
    assert (await space.kubectl("get", "tca", approval, "-ojsonpath={.spec.requester}")).stdout == "ann"
