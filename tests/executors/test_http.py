import json
from urllib.parse import parse_qs, unquote

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import answers, secret, tool, until
from toolcrib import ToolcribError
from toolcrib.clients.http import is_forbidden
from toolcrib.executors.request import build
from toolcrib.resources.http import Http

PARAMETERS = {"type": "object", "properties": {"id": {}, "q": {}}, "additionalProperties": True}
TOKEN = {"name": "Authorization", "prefix": "Bearer ", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}}


def http(url, limits=None, **fields):
    return tool("t", parameters=PARAMETERS, limits=limits or {}, http={"url": url, **fields})


@given(st.text().filter(lambda text: text not in ("", ".", "..")), st.text())
def test_any_text_stays_data_in_path_and_query(segment, value):
    url = build(Http.read({"url": "http://h/a/{id}/b?k=1"}), {"id": segment, "q": value}).url
    before, middle, after = url.raw_path.split("/")[1:]
    assert (url.host, before, unquote(middle), after) == ("h", "a", segment, "b")
    assert parse_qs(url.raw_query_string, keep_blank_values=True) == {"k": ["1"], "q": [value]}


async def test_arguments_become_path_query_and_body(offline, upstream):
    place = [{"argument": "q", "in": "query"}]
    box = await offline(http(upstream.url + "/db/{id}", method="POST", place=place))
    seen = (await box.call("t", {"id": "../a?b#c", "q": [1, True], "big": 2**70})).value
    assert seen["target"] == "/db/..%2Fa%3Fb%23c?q=1&q=true" and json.loads(seen["body"]) == {"big": 2**70}


@pytest.mark.parametrize("sent", [{"id": ".."}, {"id": "."}, {"id": ""}, {}, {"id": "a", "role": "admin"}])
async def test_arguments_cannot_change_the_route_or_a_fixed_query(offline, upstream, sent):
    box = await offline(http(upstream.url + "/users/{id}?role=guest"))
    assert (await box.call("t", sent)).status == "invalid" and upstream.requests == []


async def test_a_secret_header_needs_its_label_follows_rotation_and_stays_out_of_errors(space, box, upstream):
    await space.grant_secret("api")
    await space.put(secret("api", labelled=False, token="first-key"), http(upstream.url, headers=[TOKEN]))
    assert "not labelled" in (await answers(box, "t", "secret")).text and upstream.requests == []
    await space.apply(secret("api", token="second-key\n"))
    await answers(box, "t", "ok")
    await space.apply(secret("api", token="third-key"))

    async def rotated():
        await box.call("t")
        return upstream.requests[-1]["headers"]["Authorization"] == "Bearer third-key"

    async def echo_token(request):
        return web.Response(status=401, text=f"bad token {request.headers['Authorization']}")

    await until(rotated)
    upstream.answer = echo_token
    result = await box.call("t")
    assert result.reason == "http_401" and "bad token Bearer ***" in result.text
    assert "third-key" not in (await space.kubectl("get", "configmaps,tools,events", "-o=json")).stdout


async def test_a_request_that_may_have_arrived_is_not_sent_again(offline, upstream):
    async def hang_up(request):
        request.transport.close()
        return web.Response()

    box = await offline(http(upstream.url))
    await box.call("t")
    upstream.answer = hang_up
    assert (await box.call("t")).status == "error" and len(upstream.requests) == 2


async def test_a_redirect_is_followed_only_within_the_origin(offline, upstream, upstreams):
    elsewhere = await upstreams()

    async def redirect(request):
        if "q" in request.query:
            return web.Response(status=302, headers={"Location": request.query["q"], "Set-Cookie": "a=b"})
        return web.Response(text="here")

    upstream.answer = redirect
    box = await offline(http(upstream.url))
    assert (await box.call("t", {"q": "/moved"})).value == "here" and "Cookie" not in upstream.requests[-1]["headers"]
    assert (await box.call("t", {"q": elsewhere.url})).reason == "redirect" and elsewhere.requests == []


async def test_an_endless_response_is_cut_off(offline, upstream):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(10_000):
            await response.write(b"x" * 65536)

    upstream.answer = endless
    box = await offline(http(upstream.url, limits={"output": "100Ki"}))
    result = await box.call("t")
    assert (result.status, result.reason) == ("error", "output_too_large")


def test_link_local_addresses_are_told_from_others():
    assert all(map(is_forbidden, ["169.254.0.9", "::ffff:169.254.0.9", "fe80::9%eth0"]))
    assert not any(map(is_forbidden, ["127.0.0.1", "10.1.2.3", "::1"]))


async def test_a_forbidden_address_is_never_dialled_even_through_a_name(offline, upstream, monkeypatch):
    monkeypatch.setattr("toolcrib.clients.http.is_forbidden", lambda host: True)
    box = await offline(http(upstream.url.replace("127.0.0.1", "localhost")))
    result = await box.call("t")
    assert result.status == "unavailable" and upstream.requests == []


@pytest.mark.parametrize("port", ["port", "0", "99999", ""])
async def test_an_address_with_an_impossible_port_is_refused(offline, port):
    with pytest.raises(ToolcribError, match=r"spec\.http\.url"):
        await offline(tool("t", http={"url": f"http://127.0.0.1:{port}/"}))
