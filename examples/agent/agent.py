"""A stand-in for an agent: it keeps making the call that a model would have asked for, and prints each result."""

import asyncio
import json
import os
import signal

from prometheus_client import start_http_server

from toolcrib import Caller, Toolbox


async def main() -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    # In a pod, the namespace and the credentials are the service account's.
    async with Toolbox.connect(agent="support-bot") as box:
        start_http_server(9090)  # The readiness probe waits for this, and so for the tools.
        while not stop.is_set():
            result = await box.call("greet", {"name": "Ada"}, Caller(user="u-17"))
            print(json.dumps({"status": result.status, "text": result.text}))
            await asyncio.sleep(float(os.environ.get("PAUSE_SECONDS", 1)))


asyncio.run(main())
