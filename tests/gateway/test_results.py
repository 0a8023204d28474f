import base64

import pytest
from aiohttp import web

from tests.gateway.rig import LEGACY, MODERN
from tests.harness import tool

BODIES = {
    "/json": (b'{"total": 12345678901234567.89}', "application/json"),
    "/png": (b"\x89PNG\r\n\x1a\n\xff", "image/png"),
    "/pdf": (b"%PDF-1.7\xff", "application/pdf"),
}


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_an_http_tools_numbers_and_files_reach_a_client_whole(alone, issuer, upstream, version):
    async def answer(request):
        body, media_type = BODIES[request.path]
        return web.Response(body=body, content_type=media_type)

    upstream.answer = answer
    gateway = await alone(*(tool(path[1:], http={"url": upstream.url + path}) for path in BODIES))
    async with gateway.client(issuer.token(), version) as client:
        number, image, file = [(await client.call_tool(path[1:], {})).content[0] for path in BODIES]
    assert number.text == (await gateway.post(issuer.token(), "calls", name="json"))["text"]
    assert number.text == '{"total":12345678901234567.89}'
    assert [base64.b64decode(image.data), base64.b64decode(file.resource.blob)] == [
        BODIES["/png"][0],
        BODIES["/pdf"][0],
    ]
