"""An HTTP API that does next to nothing: `api.py PORT`."""

import sys

import uvicorn

ANSWER = b'{"id": 7, "status": "delivered", "customer": "c1", "total": 40}'
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(ANSWER))]


async def app(scope, receive, send):
    while (await receive())["more_body"]:
        pass
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    await send({"type": "http.response.body", "body": ANSWER})


uvicorn.run(app, port=int(sys.argv[1]), lifespan="off", log_level="error", access_log=False, timeout_keep_alive=600)
