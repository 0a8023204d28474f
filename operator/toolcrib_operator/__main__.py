"""`python -m toolcrib_operator`, which is what `toolcrib operator` runs."""

import asyncio
import gc
import logging
import os
import signal
import sys

import uvloop

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError
from toolcrib_operator.runtime import metrics
from toolcrib_operator.runtime.controller import Controller
from toolcrib_operator.runtime.leader import LeaderElector
from toolcrib_operator.runtime.settings import Settings


async def run(settings: Settings) -> bool:
    """Says whether it ended because another operator took over."""
    async with Cluster(settings.kubeconfig, settings.context) as cluster:
        leader, background, stop = LeaderElector(cluster, settings.identity), Background(), asyncio.Event()
        controller = Controller(cluster, settings, leader)
        metrics.LEADING.set_function(lambda: leader.leading)

        def catch_signals() -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)

        async def lead() -> None:
            await leader.acquire()
            work = leader.hold(), controller.run(background, catch_signals)
            await _until_first_ends(*map(background.start, work))

        catch_signals()
        endpoints = await metrics.serve(settings.listen, controller.informers)
        try:
            await _until_first_ends(background.start(stop.wait()), background.start(lead()))
        finally:
            await leader.release()  # First, so that a standby takes over without waiting for the rest.
            await background.aclose()
            await controller.aclose()
            await endpoints.cleanup()
        return leader.replaced


async def _until_first_ends(*tasks: asyncio.Task[object]) -> None:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


gc.set_threshold(20_000)  # At the default, a start with many tools spends seconds collecting.
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
logging.getLogger("kopf").setLevel(logging.WARNING)
try:
    if uvloop.run(run(Settings.model_validate_json(sys.argv[1] if sys.argv[1:] else "{}"))):
        logging.warning("another operator has taken over: starting afresh, as a standby")
        os.execv(sys.executable, sys.orig_argv)
except ToolcribError as error:
    sys.exit(f"error: {error}")
