"""A relay between one Toolbox and the API server, with which a test can hold back or lose an answer."""

import contextlib
import json

from aiohttp import web

from tests.harness import with_echo
from toolcrib import Toolbox
from toolcrib.clients.kubernetes.cluster import Cluster


@contextlib.asynccontextmanager
async def relayed(space, upstream, folder, before_answering):
    """`before_answering(request, body)` runs once the API server has accepted a request. It may answer instead."""

    async def relay(request):
        body, headers = await request.read(), {key: request.headers.get(key, "") for key in ("Accept", "Content-Type")}
        async with session.request(request.method, api.server + request.raw_path, data=body, headers=headers) as answer:
            if answer.ok and (other := await before_answering(request, body)) is not None:
                return other
            response = web.StreamResponse(status=answer.status)
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response

    config, file = json.loads(space.agent_kubeconfig.read_text()), folder / "relayed.kubeconfig"
    config["clusters"][0]["cluster"], upstream.answer = {"server": upstream.url}, relay
    file.write_text(json.dumps(config))
    async with (
        Cluster(space.agent_kubeconfig) as api,
        api.new_session() as session,
        Toolbox.connect(space.name, "bot", file) as box,
    ):
        yield with_echo(box)


def is_claim(request, body):
    return request.method == "PUT" and json.loads(body)["status"]["phase"] == "Running"
