"""`archiver`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from toolcrib.cli.options import Kubeconfig
from toolcrib.core.errors import ToolcribError

_ENDPOINTS = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"


async def archiver(
    key_folder: Annotated[Path | None, Option(help="Where the signing key is kept, and made if need be.")] = None,
    key_secret: Annotated[str | None, Option(help="A Secret that keeps it instead. It is filled if empty.")] = None,
    delay: Annotated[str, Option(help="How long a record may wait for others to share its segment.")] = "1m",
    metrics_port: Annotated[int | None, Option(help="Serve /metrics on this port.")] = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Archive the audit trail, from $TOOLCRIB_REDIS_URL to $TOOLCRIB_AUDIT_ARCHIVE."""
    import asyncio
    import contextlib
    import logging
    import signal

    from prometheus_client import start_http_server

    from toolcrib.admin.audit import keys
    from toolcrib.admin.audit.archive import ARCHIVE, Archive
    from toolcrib.admin.audit.archiver import Archiver
    from toolcrib.clients.audit_streams import AuditStreams
    from toolcrib.clients.redis import REDIS_URL
    from toolcrib.resources.base import duration

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    seconds, redis, archive = duration(delay), AuditStreams.configured(), Archive.configured(create=True)
    if not (redis and archive):
        raise ToolcribError(f"the archiver needs both {REDIS_URL} and {ARCHIVE}")
    if bool(key_folder) == bool(key_secret):
        raise ToolcribError("give either --key-folder or --key-secret")
    key = keys.from_folder(key_folder) if key_folder else await keys.from_secret(str(key_secret), kubeconfig)
    if metrics_port:
        start_http_server(metrics_port)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(redis.aclose)
        export = None
        if any(map(os.environ.get, _ENDPOINTS)):
            from toolcrib.admin.audit.otlp import LogExport

            export = stack.enter_context(contextlib.closing(LogExport())).send
        logging.getLogger("toolcrib").info("archiving to %s", archive.address)
        await Archiver(redis, archive, key, seconds, export).run(stop)
