"""Tools that are one HTTP request."""

from typing import Any

from multidict import CIMultiDict

from toolcrib.clients.http import header_values, read_capped
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.oauth.tokens import Tokens
from toolcrib.core import tracing
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.executors import bodies, paging, request
from toolcrib.executors.base import Job
from toolcrib.executors.oauth import OAuthExecutor
from toolcrib.resources.http import Http


class HttpTools(OAuthExecutor):
    """The executor of `http` Tools."""

    def __init__(self, tokens: Tokens, secrets: Secrets) -> None:
        super().__init__(tokens)
        self._secrets = secrets

    async def run(self, job: Job) -> Any:
        http = job.revision.definition.http
        assert http
        built = request.build(http, job.arguments)
        configured = await header_values(http.headers, self._secrets, job.secrets)
        if http.auth:
            return await self._with_token(job, configured, lambda headers: self._send(job, http, built, headers))
        return await self._send(job, http, built, configured)

    async def _send(self, job: Job, http: Http, built: request.HttpRequest, configured: dict[str, str]) -> Any:
        headers = CIMultiDict(built.headers | tracing.carrier())
        headers.update(configured)
        async with self._tokens.request(
            http.method, built.url, job.proceed, see_other=True, headers=headers, data=built.body
        ) as response:
            answer = await read_capped(response, job.max_output)
        if response.status >= 300:
            # The HTTP client has already raised for a 502 or 504 to a write, so here those two answer a read.
            advice = "It may work later." if response.status in (429, 502, 503, 504) else "Do not retry it as is."
            text = bodies.text_of(answer, response.content_type, response.charset)
            cause = f"The upstream answered {response.status}."
            raise Halt("error", Reason(f"http_{response.status:03}"), cause, advice=f" {advice}\n{text}")
        result = bodies.result_of(answer, response.content_type, response.charset, job.name)
        if job.revision.is_read and (note := paging.note(response, job)):
            return bodies.with_note(result, note)
        return result
