"""Tools that are one HTTP request."""

import contextlib
from typing import Any

import aiohttp
from multidict import CIMultiDict

from toolcrib.backends.secrets import Secrets
from toolcrib.core import jsontext, tracing
from toolcrib.core.result import Halt
from toolcrib.executors import request
from toolcrib.executors.base import Job
from toolcrib.executors.outbound import Outbound, header_values, read_capped
from toolcrib.state.format import Release


class HttpTools:
    def __init__(self, outbound: Outbound, secrets: Secrets) -> None:
        self._outbound, self._secrets = outbound, secrets

    def obstacle(self, release: Release) -> None:
        return None

    def probe(self, release: Release) -> None:
        return None

    async def run(self, job: Job) -> Any:
        http = job.release.definition.http
        assert http
        url, from_arguments, body = request.build(http, job.arguments)
        headers = CIMultiDict(from_arguments | tracing.carrier())
        headers.update(await header_values(http.headers, self._secrets, job.secrets))
        async with self._outbound.request(http.method, url, job.proceed, headers=headers, data=body) as response:
            text = text_of(response, await read_capped(response, job.max_output))
        if response.status >= 300:
            advice = "It may work later." if response.status in (429, 502, 503, 504) else "Do not retry it as is."
            raise Halt(
                "error",
                f"http_{response.status}",
                f"The upstream answered {response.status}. {advice}\n{text}",
            )
        if response.content_type.endswith(("/json", "+json")):
            with contextlib.suppress(ValueError):
                return jsontext.parse(text)
        return text

    async def close(self) -> None:
        return None


def text_of(response: aiohttp.ClientResponse, body: bytes) -> str:
    return body.decode(response.get_encoding() if response.charset else "utf-8", "replace")
