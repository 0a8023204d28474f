"""Requests go through the environment's proxy. The proxy here answers by itself, and connects to nothing."""

import base64
import socket

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.gateway import rig
from tests.harness import answers, inline, policy, tool, until
from toolcrib import Caller
from toolcrib.gateway.auth.identity import Outage
from toolcrib.gateway.auth.oidc import People, Provider
from toolcrib.resources.kinds import SERVER

OUTSIDE = "http://api.example.test"


@pytest.fixture
def hosts(monkeypatch):
    """The only names that resolve, each to a loopback address, so that no look-up or connection leaves the machine."""
    known, real = {}, socket.getaddrinfo

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        address = host if flags & socket.AI_NUMERICHOST else known.get(host, host)
        return real(address, port, family, type, proto, socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr("aiohttp.connector.DefaultResolver", aiohttp.ThreadedResolver)
    return known


@pytest.fixture
async def proxy(upstreams, hosts, monkeypatch, tmp_path):
    server = await upstreams()
    for name in ("http_proxy", "https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", f"http://me:p%40ss@{server.address}")
    monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@{server.address}")
    (tmp_path / "netrc").write_text("default login me password PLANTED\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return server


async def refuse(_):
    return web.Response(status=502)


def targets(proxy):
    return [request["target"] for request in proxy.requests]


async def test_tools_fetch_opa_and_health_checks_go_through_the_proxy(offline, proxy):
    async def answer(_):
        return web.json_response({"result": False})

    proxy.answer = answer
    source = f"def execute(ctx): return ctx.fetch('{OUTSIDE}/fetch').status"
    box = await offline(
        tool("web", http={"url": f"{OUTSIDE}/tool"}, healthCheck={"url": f"{OUTSIDE}/health", "interval": "1s"}),
        inline("boxed", source, python={"egress": ["api.example.test:80"]}),
        policy("p", {"action": "Deny", "opa": {"url": f"{OUTSIDE}/opa"}}),
    )
    assert [(await box.call(name, {}, Caller(user="u"))).status for name in ("web", "boxed")] == ["ok", "ok"]
    await until(lambda: set(targets(proxy)) == {f"{OUTSIDE}/{path}" for path in ("tool", "health", "fetch", "opa")})
    for request in proxy.requests:
        assert request["headers"]["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
        assert "Authorization" not in request["headers"]


async def test_https_asks_for_a_tunnel_and_a_refusal_means_that_the_write_did_not_run(offline, proxy):
    proxy.answer = refuse
    box = await offline(tool("t", http={"method": "POST", "url": "https://api.example.test/pay"}))
    result = await box.call("t")
    assert result.status == "unavailable" and "the proxy answered 502" in result.text and "p%40ss" not in result.text
    assert [(request["method"], request["target"]) for request in proxy.requests] == [
        ("CONNECT", "api.example.test:443")
    ]


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        *((host, "", True) for host in ("127.0.0.1", "localhost", "pay", "pay.shop.svc", "pay.shop.svc.cluster.local")),
        *(("pay.shop", entry, True) for entry in ("*", "shop", ".shop", "*.shop", "a.test, PAY.shop", "pay.shop:PORT")),
        *(("pay.shop", entry, False) for entry in ("", "hop", "a.pay.shop", "pay.shop:1", "10.0.0.0/8", ",")),
    ],
)
async def test_what_is_near_or_exempt_is_reached_directly(
    offline, proxy, upstream, hosts, monkeypatch, host, no_proxy, direct
):
    port = upstream.address.partition(":")[2]
    hosts[host] = "127.0.0.1"
    monkeypatch.setenv("NO_PROXY", no_proxy.replace("PORT", port))
    assert (await (await offline(tool("t", http={"url": f"http://{host}:{port}/"}))).call("t")).status == "ok"
    assert (len(upstream.requests), len(proxy.requests)) == ((1, 0) if direct else (0, 1))


def test_no_proxy_takes_address_ranges(monkeypatch):
    from toolcrib.clients.proxies import Proxies

    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "192.0.2.0/25,2001:db8::/64")
    addresses = "192.0.2.1", "192.0.2.200", "[2001:db8::1]", "[2001:db8:1::1]"
    assert [bool(Proxies().route(URL(f"http://{each}/"))) for each in addresses] == [False, True, False, True]


@pytest.mark.parametrize("host", ["forbidden.example.test", "127.9", "0x7f.0.0.9"])
async def test_the_proxy_is_not_asked_for_a_forbidden_address(offline, proxy, hosts, monkeypatch, host):
    monkeypatch.setattr("toolcrib.clients.http.is_forbidden", lambda address: address == "127.0.0.9")
    hosts["forbidden.example.test"] = "127.0.0.9"
    result = await (await offline(tool("t", http={"url": f"http://{host}:{proxy.address.partition(':')[2]}/"}))).call(
        "t"
    )
    assert result.status == "unavailable" and "are refused" in result.text and proxy.requests == []


async def test_a_proxy_that_cannot_be_used_is_not_bypassed(offline, proxy, upstream, hosts, monkeypatch):
    hosts["pay.shop"] = "127.0.0.1"
    monkeypatch.setenv("HTTP_PROXY", f"socks5://me:PLANTED@{proxy.address}")
    box = await offline(tool("t", http={"url": upstream.url.replace("127.0.0.1", "pay.shop")}))
    result = await box.call("t")
    assert "HTTP_PROXY" in result.text and "PLANTED" not in result.text and upstream.requests == []


async def test_the_gateway_asks_the_proxy_for_an_outside_issuer_and_sends_no_netrc_password(proxy, upstream):
    issuer = rig.Issuer(upstream)
    assert (await issuer.check()[issuer.url](issuer.token(), {})).user == "alice" and proxy.requests == []
    assert not any("Authorization" in request["headers"] for request in upstream.requests)
    proxy.answer = refuse
    with pytest.raises(Outage):
        await People(Provider("https://id.example.test", "tools", "staff")).check(issuer.token(), {})
    assert targets(proxy) == ["id.example.test:443"]


async def test_the_operator_discovers_and_announces_through_the_proxy(space, box, upstream):
    """The operator is another process, which `hosts` cannot reach. This spelling of loopback needs no look-up."""

    async def answer(_):
        operation = {"operationId": "ping", "summary": "Ping.", "responses": {}}
        return web.json_response({"openapi": "3.0.0", "paths": {"/ping": {"get": operation}}})

    upstream.answer, outside = answer, f"http://127.1:{upstream.address.partition(':')[2]}"
    settings = {"http_proxy": upstream.url, "no_proxy": "", "TOOLCRIB_APPROVAL_WEBHOOK": f"{outside}/hook"}
    async with space.system.without("operator"), space.system.operator("-n", space.name, **settings):
        api = SERVER.new({"name": "api"}, spec={"openapi": {"url": f"{outside}/openapi.json", "baseUrl": outside}})
        await space.put(tool("pay", approval={}), api)
        await answers(box, "pay", "pending")
        await until(lambda: {f"{outside}/hook", f"{outside}/openapi.json"} <= set(targets(upstream)))
