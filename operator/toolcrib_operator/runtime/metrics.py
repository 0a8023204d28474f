"""The operator's Prometheus metrics, and the endpoint that serves them."""

import contextlib
from collections import Counter as Tally
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import API_VERSION
from toolcrib.resources.kinds import Kind

RECONCILES = Histogram("toolcrib_operator_reconcile_seconds", "Time taken by each job.")
FAILURES = Counter("toolcrib_operator_reconcile_failures", "Jobs that failed, and will be retried.")
LEADING = Gauge("toolcrib_operator_leading", "1 on the replica that holds the Lease.")
QUEUED = Gauge("toolcrib_operator_queued_jobs", "Jobs that are waiting.")


class Resources(Collector):
    def __init__(self, informers: Sequence[dict[Kind, Informer]]) -> None:
        self._informers = informers

    def collect(self) -> Iterator[Metric]:
        counts = Tally(
            (namespace, kind.name, _state(resource.get("status", {})))
            for informers in self._informers
            for kind, informer in informers.items()
            if kind.api_version == API_VERSION
            for (namespace, _), resource in informer.objects.items()
        )
        about = "Resources, by an approval's phase or the reason of the Ready condition."
        family = GaugeMetricFamily("toolcrib_operator_resources", about, labels=["served_namespace", "kind", "state"])
        for labels, count in counts.items():
            family.add_metric(labels, count)
        yield family


def _state(status: Json) -> str:
    ready = (condition["reason"] for condition in status.get("conditions", ()) if condition["type"] == "Ready")
    return str(status.get("phase") or next(ready, "New"))


@contextlib.asynccontextmanager
async def serving(address: str | None, trouble: Callable[[], str | None]) -> AsyncIterator[None]:
    """Serves /metrics, and /healthz, which fails while `trouble` says something."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        cause = trouble()
        return web.Response(status=500 if cause else 200, text=cause or "ok")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        if address:
            host, _, port = address.rpartition(":")
            try:
                await web.TCPSite(runner, host or None, int(port)).start()
            except (OSError, ValueError) as error:
                raise ToolcribError(f"cannot listen on {address}: {error}") from None
        yield
    finally:
        await runner.cleanup()
