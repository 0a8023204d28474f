"""The operator's Prometheus metrics, and the endpoints for them and for its liveness probe."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, Histogram, generate_latest

from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.base import API_VERSION
from toolcrib.resources.kinds import Kind

RECONCILES = Histogram("toolcrib_operator_reconcile_seconds", "Time taken by each job.")
FAILURES = Counter("toolcrib_operator_reconcile_failures", "Jobs that failed, and will be retried.")
LEADING = Gauge("toolcrib_operator_leading", "1 on the replica that holds the Lease.")
QUEUED = Gauge("toolcrib_operator_queued_jobs", "Jobs that are waiting.")
RESOURCES = Gauge(
    "toolcrib_operator_resources",
    "Resources, by an approval's phase or the reason of the Ready condition.",
    ["served_namespace", "kind", "state"],
)


def _count_resources(kind: Kind, informer: Informer) -> None:
    for (namespace, _), resource in informer.objects.items():
        status = resource.get("status", {})
        ready = (condition["reason"] for condition in status.get("conditions", ()) if condition["type"] == "Ready")
        RESOURCES.labels(namespace, kind.name, status.get("phase") or next(ready, "New")).inc()


async def serve(address: str | None, informers: list[tuple[Kind, Informer]]) -> web.AppRunner:
    """Starts to serve /metrics and /healthz, if there is an address. The runner's `cleanup` ends that."""

    async def metrics(_: web.Request) -> web.Response:
        RESOURCES.clear()
        for kind, informer in informers:
            if kind.api_version == API_VERSION:
                _count_resources(kind, informer)
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        """A watch is dead if comparisons keep finding changes that it missed. An unreachable API server is no fault."""
        if dead := {kind.plural for kind, informer in informers if informer.misses > 1}:
            return web.Response(status=500, text=f"these watches bring nothing: {', '.join(sorted(dead))}")
        return web.Response(text="ok")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    if address:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host or None, int(port)).start()
        except (OSError, ValueError) as error:
            raise ToolcribError(f"cannot listen on {address}: {error}") from None
    return runner
